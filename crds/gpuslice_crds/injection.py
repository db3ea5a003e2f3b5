"""The values of the agent's --driver-injection."""

from enum import StrEnum


class Injection(StrEnum):
    """What brings NVIDIA's libraries into a container on a node that has no CDI spec for them."""

    AUTO = "auto"
    """NVIDIA's runtime, if it is containerd's default."""
    RUNTIME_CLASS = "runtime-class"
    """NVIDIA's runtime, since every GPU pod names its class."""
    EXTERNAL = "external"
    """Something that the agent cannot see."""

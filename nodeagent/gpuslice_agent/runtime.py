"""Warnings about how the node's container runtime is set up. They are read from its files, which we never change."""

import re
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from gpuslice_agent import processes
from gpuslice_agent.files import beneath
from gpuslice_crds.base import Json
from gpuslice_crds.node import RUNTIME_HARDENED, RUNTIME_HAS_CDI

TOOLKIT_CONFIGS = (
    Path("/usr/local/nvidia/toolkit/.config/nvidia-container-runtime/config.toml"),
    Path("/etc/nvidia-container-runtime/config.toml"),
)
_TRUSTS_VARIABLE = "accept-nvidia-visible-devices-envvar-when-unprivileged"
_CONTAINERD_CONFIG = Path("/etc/containerd/config.toml")
_K3S_CONFIGS = [Path(f"/var/lib/rancher/{name}/agent/etc/containerd/config.toml") for name in ("k3s", "rke2")]


class Finding(NamedTuple):
    type: str
    holds: bool
    reason: str
    message: str


class Runtime:
    def __init__(self, host_root: Path, toolkit_configs: Sequence[Path]) -> None:
        self._host_root = host_root
        self._toolkit_configs = toolkit_configs
        self._containerd_configs: list[Path] = []

    def hardened(self) -> Finding | None:
        for path in self._toolkit_configs:
            if (config := self._load(path)) is None:
                continue
            if config.get(_TRUSTS_VARIABLE, True) is False:
                return Finding(RUNTIME_HARDENED, True, "Hardened", "only privileged pods can name their own GPUs")
            message = (
                "any pod on NVIDIA's runtime can reach every GPU through NVIDIA_VISIBLE_DEVICES; "
                f"set {_TRUSTS_VARIABLE} = false in {path}"
            )
            return Finding(RUNTIME_HARDENED, False, "AnyPodCanNameGPUs", message)
        return None

    def has_cdi(self, version: str) -> Finding | None:
        """`version` is the Node's, such as containerd://1.7.24."""
        parsed = re.match(r"(containerd|cri-o)://v?(\d+)\.(\d+)\.(\d+)", version)
        if not parsed:
            return None
        enabled = Finding(RUNTIME_HAS_CDI, True, "Enabled", f"{version} takes CDI devices")
        number = tuple(map(int, parsed.groups()[1:]))
        if parsed[1] == "cri-o":
            return enabled
        if number < (1, 7, 2):
            return _disabled(f"{version} has no CDI", "upgrade it to 1.7.2 or later")

        self._containerd_configs = self._containerd_configs or (
            _K3S_CONFIGS if "k3s" in version else sorted(set(_running_containerds_configs()))
        )
        settings = [value for path in self._containerd_configs for value in self._cdi_settings(path)]
        # Of several containerds, such as Docker's beside kubelet's, one that enables it is taken to be kubelet's.
        if True in settings or (number >= (2,) and not settings):
            return enabled
        if not self._containerd_configs or not beneath(self._host_root, "/etc").is_dir():
            return None
        files = " or ".join(map(str, self._containerd_configs))
        return _disabled(f"CDI is off in {version}", f"set enable_cdi = true in {files} and restart it")

    def _cdi_settings(self, path: Path) -> list[object]:
        config = self._load(path) or {}
        settings = []
        with suppress(AttributeError, TypeError, ValueError):  # Such a file would not have started containerd.
            patterns = [str(path.parent / pattern).lstrip("/") for pattern in config.get("imports", [])]
            imported = [found for pattern in patterns for found in self._host_root.glob(pattern)]
            for each in [config, *(self._load(found.relative_to(self._host_root)) or {} for found in imported)]:
                settings += [
                    plugin["enable_cdi"] for plugin in each.get("plugins", {}).values() if "enable_cdi" in plugin
                ]
        return settings

    def _load(self, path: Path) -> Json | None:
        try:
            return _parse(beneath(self._host_root, path).read_text())
        except (OSError, ValueError):
            return None


@lru_cache(maxsize=16)
def _parse(toml: str) -> Json:
    return tomllib.loads(toml)


def _disabled(problem: str, remedy: str) -> Finding:
    return Finding(RUNTIME_HAS_CDI, False, "CDIDisabled", f"{problem}, so containers start with no device; {remedy}")


def _running_containerds_configs() -> Iterator[Path]:
    for pid in processes.pids():
        with suppress(OSError):
            if Path(f"/proc/{pid}/comm").read_text() == "containerd\n":
                named = re.search(r"\0(?:-c|--config)[=\0]([^\0]+)", Path(f"/proc/{pid}/cmdline").read_text())
                yield Path(named[1]) if named else _CONTAINERD_CONFIG

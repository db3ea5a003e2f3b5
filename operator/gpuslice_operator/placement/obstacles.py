"""What can keep a load off a device, or a demand off a node; and how each is put into words."""

from enum import StrEnum
from typing import NamedTuple

from gpuslice_crds import dimensions
from gpuslice_crds.dimensions import Dimension
from gpuslice_operator.placement.fleet import DeviceView, Taint, Why


class Short(NamedTuple):
    dimension: Dimension
    free: int
    needed: int


class Bar(StrEnum):
    CLOSED = "Closed"
    KEPT = "Kept"
    HELD_WHOLE = "HeldWhole"
    IN_USE = "InUse"
    WANTED_TWICE = "WantedTwice"
    UNMANAGED = "Unmanaged"
    NOT_ALONE = "NotAlone"


class Barred(NamedTuple):
    bar: Bar
    slices: int = 0
    memory_mib: int = 0
    """With `slices`, what is in the way."""


class OverTotal(NamedTuple):
    total: str
    left: int
    needed: int


DeviceObstacle = Short | Barred
NodeObstacle = Why | Taint | OverTotal
"""A Why says why the node is closed."""


def about_device(obstacle: DeviceObstacle, device: DeviceView) -> str:
    """The end of a sentence about the device."""
    if isinstance(obstacle, Barred):
        carries = f"carries {plural(obstacle.slices, 'slice')}"
        return {
            Bar.CLOSED: device.closed or "",
            Bar.KEPT: "is kept for a request that is ahead in the queue",
            Bar.HELD_WHOLE: "is held whole",
            Bar.IN_USE: f"{carries} of {obstacle.memory_mib} MiB in all",
            Bar.WANTED_TWICE: "is needed by another container of the pod",
            Bar.UNMANAGED: f"has {obstacle.memory_mib} MiB of unmanaged memory in use",
            Bar.NOT_ALONE: f"{carries}, and 100% compute needs it alone",
        }[obstacle.bar]
    most = plural(device.max_slices, "slice")
    return {
        dimensions.MEMORY: f"has {free_memory(device)}",
        dimensions.AI_CORES: f"has {obstacle.free} AI cores free, and the vNPU takes {obstacle.needed}",
        dimensions.AI_CPUS: f"has {plural(obstacle.free, 'AI CPU')} free, and the vNPU takes {obstacle.needed}",
        dimensions.COMPUTE: f"has {obstacle.free}% compute free",
        dimensions.SLICES: f"carries {device.load.slices} of at most {most} (maxSlicesPerDevice)",
    }[obstacle.dimension]


def about_node(obstacle: NodeObstacle) -> str:
    """The end of a sentence about the node."""
    if isinstance(obstacle, Taint):
        return f"has the taint {obstacle.key}:{obstacle.effect}, which spec.tolerations does not tolerate"
    if isinstance(obstacle, OverTotal):
        return f"has {obstacle.left} of {obstacle.total} left by the pods on it, and this pod counts {obstacle.needed}"
    return obstacle.message


def free_memory(device: DeviceView) -> str:
    parts = [f"{device.allocatable_mib} allocatable"]
    if device.capacity_mib != device.allocatable_mib:
        parts.append(f"overcommitted to {device.capacity_mib}")
    parts.append(f"{device.load.memory_mib} allocated")
    if device.unmanaged_mib:
        parts.append(f"{device.unmanaged_mib} unmanaged")
    return f"{device.free_mib} MiB free ({', '.join(parts)})"


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"

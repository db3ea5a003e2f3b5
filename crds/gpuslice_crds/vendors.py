"""One record per vendor: how its devices are cut and limited, and which names are its own.

Other code asks the record what a vendor does, and never which vendor it is.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from gpuslice_crds import ascend, nvidia

Vendor = Literal["nvidia", "ascend"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Traits:
    name: Vendor
    noun: str
    article: str

    by_template: bool = False
    """Whether a slice is a real partition of a fixed size, rather than any amount.

    A request is then rounded up, and the chip bounds the number of slices. None is overcommitted or colocated.
    """
    chip_of: Callable[[str], ascend.Chip | None] = lambda model: None
    """A model's templates, if it has any."""
    likely_reserve_mib: int = 0
    """A generous guess at what the driver keeps of each device, for when no agent has measured it."""

    cuda: bool = False
    """Whether containers get CUDA's libraries from the container toolkit, and the CUDA_* variables."""
    limited_uuids: str | None = None
    """How the UUIDs begin of the devices whose slices our limiter enforces. A delivery's record names no vendor."""
    tells_activity: bool = False
    """Whether the driver says which processes compute. If not, no slice is ever known to be idle."""
    one_opener: bool = False
    """Whether the driver, as it comes, lets only one container open a device."""

    handles: tuple[str, ...]
    amounts: tuple[str, ...]
    lookalikes: str
    """Resource names that mean such a device. The API server reads the pattern too, so it keeps to RE2."""
    usual_names: str
    """What to write in place of a lookalike."""
    visible_devices: str
    """The variable by which the vendor's runtime is told of a container's devices."""
    eviction_marker: str | None = None
    """The resource by which the vendor's operator finds the pods to evict before a driver upgrade."""
    dra_driver: str | None = None
    """The vendor's own DRA driver that gives out these devices."""

    def handles_for(self, model: str) -> tuple[str, ...]:
        """A node has only its own devices' handles, so that any scheduler sends a pod to the right kind."""
        if not self.by_template:
            return self.handles
        chip = self.chip_of(model)
        return (chip.handle,) if chip else ()


NVIDIA = Traits(
    name="nvidia",
    noun="GPU",
    article="a",
    likely_reserve_mib=640,
    cuda=True,
    tells_activity=True,
    limited_uuids="GPU-",
    handles=(nvidia.GPU, nvidia.VOLCANO_NUMBER),
    amounts=(*nvidia.HAMI_AMOUNTS, *nvidia.VOLCANO_AMOUNTS, *nvidia.GPUSHARE_AMOUNTS),
    lookalikes="(?i)^(nvidia[^/]*|volcano[.]sh|aliyun[.]com|hami[.]io)/.*gpu|^nvidia[.]com/priority$",
    usual_names=f"{nvidia.GPU} for GPUs, {nvidia.HAMI_AMOUNTS[0]} for MiB",
    visible_devices="NVIDIA_VISIBLE_DEVICES",
    eviction_marker=nvidia.EVICTION_MARKER,
    dra_driver="gpu.nvidia.com",
)
ASCEND = Traits(
    name="ascend",
    noun="NPU",
    article="an",
    by_template=True,
    chip_of=ascend.chip_of,
    one_opener=True,
    handles=tuple(chip.handle for chip in ascend.CHIPS),
    amounts=(
        *(f"huawei.com/{word}-memory" for word in (*ascend.BY_WORD, *ascend.OLD_WORDS)),
        *(f"huawei.com/{word}" for word in ascend.OLD_WORDS),
    ),
    lookalikes="(?i)^huawei[.]com/ascend",
    usual_names=f"one of {', '.join(chip.handle for chip in ascend.CHIPS)}",
    visible_devices="ASCEND_VISIBLE_DEVICES",
)
TRAITS: dict[str, Traits] = {each.name: each for each in (NVIDIA, ASCEND)}
VENDORS: tuple[Vendor, ...] = tuple(each.name for each in TRAITS.values())
DEFAULT = NVIDIA


def traits_of(vendor: str) -> Traits:
    """A place with no device has no vendor, and counts as the default."""
    return TRAITS.get(vendor, DEFAULT)


def needs_limiter(uuid: str) -> bool:
    return any(each.limited_uuids and uuid.startswith(each.limited_uuids) for each in TRAITS.values())

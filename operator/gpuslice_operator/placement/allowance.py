"""What a slice counts against a ResourceQuota, under the keys that HAMi uses."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from gpuslice_crds import ascend
from gpuslice_crds.charging import Load, Loads
from gpuslice_crds.quantity import MAX_COMPUTE
from gpuslice_operator.placement import wording
from gpuslice_operator.placement.fleet import DeviceView, Why
from gpuslice_operator.placement.obstacles import OverQuota

GPU_MEMORY, GPU_COMPUTE = "limits.nvidia.com/gpumem", "limits.nvidia.com/gpucores"
_KEYS_BY_WORD = {
    word: (f"limits.huawei.com/{word}-memory", f"limits.huawei.com/{word}-core") for word in ascend.BY_WORD
}
MEMORY_KEYS = frozenset({GPU_MEMORY, *(memory for memory, _ in _KEYS_BY_WORD.values())})
KEYS = MEMORY_KEYS | {GPU_COMPUTE, *(compute for _, compute in _KEYS_BY_WORD.values())}


class Allowance(NamedTuple):
    quota: str
    key: str
    limit: int
    used: int
    """By the namespace's other holders."""
    held: int = 0
    """What the asker already has. It may keep that much whatever the limit, since a lower quota takes nothing away."""
    spelt: str = ""
    """The key as the quota writes it."""

    @property
    def left(self) -> int:
        return max(self.limit - self.used, self.held, 0)

    def excess(self, asked: int) -> OverQuota:
        return OverQuota(self.quota, self.spelt or self.key, self.key in MEMORY_KEYS, self.used, asked, self.limit)

    def refusal(self, asked: int) -> Why:
        return wording.about_quota(self.excess(asked))


def counted(devices: Iterable[DeviceView], loads: Loads) -> Counter[str]:
    amounts: Counter[str] = Counter()
    for device in devices:
        if load := loads.get(device.uuid):
            amounts.update(counted_on(device, load))
    return amounts


def counted_on(device: DeviceView, load: Load) -> dict[str, int]:
    if device.traits.by_template and device.chip is None:
        return {}
    return counted_for(device.chip, load)


def counted_for(chip: ascend.Chip | None, load: Load) -> dict[str, int]:
    """With no chip, it is a GPU."""
    memory, compute = _KEYS_BY_WORD[chip.word] if chip else (GPU_MEMORY, GPU_COMPUTE)
    return {memory: load.memory_mib, compute: MAX_COMPUTE if load.whole else load.compute}


def exceeded(allowances: Iterable[Allowance], amounts: Counter[str] | dict[str, int]) -> Allowance | None:
    """The tightest of those that `amounts` go beyond."""
    beyond = (each for each in allowances if amounts.get(each.key, 0) > each.left)
    return min(beyond, key=lambda each: (each.left, each.quota), default=None)

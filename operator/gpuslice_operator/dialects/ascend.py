"""HAMi's format for Ascend NPUs, which has a set of resource names for each chip."""

from gpuslice_crds import ascend
from gpuslice_crds.allocation import AllocationSpec
from gpuslice_crds.ascend import Chip
from gpuslice_crds.quantity import MAX_COMPUTE, MAX_COUNT
from gpuslice_operator.dialects.amounts import Amounts
from gpuslice_operator.dialects.annotations import Annotations
from gpuslice_operator.dialects.request import BadRequest, ContainerReading, Options

WORDS = ascend.BY_WORD | ascend.OLD_WORDS

_MODE = "huawei.com/vnpu-mode"
_NO_SOFT_MODE = "gpuslice cuts NPUs by vNPU templates only, and has no soft mode (hami-core)"


def resources_of(word: str) -> tuple[str, str, str]:
    return f"huawei.com/{word}", f"huawei.com/{word}-memory", f"huawei.com/{word}-core"


def read(word: str, amounts: Amounts, annotations: Annotations, options: Options) -> ContainerReading:
    chip = WORDS[word]
    count_name, memory_name, core_name = resources_of(word)
    count = amounts.integer(count_name, 0, MAX_COUNT, f"1, with {memory_name} for part of an NPU")
    if not count:
        because = f"{count_name} is 0" if count == 0 else f"alone it asks for no NPU, as in HAMi; add {count_name}: 1"
        return amounts.dropped((memory_name, core_name), because)
    if amounts.integer(core_name, 0, MAX_COMPUTE, "0, or leave it out"):
        raise BadRequest(amounts.path(core_name), f"{_NO_SOFT_MODE}; leave it out, as {memory_name} sets the AI cores")
    if annotations.text(_MODE).lower() == "hami-core":
        raise BadRequest(annotations.path(_MODE), f"{_NO_SOFT_MODE}; remove the annotation")
    if count > 1 and count % chip.module:
        problem = f"a {chip.word} comes in modules of {chip.module}; write {count + 1}, or 1"
        raise BadRequest(amounts.path(count_name), problem)

    memory = _rounded(chip, amounts, memory_name, count)
    spec = AllocationSpec(
        vendor="ascend",
        count=count,
        memory=f"{memory}Mi" if memory else None,
        compute=0 if memory else MAX_COMPUTE,
        models=(chip.word,),
        model_match="Exact",
        uuids=annotations.items(f"hami.io/use-{word}-uuid"),
        exclude_uuids=annotations.items(f"hami.io/no-use-{word}-uuid"),
    )
    # Under an old name, the container is given the handle that nodes really have.
    resources: dict[str, int | None] = dict.fromkeys(resources_of(word))
    resources[chip.handle] = count
    if amounts.has(memory_name):
        resources[resources_of(chip.word)[1]] = memory or chip.allocatable_mib
    lone = f"{amounts.path(count_name)} gives 1 NPU, where HAMi's superPod setting would give a module of {chip.module}"
    return ContainerReading(spec, resources, (lone,) if count < chip.module else ())


def _rounded(chip: Chip, amounts: Amounts, resource: str, count: int) -> int | None:
    """The memory of the smallest template that holds the request; None for whole NPUs."""
    asked = amounts.memory_mib(resource)
    if asked and asked > chip.capacity_mib:
        problem = f"{asked} MiB is more than a {chip.word} has; write at most {chip.capacity_mib}, which is per NPU"
        raise BadRequest(amounts.path(resource), problem)
    template = chip.template_for(asked) if asked else None
    if template and count > 1:
        raise BadRequest(amounts.path(resource), "several NPUs can only be given whole; leave it out, or ask for 1")
    return template.memory_mib if template else None

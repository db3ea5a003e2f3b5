"""HAMi's format for NVIDIA GPUs, with its defaults."""

from gpuslice_crds.allocation import AllocationSpec
from gpuslice_crds.names import NVIDIA_GPU
from gpuslice_crds.quantity import MAX_COMPUTE, MAX_COUNT
from gpuslice_operator.dialects.amounts import Amounts
from gpuslice_operator.dialects.request import ContainerReading

MEMORY = "nvidia.com/gpumem"
PERCENT = "nvidia.com/gpumem-percentage"
CORES = "nvidia.com/gpucores"
AMOUNTS = (MEMORY, PERCENT, CORES)


def count_of(amounts: Amounts) -> int | None:
    return amounts.integer(NVIDIA_GPU, 0, MAX_COUNT, f"1, with {MEMORY} or {PERCENT} for part of a GPU")


def read(amounts: Amounts) -> ContainerReading:
    count = count_of(amounts)
    if count == 0:
        # Left in place, the amounts would tie the pod to a GPU node.
        unused = [name for name in AMOUNTS if amounts.has(name)]
        notes = tuple(f"{amounts.path(name)} is dropped, because {NVIDIA_GPU} is 0" for name in unused)
        return ContainerReading(None, dict.fromkeys(unused), notes)

    memory = amounts.memory_mib(MEMORY)
    percent = amounts.integer(PERCENT, 0 if memory else 1, 100, "50 for half of each GPU's memory")
    cores = amounts.integer(CORES, 0, MAX_COMPUTE, "30 for 30 percent of each GPU")
    given = {NVIDIA_GPU: count or 1, MEMORY: memory, PERCENT: percent, CORES: cores}
    warnings = (f"{amounts.path(PERCENT)} is ignored, because {MEMORY} wins, as in HAMi",) if memory and percent else ()

    spec = AllocationSpec(
        count=count or 1,
        memory=f"{memory}Mi" if memory else None,
        memory_percent=None if memory else percent,
        compute=cores or 0,
    )
    if spec.whole and cores is None:
        spec = spec.changed(compute=MAX_COMPUTE)
    return ContainerReading(spec, {name: value for name, value in given.items() if value is not None}, warnings)

"""Aliyun gpushare's format: memory alone, with the whole pod on one card."""

from gpuslice_crds.allocation import AllocationSpec, Variables
from gpuslice_crds.names import GPUSHARE_AMOUNTS, SLOT
from gpuslice_crds.quantity import MAX_COMPUTE, MAX_COUNT
from gpuslice_operator.dialects.amounts import Amounts
from gpuslice_operator.dialects.annotations import Annotations
from gpuslice_operator.dialects.request import ContainerReading, Options

MEMORY, COUNT = RESOURCES = GPUSHARE_AMOUNTS


def read(amounts: Amounts, annotations: Annotations, options: Options) -> ContainerReading:
    """gpushare has no handle, since its plugin offered one device per unit of memory. So it gets our own."""
    in_gib = options.gpushare_unit == "GiB"
    unit_mib = 1024 if in_gib else 1
    variables: Variables = "AliyunGiB" if in_gib else "AliyunMiB"
    count = amounts.integer(COUNT, 0, MAX_COUNT, "1 for one whole GPU")
    memory = amounts.memory_units(MEMORY, unit_mib, "--gpushare-unit")
    if memory:
        spec = AllocationSpec(memory=f"{memory * unit_mib}Mi", variables=variables)
        ignored = f"{amounts.path(COUNT)} is ignored: as in gpushare, {MEMORY} is taken from one GPU"
        return ContainerReading(spec, {SLOT: 1, MEMORY: memory}, (ignored,) if (count or 1) > 1 else (), True)
    if count:
        return ContainerReading(AllocationSpec(count=count, compute=MAX_COMPUTE, variables=variables), {SLOT: 1})
    return ContainerReading(None, {})

"""Reads a whole pod, or a pod template."""

from gpuslice_crds import names, pods
from gpuslice_crds.base import Json
from gpuslice_operator.dialects import declared, hami
from gpuslice_operator.dialects.amounts import Amounts
from gpuslice_operator.dialects.annotations import Annotations
from gpuslice_operator.dialects.request import BadRequest, PodReading, PodRequest
from gpuslice_operator.placement.demand import Ask

AMOUNTS = hami.AMOUNTS
"""The dialects' per-device amounts. They cannot be added up, so nodes advertise more than can ever be asked for."""


def read(pod: Json, root: str = "") -> PodReading:
    """Raises BadRequest. `root` is the path of a template in its workload, such as `spec.template.`."""
    annotations = Annotations(pod, root)
    if annotations.has(names.ALLOCATION):
        return declared.read(pod, root)

    asks, resources, warnings = [], {}, []
    for container in pods.containers(pod):
        amounts = Amounts(container, root)
        if amounts.integer(names.SLOT, 0, 1, "1"):
            problem = f"it needs the annotation {names.ALLOCATION}; add that, or write {names.NVIDIA_GPU}: 1"
            raise BadRequest(amounts.path(names.SLOT), problem)
        if any(map(amounts.has, (names.NVIDIA_GPU, *hami.AMOUNTS))):
            reading = hami.read(amounts)
            resources[container.name] = reading.resources
            warnings += list(reading.warnings)
            if reading.spec:
                asks.append(Ask(reading.spec, container.name, container.stage))
    request = PodRequest(asks=tuple(asks), colocate=annotations.flag(names.COLOCATE)) if asks else None
    return PodReading(request, resources, tuple(warnings))

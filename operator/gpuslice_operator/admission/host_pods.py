"""Moves a pod that asks for no device to our scheduler, so that its CPUs do not strand GPUs."""

from gpuslice_crds import names
from gpuslice_crds.base import Json
from gpuslice_operator.admission.mutation import set_resources


def move(pod: Json) -> None:
    """Changes `pod` in place. The chart's webhook chooses the pods."""
    spec = pod["spec"]
    spec["schedulerName"] = names.HOST_SCHEDULER
    # A scheduler asks its extender only about pods that name one of the extender's resources, if only with 0.
    for container in (spec.get("containers") or ())[:1]:
        set_resources(container, {names.TOTAL_SHARE: 0})

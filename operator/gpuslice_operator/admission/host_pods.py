"""Moves a pod that asks for no device to our scheduler, so that its CPUs do not strand GPUs."""

from gpuslice_crds import names
from gpuslice_crds.base import Json
from gpuslice_operator.admission.mutation import show_to_extender


def move(pod: Json) -> None:
    """Changes `pod` in place. The chart's webhook chooses the pods."""
    spec = pod["spec"]
    spec["schedulerName"] = names.HOST_SCHEDULER
    show_to_extender(spec)

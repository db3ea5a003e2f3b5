"""The administrator's settings that decisions depend on."""

from dataclasses import dataclass

from gpuslice_crds.node import DEFAULT_MAX_SLICES
from gpuslice_operator.dialects.request import DEFAULT_OPTIONS, Options


@dataclass(frozen=True)
class Rules:
    dialects: Options = DEFAULT_OPTIONS
    max_slices: int = DEFAULT_MAX_SLICES
    """For a GPUNode that sets none."""
    preemption: bool = True


DEFAULT_RULES = Rules()

"""The administrator's settings that decisions depend on."""

from dataclasses import dataclass

from gpuslice_crds.node import DEFAULT_MAX_SLICES, MAX_OVERCOMMIT
from gpuslice_operator.dialects.request import DEFAULT_OPTIONS, Options

MOST_MOVES_AT_ONCE = 16
SECONDS_PER_MOVE = 3.0
"""In the long run, for the whole cluster."""


@dataclass(frozen=True)
class Rules:
    dialects: Options = DEFAULT_OPTIONS
    max_slices: int = DEFAULT_MAX_SLICES
    """For a GPUNode that sets none."""
    preemption: bool = True
    memory_overcommit: float = 1
    """For a GPUNode that sets none."""
    defragment: bool = False

    def __post_init__(self) -> None:
        if not 1 <= self.memory_overcommit <= MAX_OVERCOMMIT:
            raise ValueError(f"the memory overcommit must be from 1 to {MAX_OVERCOMMIT:g}, such as 1.5")


DEFAULT_RULES = Rules()

"""The amounts in which a device can run out. The operator's search, its arrays and the agent's check all read them."""

from collections.abc import Callable
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

from gpuslice_crds.ascend import Chip
from gpuslice_crds.quantity import MAX_COMPUTE

UNLIMITED = 2**40


class Size(NamedTuple):
    """What a device's capacities follow from."""

    capacity_mib: int
    chip: Chip | None = None
    max_slices: int = UNLIMITED
    """It is the operator's setting, so the agent knows of no such limit."""


class Dimension(NamedTuple):
    name: str
    """The field of a Load that counts it."""
    capacity: Callable[[Size], int]
    least: int = 0
    """What must be free for a new slice even if it takes none."""
    per_copy: bool = False
    """Whether slices of one container that share a device take it once each, rather than once in all."""


MEMORY = Dimension("memory_mib", lambda size: size.capacity_mib, per_copy=True)
AI_CORES = Dimension("ai_cores", lambda size: size.chip.ai_cores if size.chip else UNLIMITED)
AI_CPUS = Dimension("ai_cpus", lambda size: size.chip.ai_cpus if size.chip else UNLIMITED)
# As in HAMi, a fully booked device refuses even a slice that books no compute.
COMPUTE = Dimension("compute", lambda size: MAX_COMPUTE, least=1, per_copy=True)
SLICES = Dimension("slices", lambda size: size.max_slices)

DIMENSIONS = (MEMORY, AI_CORES, AI_CPUS, COMPUTE, SLICES)
"""A refusal names the first that runs out."""

amounts: Callable[[object], tuple[Any, ...]] = attrgetter(*(each.name for each in DIMENSIONS))
"""Of a Load, or of anything with its fields, in the order of DIMENSIONS."""


@lru_cache(maxsize=1024)
def capacities(capacity_mib: int, chip: Chip | None = None, max_slices: int = UNLIMITED) -> tuple[int, ...]:
    return tuple(each.capacity(Size(capacity_mib, chip, max_slices)) for each in DIMENSIONS)

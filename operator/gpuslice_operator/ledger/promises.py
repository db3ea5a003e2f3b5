"""Room that is spoken for and not yet recorded. It lives in memory only."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gpuslice_crds.allocation import AllocationSpec
from gpuslice_crds.charging import Grant
from gpuslice_operator.ledger.keys import Holder
from gpuslice_operator.ledger.ties import Lineage
from gpuslice_operator.placement.fleet import Host
from gpuslice_operator.placement.grounds import Ground


@dataclass(frozen=True)
class Hold:
    """Room promised to a holder, in memory only, until its allocations record it."""

    holder: Holder
    node: str
    grants: tuple[Grant, ...]
    """Empty for a pod that is promised a turn on a reservation."""
    asked: Mapping[str, AllocationSpec] = field(default_factory=dict)
    """What the grants answer, by container. An edit since then voids the hold."""
    expires: float | None = None
    """Set while the pod has yet to be bound."""


@dataclass(frozen=True)
class Vacancy:
    """For whom an earmark is kept whose pod may not exist yet."""

    lineage: Lineage
    priority: int
    host: Host
    replicas: int | None = None
    """How many pods its lineage is meant to have; None until that has been read."""
    moved_for: Holder | None = None
    """If it is the place that a moved pod goes to."""


@dataclass(frozen=True)
class Earmark:
    """Room that others still occupy. As they leave it, nobody who is behind the holder in the queue gets it."""

    holder: Holder
    node: str
    grants: tuple[Grant, ...]
    victims: frozenset[Holder] | None = None
    """Those that have yet to give way to it. None if it only waits for the tenants to end, and claims no quota."""
    grounds: Mapping[Holder, Ground] = field(default_factory=dict, compare=False)
    """By victim."""
    is_presumed: bool = False
    """Whether the node is our own choice, which the scheduler may not offer until the victims' CPUs are free."""
    vacancy: Vacancy | None = None

"""Room that is spoken for and not yet recorded. It lives in memory only."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gpuslice_crds.allocation import AllocationSpec
from gpuslice_crds.charging import Grant
from gpuslice_operator.ledger.keys import Holder, PodKey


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
class Earmark:
    """Room that others still occupy. As they leave it, nobody who is behind the holder in the queue gets it."""

    holder: Holder
    node: str
    grants: tuple[Grant, ...]
    victims: frozenset[PodKey] | None = None
    """The pods that are evicted for it, or are leaving already. None if it only waits for the tenants to end."""

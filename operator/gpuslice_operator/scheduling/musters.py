"""What is remembered of the gangs that are short of members. None of it need outlive the operator."""

from collections import defaultdict
from dataclasses import dataclass, field

from gpuslice_operator.ledger.gangs import Gang
from gpuslice_operator.ledger.keys import GangKey, PodKey
from gpuslice_operator.placement.fleet import Why

_FIRST_REST_SECONDS, _LONGEST_REST_SECONDS = 2.0, 120.0


@dataclass
class Muster:
    standing: object = None
    """What its members' entries were made from."""
    why: Why | None = None
    is_outdated: bool = False
    """Whether the scheduler has said something new of a member since the gang was judged."""
    at_barrier: set[PodKey] = field(default_factory=set)
    """The members that the scheduler waits to bind."""
    cleared: set[PodKey] = field(default_factory=set)
    rests_until: float | None = None
    failures: int = 0

    def rest(self, now: float) -> None:
        """After the scheduler has refused a plan. Made anew at once, the same plan would hold its room for ever."""
        self.rests_until = now + min(_FIRST_REST_SECONDS * 2 ** min(self.failures, 10), _LONGEST_REST_SECONDS)
        self.failures += 1


class Musters(defaultdict[GangKey, Muster]):
    def __init__(self) -> None:
        super().__init__(Muster)

    def resting(self) -> set[GangKey]:
        return {key for key, each in self.items() if each.rests_until is not None}

    def take_due(self, now: float) -> list[GangKey]:
        due = []
        for key, each in self.items():
            has_rested = each.rests_until is not None and each.rests_until <= now
            due += [key] * (has_rested or each.is_outdated)
            each.is_outdated, each.rests_until = False, None if has_rested else each.rests_until
        return due


def standing_of(gang: Gang) -> object:
    return gang.is_short, gang.has_begun, gang.priority, gang.created

"""A holder's place in the queue: by priority, and then by age."""

from typing import NamedTuple

from gpuslice_operator.ledger.gangs import Gang
from gpuslice_operator.ledger.keys import AllocationKey, Holder, PodKey
from gpuslice_operator.ledger.snapshot import Snapshot

_FRONT = ""
"""In place of an age, for a pod that is owed room."""
_BEGUN = " "
"""Before the age of a gang that has begun. It sorts ahead of every date."""


class Rank(NamedTuple):
    """The lower is ahead."""

    urgency: int
    """The priority, negated."""
    created: str
    name: str
    namespace: str
    uid: str


def rank_of_gang(gang: Gang, member_uid: str = "") -> Rank:
    created = _BEGUN + gang.created if gang.has_begun else gang.created
    return Rank(-gang.priority, created, gang.key.name, gang.key.namespace, member_uid)


def rank_of(ledger: Snapshot, holder: Holder) -> Rank:
    if isinstance(holder, PodKey):
        pod = ledger.pods[holder]
        if pod.member and (gang := ledger.short_gang_of(holder)):
            return rank_of_gang(gang, holder.uid)
        is_owed = pod.member and pod.node and not any(each.bound for each in ledger.held_by[holder])
        return Rank(-pod.priority, _FRONT if is_owed else pod.created, pod.name, holder.namespace, holder.uid)
    if isinstance(holder, AllocationKey):
        reservation = ledger.allocations[holder]
        priority = ledger.priorities.get(reservation.spec.priority_class_name or "", 0)
        return Rank(-priority, reservation.metadata.creation_timestamp, holder.name, holder.namespace, "")
    vacancy = ledger.earmarks[holder].vacancy
    return Rank(-vacancy.priority if vacancy else 0, _FRONT, "", holder.namespace, holder.uid)

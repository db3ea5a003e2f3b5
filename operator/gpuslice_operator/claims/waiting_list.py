"""The one queue of pods and reservations, by priority and then by age."""

import sys
from collections.abc import Iterable
from operator import attrgetter
from typing import NamedTuple

from gpuslice_operator.claims.outcomes import Claim, Need
from gpuslice_operator.ledger.keys import Holder, PodKey
from gpuslice_operator.ledger.ledger import Ledger
from gpuslice_operator.placement.fleet import DeviceView, NodeView

_but_load = attrgetter(*(name for name in DeviceView.__slots__ if name != "load"))


class Rank(NamedTuple):
    """The lower is ahead."""

    urgency: int
    """The priority, negated."""
    created: str
    name: str
    namespace: str
    uid: str


class Waiter(NamedTuple):
    rank: Rank
    holder: Holder
    least_mib: int = 0
    """A device with less free cannot help it."""
    likeness: object = None
    """Waiters with the same one need the same room, so one's failure speaks for all. None is like no other."""


def rank_of(ledger: Ledger, holder: Holder) -> Rank:
    if isinstance(holder, PodKey):
        pod = ledger.pods[holder]
        return Rank(-pod.priority, pod.created, pod.name, holder.namespace, holder.uid)
    reservation = ledger.allocations[holder]
    priority = ledger.priorities.get(reservation.spec.priority_class_name or "", 0)
    return Rank(-priority, reservation.metadata.creation_timestamp, holder.name, holder.namespace, "")


def waiter_of(ledger: Ledger, holder: Holder, claim: Claim) -> Waiter:
    rank = rank_of(ledger, holder)
    if not isinstance(claim, Need) or holds_something(ledger, claim):
        return Waiter(rank, holder)
    sizes = (ask.fixed_mib or 1 for ask in claim.demand.asks if ask.spec.vendor != "ascend")
    nodes = claim.nodes if claim.nodes is None else frozenset(claim.nodes)
    likeness = sys.intern(repr(claim.demand)), nodes, holder.namespace, rank.urgency
    return Waiter(rank, holder, max(sizes, default=1), likeness)


def holds_something(ledger: Ledger, need: Need) -> bool:
    return need.on_behalf_of is not None or any(each.bound for each in ledger.held_by[need.holder])


def has_gained(before: NodeView | None, after: NodeView) -> bool:
    """Whether something may fit now that did not. Most changes only fill a node, and those wake nobody."""
    if before is None or len(before.devices) != len(after.devices):
        return True
    if (before.labels, before.taints, before.closed) != (after.labels, after.taints, after.closed):
        return True
    if any(after.spare_totals.get(total, sys.maxsize) > spare for total, spare in before.spare_totals.items()):
        return True
    return any(
        old is not new and (old.load.peak(new.load) != new.load or _but_load(old) != _but_load(new))
        for old, new in zip(before.devices, after.devices, strict=True)
    )


def most_free_mib(nodes: Iterable[NodeView]) -> int:
    """A device that is kept for someone may be free to whoever is ahead of them."""
    return max((each.capacity_mib if each.kept else each.free_mib for n in nodes for each in n.devices), default=0)

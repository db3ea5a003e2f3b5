"""Earmarks: how a request that cannot fit now gets ahead of those that could take its room."""

from collections.abc import Collection
from itertools import islice
from typing import TypeGuard

from gpuslice_operator.claims import preemption, starvation
from gpuslice_operator.claims.outcomes import Claim, Need
from gpuslice_operator.claims.waiting_list import Rank, holds_something, rank_of
from gpuslice_operator.ledger.keys import Holder
from gpuslice_operator.ledger.ledger import Ledger
from gpuslice_operator.ledger.promises import Earmark
from gpuslice_operator.placement.fleet import Why
from gpuslice_operator.placement.room import plural

MOST_KEPT_FOR_THE_STARVED = 16
"""Only the head of the queue gets devices kept for it, since what is kept stands idle."""
_NODES_TRIED = 64


def behind(ledger: Ledger, holder: Holder) -> list[Holder]:
    """Those whose earmarks do not bind `holder`."""
    if not ledger.earmarks:
        return []
    rank = rank_of(ledger, holder)
    return [other for other, other_rank in _ranks(ledger) if other_rank > rank]


def renewed(ledger: Ledger, earmark: Earmark, claim: Claim) -> Earmark | None:
    """The earmark as it should be now. It never gains a victim, and ends when it has nothing left to wait for."""
    if not _may_earmark(claim, ledger) or earmark.node not in claim.places(ledger):
        return None
    ignoring = behind(ledger, earmark.holder)
    if earmark.victims is not None:
        return preemption.plan_on(ledger, claim, earmark.node, ignoring, among=earmark.victims)
    return starvation.plan_on(ledger, claim, rank_of(ledger, earmark.holder), earmark.node, ignoring)


def by_preemption(ledger: Ledger, claim: Claim) -> Earmark | None:
    if not _may_earmark(claim, ledger):
        return None
    return preemption.plan(ledger, claim, behind(ledger, claim.holder))


def against_starvation(ledger: Ledger, claim: Claim, nodes: Collection[str]) -> Earmark | None:
    if not _may_earmark(claim, ledger):
        return None
    rank = rank_of(ledger, claim.holder)
    if sum(other < rank for _, other in _ranks(ledger)) >= MOST_KEPT_FOR_THE_STARVED:
        return None
    ignoring, places = behind(ledger, claim.holder), islice(sorted(claim.places(ledger, nodes)), _NODES_TRIED)
    return next(filter(None, (starvation.plan_on(ledger, claim, rank, node, ignoring) for node in places)), None)


def told(why: Why, earmark: Earmark | None) -> Why:
    if earmark is None:
        return why
    if earmark.victims is None:
        return Why(why.reason, f"{why.message}; room is kept for it on node {earmark.node} as later pods end")
    evicting = (
        f"{plural(len(earmark.victims), 'pod')} of lower priority must go" if earmark.victims else "pods are exiting"
    )
    return Why("Preempting", f"{why.message}; room is kept for it on node {earmark.node}, where {evicting}")


def _may_earmark(claim: Claim, ledger: Ledger) -> TypeGuard[Need]:
    return isinstance(claim, Need) and not holds_something(ledger, claim)


def _ranks(ledger: Ledger) -> list[tuple[Holder, Rank]]:
    known = (holder for holder in ledger.earmarks if holder in ledger.pods or holder in ledger.allocations)
    return [(holder, rank_of(ledger, holder)) for holder in known]

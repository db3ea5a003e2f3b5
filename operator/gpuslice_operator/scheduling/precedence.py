"""Earmarks: how a request that cannot fit now gets ahead of those that could take its room."""

from collections.abc import Collection
from itertools import islice, takewhile
from typing import TypeGuard

from gpuslice_operator.ledger.keys import AllocationKey, Holder, VacancyKey
from gpuslice_operator.ledger.promises import Earmark
from gpuslice_operator.ledger.snapshot import Snapshot
from gpuslice_operator.scheduling import lending, preemption, starvation, vacancies
from gpuslice_operator.scheduling.effort import UNLIMITED, Deadline
from gpuslice_operator.scheduling.parties import may_evict, party_of, replaces_an_idler
from gpuslice_operator.scheduling.queue import holds_something
from gpuslice_operator.scheduling.ranks import Rank, rank_of
from gpuslice_operator.scheduling.requests import Request, Want

MOST_KEPT_FOR_THE_STARVED = 16
"""Only the head of the queue gets devices kept for it, since what is kept stands idle."""
_NODES_TRIED = 64


def behind(ledger: Snapshot, holder: Holder) -> list[Holder]:
    """Those whose earmarks do not bind `holder`."""
    if not ledger.earmarks:
        return []
    party, own = party_of(ledger, holder), rank_of(ledger, holder)
    shares = {party: lending.share_if_served(ledger, holder)}
    its_own = vacancies.open_to(ledger, holder)
    its_nodes = {ledger.earmarks[key].node for key in its_own}

    # These would only take back what they have just given up, or give it up again.
    is_meek = replaces_an_idler(ledger, holder) or (isinstance(holder, AllocationKey) and not may_evict(ledger, holder))

    def is_behind(other: Holder, rank: Rank) -> bool:
        theirs, earmark = party_of(ledger, other), ledger.earmarks[other]
        is_home = other.namespace == holder.namespace
        if theirs == party or (earmark.victims is not None and is_meek):
            return False
        if earmark.victims is None and earmark.node in its_nodes and rank.urgency >= own.urgency:
            return True  # Its vacancy is ahead of that, which counts against the same node's totals.
        if earmark.victims is not None and not earmark.vacancy:
            # Room that somebody has left for one goes to another only if that could preempt it in any case.
            is_lent = not is_home and (shares[party] or other.namespace in ledger.guarantees_in)
            return rank.urgency > own.urgency and not is_lent
        if theirs not in shares:
            shares[theirs] = lending.share_if_served(ledger, other)
        return rank > own if is_home else (shares[theirs], rank) > (shares[party], own)

    return [*its_own, *(other for other, rank in _ranks(ledger) if is_behind(other, rank))]


def renewed(ledger: Snapshot, earmark: Earmark, want: Want, deadline: Deadline = UNLIMITED) -> Earmark | None:
    """The earmark as it should be now. It never gains a victim, and ends when it has nothing left to wait for."""
    if not may_earmark(want, ledger) or not (earmark.is_presumed or earmark.node in want.places(ledger)):
        return None
    ignoring = behind(ledger, earmark.holder)
    if earmark.is_presumed:
        return preemption.as_it_stands(ledger, want.minding_host(ledger), earmark, ignoring)
    if earmark.victims is None and lending.share_if_served(ledger, earmark.holder):
        return None
    if earmark.victims is not None:
        return preemption.plan_on(ledger, want, earmark.node, ignoring, earmark.victims, deadline)
    return starvation.plan_on(ledger, want, rank_of(ledger, earmark.holder), earmark.node, ignoring)


def against_starvation(
    ledger: Snapshot, want: Want, nodes: Collection[str], deadline: Deadline = UNLIMITED
) -> Earmark | None:
    if not may_earmark(want, ledger) or not may_keep(ledger, want.holder):
        return None
    rank = rank_of(ledger, want.holder)
    ignoring, places = behind(ledger, want.holder), islice(sorted(want.places(ledger, nodes)), _NODES_TRIED)
    step = deadline.for_a_step()
    in_time = takewhile(lambda node: not step.has_passed(), places)
    return next(filter(None, (starvation.plan_on(ledger, want, rank, node, ignoring) for node in in_time)), None)


def may_keep(ledger: Snapshot, holder: Holder) -> bool:
    """A gang counts once. A borrower has only idle room, so none is kept for it, nor for a spare reservation."""
    if isinstance(holder, AllocationKey) and not may_evict(ledger, holder):
        return False
    rank = rank_of(ledger, holder)
    ahead = {party_of(ledger, key) for key, other in _ranks(ledger) if other < rank and not isinstance(key, VacancyKey)}
    return len(ahead - {party_of(ledger, holder)}) < MOST_KEPT_FOR_THE_STARVED and not lending.share_if_served(
        ledger, holder
    )


def may_earmark(want: Want, ledger: Snapshot) -> TypeGuard[Request]:
    return isinstance(want, Request) and not holds_something(ledger, want)


def _ranks(ledger: Snapshot) -> list[tuple[Holder, Rank]]:
    known = (
        key for key in ledger.earmarks if key in ledger.pods or key in ledger.allocations or isinstance(key, VacancyKey)
    )
    return [(holder, rank_of(ledger, holder)) for holder in known]

"""Earmarks: how a request that cannot fit now gets ahead of those that could take its room."""

from collections.abc import Collection
from itertools import islice, takewhile
from typing import TypeGuard

from gpuslice_operator.ledger.keys import Holder
from gpuslice_operator.ledger.promises import Earmark
from gpuslice_operator.ledger.snapshot import Snapshot
from gpuslice_operator.scheduling import preemption, starvation
from gpuslice_operator.scheduling.effort import UNLIMITED, Deadline
from gpuslice_operator.scheduling.queue import Rank, holds_something, rank_of
from gpuslice_operator.scheduling.requests import Request, Want

MOST_KEPT_FOR_THE_STARVED = 16
"""Only the head of the queue gets devices kept for it, since what is kept stands idle."""
_NODES_TRIED = 64


def behind(ledger: Snapshot, holder: Holder) -> list[Holder]:
    """Those whose earmarks do not bind `holder`."""
    if not ledger.earmarks:
        return []
    rank = rank_of(ledger, holder)
    return [other for other, other_rank in _ranks(ledger) if other_rank > rank]


def renewed(ledger: Snapshot, earmark: Earmark, want: Want, deadline: Deadline = UNLIMITED) -> Earmark | None:
    """The earmark as it should be now. It never gains a victim, and ends when it has nothing left to wait for."""
    if not may_earmark(want, ledger) or earmark.node not in want.places(ledger):
        return None
    ignoring = behind(ledger, earmark.holder)
    if earmark.victims is not None:
        return preemption.plan_on(ledger, want, earmark.node, ignoring, earmark.victims, deadline)
    return starvation.plan_on(ledger, want, rank_of(ledger, earmark.holder), earmark.node, ignoring)


def against_starvation(
    ledger: Snapshot, want: Want, nodes: Collection[str], deadline: Deadline = UNLIMITED
) -> Earmark | None:
    if not may_earmark(want, ledger):
        return None
    rank = rank_of(ledger, want.holder)
    if sum(other < rank for _, other in _ranks(ledger)) >= MOST_KEPT_FOR_THE_STARVED:
        return None
    ignoring, places = behind(ledger, want.holder), islice(sorted(want.places(ledger, nodes)), _NODES_TRIED)
    step = deadline.for_a_step()
    in_time = takewhile(lambda node: not step.has_passed(), places)
    return next(filter(None, (starvation.plan_on(ledger, want, rank, node, ignoring) for node in in_time)), None)


def may_earmark(want: Want, ledger: Snapshot) -> TypeGuard[Request]:
    return isinstance(want, Request) and not holds_something(ledger, want)


def _ranks(ledger: Snapshot) -> list[tuple[Holder, Rank]]:
    known = (holder for holder in ledger.earmarks if holder in ledger.pods or holder in ledger.allocations)
    return [(holder, rank_of(ledger, holder)) for holder in known]

"""Makes room for a request by the gentlest means: by moving pods if that will do, and else by evicting them."""

from collections.abc import Collection
from typing import NamedTuple

from gpuslice_operator.ledger.keys import Holder
from gpuslice_operator.ledger.snapshot import Snapshot
from gpuslice_operator.placement.place import Placer
from gpuslice_operator.scheduling import moves, preemption
from gpuslice_operator.scheduling.effort import Deadline
from gpuslice_operator.scheduling.requests import Request
from gpuslice_operator.scheduling.verdicts import Displace


class Searched(NamedTuple):
    """The nodes that an unfinished search has been through."""

    for_moves: frozenset[str] = frozenset()
    for_victims: frozenset[str] = frozenset()


def search(
    ledger: Snapshot,
    request: Request,
    placer: Placer,
    ignoring: Collection[Holder],
    searched: Searched,
    deadline: Deadline,
) -> Displace | Searched | None:
    if not searched.for_victims:
        verdict, tried = moves.search(ledger, request, placer, ignoring, searched.for_moves, deadline)
        if verdict or tried:
            return verdict or Searched(for_moves=tried)
    earmark, tried = preemption.search(ledger, request, ignoring, searched.for_victims, deadline)
    if tried:
        return Searched(for_victims=tried)
    if earmark and earmark.victims and moves.is_too_soon_for(ledger, request):  # It would not wait in any case.
        instead = moves.search(ledger, request, placer, ignoring, (), deadline, instead_of_evicting=True)[0]
        return instead or Displace(request.holder, earmark)
    return Displace(request.holder, earmark) if earmark else None

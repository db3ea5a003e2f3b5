"""The least harmful way to make room for a request that cannot fit. `entitlement` says who may be made to go."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from gpuslice_crds.charging import Grant
from gpuslice_operator.ledger.keys import Holder, PodKey
from gpuslice_operator.ledger.promises import Earmark
from gpuslice_operator.ledger.snapshot import Snapshot
from gpuslice_operator.placement import victims
from gpuslice_operator.placement.grounds import Moved
from gpuslice_operator.placement.search import fit
from gpuslice_operator.placement.victims import Tenant
from gpuslice_operator.scheduling import holds, vacancies
from gpuslice_operator.scheduling.effort import UNLIMITED, Deadline
from gpuslice_operator.scheduling.entitlement import Entitlement, entitlements
from gpuslice_operator.scheduling.parties import may_evict
from gpuslice_operator.scheduling.parties import preemptor as preemptor
from gpuslice_operator.scheduling.requests import Request

_NODES_COMPARED = 16
"""The scheduler is waiting. These are the first that would do, of the nodes with the least to lose."""

_Plan = tuple[tuple[float, ...], Earmark]
"""With its harm."""


def search(
    ledger: Snapshot,
    request: Request,
    ignoring: Collection[Holder] = (),
    searched: Collection[str] = (),
    deadline: Deadline = UNLIMITED,
    among: Collection[Holder] | None = None,
) -> tuple[Earmark | None, frozenset[str]]:
    """The best earmark; or, if time ran out before there was one, the nodes searched so far."""
    rights, step, places = entitlements(ledger, request, ignoring), deadline.for_a_step(), request.places(ledger)
    plans, tried = list[_Plan](), set(searched)
    nodes = (node for each in rights for node in each.nodes())
    for node in nodes if among is None else sorted(node for key in among for node in ledger.nodes_of(key)):
        if node in tried or node not in places:
            continue
        tried.add(node)
        plans += _plans_on(ledger, request, rights, node, ignoring, among, deadline)
        if not plans and step.has_passed():
            return None, frozenset(tried)
        if len(plans) >= _NODES_COMPARED or step.has_passed():
            break
    return _best(plans), frozenset()


def plan_on(
    ledger: Snapshot,
    request: Request,
    node: str,
    ignoring: Collection[Holder] = (),
    among: Collection[Holder] | None = None,
    deadline: Deadline = UNLIMITED,
) -> Earmark | None:
    """`among` limits the victims. Pods that are leaving anyway count first, whatever their priority.

    If time runs out, it takes the best placement so far, and spares those whom that one can do without.
    """
    return _best(_plans_on(ledger, request, entitlements(ledger, request, ignoring), node, ignoring, among, deadline))


def as_it_stands(ledger: Snapshot, request: Request, earmark: Earmark, ignoring: Collection[Holder]) -> Earmark | None:
    """The very same plan less the victims that have gone, if it still holds. That takes no search."""
    for right in entitlements(ledger, request, ignoring):
        staying = frozenset(key for key in earmark.victims or () if _stays(ledger, key)) - right.spoken_for
        moved = frozenset(key for key in staying if isinstance(earmark.grounds.get(key), Moved))
        gone = {*ignoring, *right.spoken_for, *staying}
        if (
            all(vacancies.awaits(ledger, key) for key in moved)
            and right.permits(evicted := staying - moved)
            and right.with_their_gangs(evicted) == evicted
            and holds.has_room(ledger, earmark, right.demand_without(staying), gone)
        ):
            return replace(earmark, victims=staying)
    return None


def _stays(ledger: Snapshot, key: Holder) -> bool:
    pod = ledger.pod_of(key)
    return pod.is_live if pod else key in ledger.allocations and bool(ledger.nodes_of(key))


def _best(plans: Sequence[_Plan]) -> Earmark | None:
    return min(plans, key=lambda each: (each[0], each[1].node))[1] if plans else None


def _plans_on(
    ledger: Snapshot,
    request: Request,
    rights: Sequence[Entitlement],
    node: str,
    ignoring: Collection[Holder],
    among: Collection[Holder] | None,
    deadline: Deadline,
) -> list[_Plan]:
    if isinstance(request.holder, PodKey) and not may_evict(ledger, request.holder):
        return []
    plans = (_Clearing(ledger, request, each, node, ignoring, deadline.for_a_step()).plan(among) for each in rights)
    return [each for each in plans if each]


class _OutOfTime(Exception):
    pass


class _Clearing:
    """The search on one node."""

    def __init__(
        self,
        ledger: Snapshot,
        request: Request,
        right: Entitlement,
        node: str,
        ignoring: Collection[Holder],
        step: Deadline,
    ) -> None:
        self._ledger, self._holder, self._right, self._node, self._step = ledger, request.holder, right, node, step
        self._gone = {request.holder, *ignoring, *ledger.departing(node), *right.spoken_for}
        self._found: dict[frozenset[Holder], tuple[Grant, ...]] = {}

    def plan(self, among: Collection[Holder] | None) -> _Plan | None:
        right = self._right
        tenants = {each.key: each for each in right.tenants_on(self._node, among)}
        if not self._fits_without(frozenset(tenants)):
            return None
        try:
            chosen = victims.choose(
                [*tenants.values()], self._fits_without, right.permits, right.cost, self._with_their_gangs
            )
            keys = None if chosen is None else frozenset(each.key for each in chosen)
        except _OutOfTime:
            keys = self._best_so_far(tenants)
        if keys is None:
            return None
        grounds = right.grounds_of(keys)
        earmark = Earmark(self._holder, self._node, self._found[keys], frozenset(grounds), grounds)
        return self._harm([tenants[key] for key in keys]), earmark

    def _fits_without(self, keys: frozenset[Holder]) -> bool:
        if keys in self._found:
            return True
        if self._found and self._step.has_passed():
            raise _OutOfTime
        ledger, node = self._ledger, self._node
        demand, gone = self._right.demand_without(keys), self._gone | self._right.with_their_gangs(keys)
        if demand.minds_host and not demand.host.fits_in(ledger.spare_host(node, gone)):
            return False
        earlier, view = ledger.earmarks.get(self._holder), ledger.view(node, gone)
        if not demand.asks:
            self._found[keys] = ()
        elif placement := fit(demand, view):
            self._found[keys] = placement.grants
        elif earlier and earlier.node == node and holds.has_room(ledger, earlier, demand, gone):
            self._found[keys] = earlier.grants  # The search is bounded, and may miss what it once found.
        return keys in self._found

    def _harm(self, chosen: list[Tenant[Holder]]) -> tuple[float, ...]:
        return victims.harm(self._with_their_gangs(chosen), self._right.cost)

    def _with_their_gangs(self, chosen: list[Tenant[Holder]]) -> list[Tenant[Holder]]:
        """Each other member counts as one more like the first."""
        keys = frozenset(each.key for each in chosen)
        others = len(self._right.with_their_gangs(keys) - keys)
        return [*chosen, *(each._replace(loads={}) for each in chosen[:1] * others)]

    def _best_so_far(self, tenants: dict[Holder, Tenant[Holder]]) -> frozenset[Holder] | None:
        right, plans = self._right, []
        for keys in sorted(self._found, key=lambda keys: self._harm([tenants[key] for key in keys]))[:4]:
            grants, view = self._found[keys], self._ledger.view(self._node, self._gone | keys)
            needed = frozenset(each.key for each in victims.in_the_way(grants, view, [tenants[key] for key in keys]))
            pared = Earmark(self._holder, self._node, grants)
            if holds.has_room(self._ledger, pared, right.demand_without(needed), self._gone | needed):
                self._found[keys := needed] = grants  # Otherwise the others are needed for the totals or the quota.
            plans.append(keys)
        return next(filter(right.permits, plans), None)

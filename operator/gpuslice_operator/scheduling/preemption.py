"""Whom a pod that cannot fit may evict, and where."""

from collections.abc import Collection, Iterator

from gpuslice_crds.charging import Grant
from gpuslice_operator.ledger.keys import Holder, PodKey
from gpuslice_operator.ledger.promises import Earmark
from gpuslice_operator.ledger.records import PodRecord
from gpuslice_operator.ledger.snapshot import Snapshot
from gpuslice_operator.placement import victims
from gpuslice_operator.placement.search import fit
from gpuslice_operator.placement.victims import Tenant
from gpuslice_operator.scheduling.effort import UNLIMITED, Deadline
from gpuslice_operator.scheduling.requests import Request

_NODES_COMPARED = 16
"""The scheduler is waiting. These are the first that would do, of the nodes with the lowest priorities."""


def preemptor(ledger: Snapshot, holder: Holder) -> PodRecord | None:
    pod = ledger.pods.get(holder) if isinstance(holder, PodKey) and ledger.rules.preemption else None
    return pod if pod and pod.may_preempt and not pod.of_kueue else None


def search(
    ledger: Snapshot,
    request: Request,
    ignoring: Collection[Holder] = (),
    searched: Collection[str] = (),
    deadline: Deadline = UNLIMITED,
) -> tuple[Earmark | None, frozenset[str]]:
    """The least harmful way to make room; or, if time ran out before there was one, the nodes searched so far."""
    pod, step = preemptor(ledger, request.holder), deadline.for_a_step()
    plans, tried = list[Earmark](), set(searched)
    for node in _lowest_first(ledger, request, pod, tried) if pod else ():
        plans += filter(None, [plan_on(ledger, request, node, ignoring, deadline=deadline)])
        if not plans and step.has_passed():
            return None, frozenset(tried)
        if len(plans) == _NODES_COMPARED or step.has_passed():
            break
    return min(plans, key=lambda each: _harm(ledger, each), default=None), frozenset()


def plan_on(
    ledger: Snapshot,
    request: Request,
    node: str,
    ignoring: Collection[Holder] = (),
    among: Collection[PodKey] | None = None,
    deadline: Deadline = UNLIMITED,
) -> Earmark | None:
    """`among` limits the victims. Pods that are leaving anyway count first, whatever their priority.

    If time runs out, it takes the best placement so far, and spares those whom that one can do without.
    """
    pod = preemptor(ledger, request.holder)
    if pod is None:
        return None
    demand, step = request.within_quota(ledger), deadline.for_a_step()
    gone = {request.holder, *ignoring, *ledger.departing(node)}
    tenants = {each.key: each for each in _evictable(ledger, node, pod) if among is None or each.key in among}
    earlier = ledger.earmarks.get(request.holder)
    found: dict[frozenset[PodKey], tuple[Grant, ...]] = {}

    def fits_without(keys: frozenset[PodKey]) -> bool:
        if keys in found:
            return True
        if found and step.has_passed():
            raise _OutOfTime
        view = ledger.view(node, gone | keys)
        if placement := fit(demand, view):
            found[keys] = placement.grants
        elif earlier and earlier.node == node and victims.have_room(earlier.grants, demand, view):
            found[keys] = earlier.grants  # The search is bounded, and may miss what it once found.
        return keys in found

    if not fits_without(frozenset(tenants)):
        return None
    try:
        evicted = frozenset(each.key for each in victims.choose([*tenants.values()], fits_without) or ())
    except _OutOfTime:
        keys = min(found, key=lambda keys: victims.harm([tenants[key] for key in keys]))
        needed = victims.in_the_way(found[keys], ledger.view(node, gone | keys), [tenants[key] for key in keys])
        evicted = frozenset(each.key for each in needed)
        if not victims.have_room(found[keys], demand, ledger.view(node, gone | evicted)):  # The node's totals.
            evicted = keys
        found[evicted] = found[keys]
    return Earmark(request.holder, node, found[evicted], evicted)


class _OutOfTime(Exception):
    pass


def _evictable(ledger: Snapshot, node: str, preempting: PodRecord) -> Iterator[Tenant[PodKey]]:
    """A pod on a reservation is never among them: what it uses is not its own, and would stay reserved."""
    holdings = ledger.holdings_on(node)
    for pod in ledger.device_pods_on[node]:
        untouchable = pod.deleting or pod.of_kueue or pod.key in ledger.protected
        if pod.priority < preempting.priority and pod.key in holdings and not untouchable:
            yield Tenant(pod.key, pod.priority, holdings[pod.key], pod.created)


def _lowest_first(ledger: Snapshot, request: Request, pod: PodRecord, seen: set[str]) -> Iterator[str]:
    """The nodes that are not among `seen`, to which it adds each."""
    places = request.places(ledger)
    for priority in sorted(each for each in ledger.placed_at_priority.groups() if each < pod.priority):
        for tenant in sorted(ledger.placed_at_priority[priority], key=lambda each: not each.deleting):
            if tenant.node and tenant.node not in seen and tenant.node in places:
                seen.add(tenant.node)
                yield tenant.node


def _harm(ledger: Snapshot, earmark: Earmark) -> tuple[tuple[float, ...], str]:
    holdings = ledger.holdings_on(earmark.node)
    tenants = [Tenant(key, ledger.pods[key].priority, holdings[key]) for key in earmark.victims or ()]
    return victims.harm(tenants), earmark.node

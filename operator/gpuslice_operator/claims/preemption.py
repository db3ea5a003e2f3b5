"""Whom a pod that cannot fit may evict, and where."""

from collections.abc import Collection, Iterator
from itertools import islice

from gpuslice_operator.claims.outcomes import Need
from gpuslice_operator.ledger.keys import Holder, PodKey
from gpuslice_operator.ledger.ledger import Ledger
from gpuslice_operator.ledger.promises import Earmark
from gpuslice_operator.ledger.records import PodRecord
from gpuslice_operator.placement import search, victims
from gpuslice_operator.placement.victims import Tenant

_NODES_COMPARED = 16
"""The scheduler is waiting. These are the first that would do, of the nodes with the lowest priorities."""


def preemptor(ledger: Ledger, holder: Holder) -> PodRecord | None:
    pod = ledger.pods.get(holder) if isinstance(holder, PodKey) and ledger.rules.preemption else None
    return pod if pod and pod.may_preempt and not pod.of_kueue else None


def plan(ledger: Ledger, need: Need, ignoring: Collection[Holder] = ()) -> Earmark | None:
    """The least harmful way to make room; None if evicting would not help."""
    pod = preemptor(ledger, need.holder)
    if pod is None:
        return None
    plans = (plan_on(ledger, need, node, ignoring) for node in _lowest_first(ledger, need, pod))
    return min(islice(filter(None, plans), _NODES_COMPARED), key=lambda each: _harm(ledger, each), default=None)


def plan_on(
    ledger: Ledger, need: Need, node: str, ignoring: Collection[Holder] = (), among: Collection[PodKey] | None = None
) -> Earmark | None:
    """`among` limits the victims. Pods that are leaving anyway count first, whatever their priority."""
    pod = preemptor(ledger, need.holder)
    if pod is None:
        return None
    demand = need.within_quota(ledger)
    gone = {need.holder, *ignoring, *ledger.departing(node)}
    tenants = [each for each in _evictable(ledger, node, pod) if among is None or each.key in among]
    chosen = victims.choose(tenants, lambda keys: search.fit(demand, ledger.view(node, gone | keys)) is not None)
    if chosen is None:
        return None
    evicted = frozenset(each.key for each in chosen)
    placement = search.fit(demand, ledger.view(node, gone | evicted))
    return Earmark(need.holder, node, placement.grants, evicted) if placement else None


def _evictable(ledger: Ledger, node: str, preempting: PodRecord) -> Iterator[Tenant[PodKey]]:
    """A pod on a reservation is never among them: what it uses is not its own, and would stay reserved."""
    holdings = ledger.holdings_on(node)
    for pod in ledger.device_pods_on[node]:
        untouchable = pod.deleting or pod.of_kueue or pod.key in ledger.protected
        if pod.priority < preempting.priority and pod.key in holdings and not untouchable:
            yield Tenant(pod.key, pod.priority, holdings[pod.key], pod.created)


def _lowest_first(ledger: Ledger, need: Need, pod: PodRecord) -> Iterator[str]:
    places, seen = need.places(ledger), set[str | None]()
    for priority in sorted(each for each in ledger.placed_at_priority.groups() if each < pod.priority):
        for tenant in sorted(ledger.placed_at_priority[priority], key=lambda each: not each.deleting):
            if tenant.node and tenant.node not in seen and tenant.node in places:
                seen.add(tenant.node)
                yield tenant.node


def _harm(ledger: Ledger, earmark: Earmark) -> tuple[tuple[float, ...], str]:
    holdings = ledger.holdings_on(earmark.node)
    tenants = [Tenant(key, ledger.pods[key].priority, holdings[key]) for key in earmark.victims or ()]
    return victims.harm(tenants), earmark.node

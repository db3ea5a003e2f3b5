"""Room for one member of a gang, beside the others. The scheduler checks only one at a time, so we mind more."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import islice

from gpuslice_operator.ledger.keys import Holder, PodKey
from gpuslice_operator.ledger.promises import Earmark, Hold
from gpuslice_operator.ledger.snapshot import Snapshot
from gpuslice_operator.placement import gang_wording, wording
from gpuslice_operator.placement.fleet import Why
from gpuslice_operator.placement.place import Placer
from gpuslice_operator.scheduling import holds, pods, precedence, wants
from gpuslice_operator.scheduling.queue import Heard
from gpuslice_operator.scheduling.requests import Offer, Request, Want

_PLAIN_NODES_COMPARED = 16
Others = Mapping[PodKey, str]
"""The nodes that are planned for the other members."""


def largest_first(ledger: Snapshot, keys: Collection[PodKey]) -> list[PodKey]:
    return sorted(keys, key=lambda key: _smallness(ledger, key))


def _smallness(ledger: Snapshot, key: PodKey) -> tuple[int, int, int, int, str, str]:
    pod = ledger.pods[key]
    asks = pods.own_asks(ledger, pod)
    whole = sum(ask.spec.count for ask in asks if ask.spec.whole)
    percent = sum(ask.spec.count * (ask.spec.memory_percent or 0) for ask in asks)
    mib = sum(ask.spec.count * (ask.fixed_mib or 0) for ask in asks)
    return -whole, -percent, -mib, -pod.host.cpu_milli, pod.created, pod.name


def likeness(ledger: Snapshot, key: PodKey, heard: Heard) -> object:
    """One member's failure speaks for those with the same."""
    pod, call = ledger.pods[key], heard.calls.get(key)
    distance = pod.member and (pod.member.distance.shuns, pod.member.distance.ports)
    claimed = [[ask.spec for ask in each.asks] if each.is_generated else key for each in pod.claims]
    return (
        repr((pod.request, claimed)),
        pod.host,
        repr(distance),
        pod.node,
        call and (call.candidates, call.after_evictions),
    )


def room_for(
    ledger: Snapshot, key: PodKey, want: Want, others: Others, placer: Placer, ignoring: Collection[Holder]
) -> Offer | None:
    if not isinstance(want, Request):
        return want if isinstance(want, Offer) else None
    request = apart(ledger, want, others)
    if not request.demand.asks:
        node = _node_for_cpus(ledger, request, placer, ignoring)
        return Offer((Hold(key, node, ()),), (node,)) if node else None
    return request.offer(ledger, placer) or (request.offer(ledger, placer, None, ignoring) if ignoring else None)


def rehoused(ledger: Snapshot, hold: Hold, candidates: Collection[str], placer: Placer) -> Offer | None:
    """Its hold if the scheduler would take that, or else other room that disturbs no other member."""
    pod, gang = ledger.pod_of(hold.holder), ledger.gang_of(hold.holder)
    if pod is None or gang is None:
        return None
    if hold.node in candidates and not pod.names and holds.is_usable(ledger, hold):
        return Offer((hold,), (hold.node,))
    others = {each.key: held.node for each in gang.waiting if each != pod and (held := ledger.holds.get(each.key))}
    want = wants.of(ledger, pod.key, candidates)
    want = want.minding_host(ledger) if isinstance(want, Request) else want
    ignoring = [*holds.earmarked_beside(ledger, hold), *precedence.behind(ledger, pod.key)]
    return room_for(ledger, pod.key, want, others, placer, ignoring)


def apart(ledger: Snapshot, request: Request, others: Others) -> Request:
    """Without the nodes from which its anti-affinity or its host ports would keep it."""
    pod = ledger.pod_of(request.holder)
    if pod is None or pod.member is None or pod.node or not ledger.gang(pod.member.gang).keeps_distance:
        return request
    taken = {
        (topology, value)
        for key, node in others.items()
        if (other := ledger.pods[key].member)
        for topology in pod.member.distance.topologies_apart_from(other.distance)
        if (value := _domain(ledger, node, topology)) is not None
    }
    if not (topologies := {topology for topology, _ in taken}):
        return request
    free = (
        node for node in request.places(ledger) if all((e, _domain(ledger, node, e)) not in taken for e in topologies)
    )
    return replace(request, nodes=frozenset(free))


def lack(
    ledger: Snapshot, key: PodKey, want: Want, others: Others, placer: Placer, ignoring: Collection[Holder]
) -> Why:
    """As the end of a sentence about the member."""
    if not isinstance(want, Request):
        return gang_wording.member_blocked(wants.why_not(ledger, want))
    if room_for(ledger, key, want, {}, placer, ignoring):
        return gang_wording.MEMBER_NOT_APART
    for_devices = replace(want, demand=replace(want.demand, minds_host=False))
    if not want.demand.asks or for_devices.offer(ledger, placer, None, ignoring):
        return gang_wording.member_lacks_host(want.demand)
    return gang_wording.member_lacks(for_devices.why_not(ledger, ignoring), want.demand)


def with_earmarks(why: Why, earmarks: Sequence[Earmark]) -> Why:
    if not earmarks:
        return why
    grounds = [ground for each in earmarks for key, ground in each.grounds.items() if key in (each.victims or ())]
    victims = None if earmarks[0].victims is None else len(grounds)
    return wording.with_room_kept(why, wording.some(sorted({each.node for each in earmarks})), victims, grounds)


def _domain(ledger: Snapshot, node: str, topology: str) -> str | None:
    record = ledger.nodes.get(node)
    return (record.labels.get(topology) if record else None) if topology else node


def _node_for_cpus(ledger: Snapshot, request: Request, placer: Placer, ignoring: Collection[Holder]) -> str | None:
    """A node without GPUs if there is one, as the CPUs would strand none there."""
    host, ours, without = request.demand.host, ledger.our_nodes(), {request.holder, *ignoring}
    plain = (node for node in sorted(request.places(ledger)) if node not in ours and node in ledger.nodes)
    spare = ((ledger.spare_host(node, without), node) for node in plain)
    if fitting := list(islice((each for each in spare if host.fits_in(each[0])), _PLAIN_NODES_COMPARED)):
        return max(fitting)[1]
    table = ledger.fleet(without)
    rows = table.with_spare(host, table.rows_of(request.places(ledger)))
    return placer.place_host_only(request.demand, table, rows) if len(rows) else None

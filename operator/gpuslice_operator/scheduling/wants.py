"""What any holder wants, by the rules of `pods` or of `reservations`."""

from collections.abc import Collection

from gpuslice_crds.text import printable
from gpuslice_operator.ledger.keys import AllocationKey, Holder
from gpuslice_operator.ledger.promises import Earmark
from gpuslice_operator.ledger.snapshot import Snapshot
from gpuslice_operator.placement import ground_wording, wording
from gpuslice_operator.placement.demand import Demand
from gpuslice_operator.placement.fleet import Why
from gpuslice_operator.scheduling import parties, pods, precedence, reservations, vacancies
from gpuslice_operator.scheduling.requests import Request, Want


def of(ledger: Snapshot, holder: Holder, candidates: Collection[str] | None) -> Want:
    """`candidates` are the nodes that our scheduler has offered a pod. Until it has, the pod wants nothing."""
    if isinstance(holder, AllocationKey):
        reservation = ledger.allocations.get(holder)
        return reservations.want(ledger, reservation) if reservation and not reservation.pod_uid else None
    pod = ledger.pod_of(holder)
    if pod and pod.member and not pod.wants_devices:
        is_offered = candidates is not None and ledger.short_gang_of(holder)
        return Request(holder, Demand((), host=pod.host), {}, candidates) if is_offered else None
    if pod and pod.guided and not pods.own_asks(ledger, pod):
        return pods.want(ledger, pod, pods.guided_to(ledger, pod))
    if pod is None or (pod.node is None and candidates is None):
        return None
    if pod.node and pod.names and not pods.own_asks(ledger, pod):
        return None  # It is let in by its reservation, which also moves for it.
    return pods.want(ledger, pod, candidates or ())


def why_not(ledger: Snapshot, want: Want) -> Why:
    """It may quote an object that was stored before control characters were refused."""
    reason, message = _why_not(ledger, want)
    return Why(reason, printable(message))


def _why_not(ledger: Snapshot, want: Want) -> Why:
    if not isinstance(want, Request):
        return want if isinstance(want, Why) else wording.BEING_SERVED
    ignoring = precedence.behind(ledger, want.holder)
    if vacancies.keep_cpus(ledger) and want.nodes_with_room(ledger, ignoring=ignoring):
        return wording.CPUS_KEPT
    lack = want.why_not(ledger, ignoring)
    if want.on_behalf_of and isinstance(want.holder, AllocationKey):
        return wording.allocation_cannot_move(want.holder.name, lack)
    lack = ground_wording.after_an_idler(lack) if parties.replaces_an_idler(ledger, want.holder) else lack
    return with_earmark(lack, ledger.earmarks.get(want.holder))


def with_earmark(lack: Why, earmark: Earmark | None) -> Why:
    if earmark is None:
        return lack
    grounds = [ground for key, ground in earmark.grounds.items() if key in (earmark.victims or ())]
    return wording.with_room_kept(
        lack, earmark.node, None if earmark.victims is None else len(earmark.victims), grounds
    )

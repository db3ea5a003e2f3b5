"""A declared allocation: its slice, the pods that it lets in, and the finalizer that protects them."""

from gpuslice_crds.allocation import UP_TO_DATE, AllocationStatus, GPUAllocation, OldSlice, Sharing, User
from gpuslice_crds.base import READY, find_condition, next_condition, timestamp
from gpuslice_crds.reasons import Reason
from gpuslice_operator.ledger.keys import AllocationKey, PodKey, key_of
from gpuslice_operator.ledger.ledger import Ledger
from gpuslice_operator.ledger.versions import Ref
from gpuslice_operator.placement import wording
from gpuslice_operator.placement.fleet import Why
from gpuslice_operator.reconcilers import adoption, evictions, statuses, use
from gpuslice_operator.reconcilers.steps import Evict, ReadPod, Step, set_finalizer, set_status
from gpuslice_operator.scheduling import reservations
from gpuslice_operator.scheduling.broker import Broker
from gpuslice_operator.scheduling.requests import Request

RESCUE_SECONDS = 20
"""How long a device must stay failed before its pods are evicted. One that is back by then costs nobody a restart."""
_MOST_LISTED = 100


def next_step(broker: Broker, key: AllocationKey, now: float) -> Step | None:
    ledger = broker.ledger
    reservation = ledger.allocations.get(key)
    if reservation is None or reservation.pod_uid is not None:
        return None
    vacating = reservations.vacating(ledger, reservation)
    for user in (*reservations.users(ledger, reservation), *(user for old in vacating for user in old.pods)):
        if PodKey(key.namespace, user.uid) not in ledger.pods:
            return ReadPod(Ref(key.namespace, user.name, user.uid))

    if step := evictions.for_reservation(ledger, key):
        return step
    adopted = adoption.of_reservation(ledger, reservation, now)
    status = adopted or _returned(ledger, reservation, now) or _wanted(broker, reservation, now)
    status = use.with_use(status, reservation, ledger.gpu_nodes.get(status.node_name or ""), now)
    # The finalizer goes on before the first pod is let in, and comes off after the last has left.
    if status.pods or status.vacating:
        return set_finalizer(reservation, True) or set_status(reservation, status) or _rescue(ledger, reservation, now)
    return set_status(reservation, status) or set_finalizer(reservation, False)


def _returned(ledger: Ledger, reservation: GPUAllocation, now: float) -> AllocationStatus | None:
    """After a passing fault it goes back to the pods that never left, and so stops holding two slices."""
    vacating = reservations.vacating(ledger, reservation)
    if not vacating or reservations.users(ledger, reservation) or key_of(reservation) in ledger.holds:
        return None
    if any(pod.node or pod.key in ledger.holds for pod in reservations.applicants(ledger, reservation)):
        return None
    for old in vacating:
        if reservations.stayers(ledger, reservation, [old]) and not reservations.trouble(ledger, reservation, old):
            others = tuple(each for each in vacating if each is not old)
            back = statuses.bound(reservation, old.node_name, old.devices, now)
            return back.changed(sharing=reservation.status.sharing, pods=old.pods, vacating=others or None)
    return None


def _rescue(ledger: Ledger, reservation: GPUAllocation, now: float) -> Evict | None:
    """Nothing else would replace a pod that lives on beside a dead device. A bare pod is left to its owner."""
    for old in reservation.status.vacating or ():
        failed = statuses.failed_devices(ledger.gpu_nodes.get(old.node_name), old.devices)
        if not failed or old.since > timestamp(now - RESCUE_SECONDS):
            continue
        for pod in reservations.stayers(ledger, reservation, [old]):
            if pod.controlled and pod.key not in ledger.protected:
                why = f"{failed[0].label} has failed, and GPUAllocation {reservation.metadata.name} has moved"
                return Evict((Ref(pod.key.namespace, pod.name, pod.key.uid),), Why(Reason.DEVICE_FAILED, why))
    return None


def _wanted(broker: Broker, reservation: GPUAllocation, now: float) -> AllocationStatus:
    ledger, status = broker.ledger, reservation.status
    wanted, vacating = _current_slice(broker, reservation, now), reservations.vacating(ledger, reservation)
    has_moved = wanted.node_name != status.node_name or not reservations.grows(status.devices, wanted.devices)
    if status.node_name and wanted.pods and has_moved:
        left = OldSlice(node_name=status.node_name, devices=status.devices, pods=wanted.pods, since=timestamp(now))
        wanted, vacating = wanted.changed(pods=()), (*vacating, left)
    wanted = statuses.with_complaints(wanted, reservation, ledger.gpu_nodes.get(wanted.node_name or ""), now)
    return wanted.changed(vacating=vacating or None)


def _current_slice(broker: Broker, reservation: GPUAllocation, now: float) -> AllocationStatus:
    ledger, spec, status = broker.ledger, reservation.spec, reservation.status
    users = tuple(reservations.users(ledger, reservation))
    sharing = status.sharing if users else spec.sharing
    if ledger.is_refused(reservation):
        return statuses.refused(reservation, now)
    if reservations.is_template(reservation) and not users:
        return _template(ledger, reservation, now)
    if reservations.is_unused(ledger, reservation) and (why := evictions.giving_way(ledger, key_of(reservation))):
        return statuses.pending(reservation, why, now)
    if hold := ledger.holds.get(key_of(reservation)):
        return statuses.bound(reservation, hold.node, hold.grants[0].devices, now).changed(sharing=sharing, pods=users)

    want = reservations.want(ledger, reservation)
    if status.node_name is None:
        ready = find_condition(status.conditions, READY)
        is_current = status.observed_generation == reservation.metadata.generation
        if want and ready and ready.reason == Reason.GAVE_WAY and is_current:
            return status
        why = broker.why_not(want) if want else Why(Reason.DELETED, "is being deleted")
        return statuses.pending(reservation, why, now)

    trouble = reservations.trouble(ledger, reservation)
    wanted = statuses.bound(reservation, status.node_name, status.devices, now, trouble)
    if sharing is not spec.sharing or not reservations.holds_its_spec(ledger, reservation):
        in_use = Why(
            Reason.IN_USE, f"the edit waits until no pod uses it; {len(users)} still do{'es' * (len(users) == 1)}"
        )
        why = broker.why_not(want) if isinstance(want, Request) else in_use
        outdated = next_condition(status.conditions, UP_TO_DATE, False, *why, now)
        wanted = wanted.changed(conditions=(*wanted.conditions, outdated))
    newcomers = () if trouble or sharing is not spec.sharing else _newcomers(ledger, reservation, users)
    return wanted.changed(sharing=sharing, pods=users + newcomers)


def _template(ledger: Ledger, template: GPUAllocation, now: float) -> AllocationStatus:
    status, outdated = statuses.template(template, now), reservations.with_old_shape(ledger, template)
    if not outdated:
        return status
    why = wording.old_shape([pod.name for pod in outdated], len(outdated))
    return status.changed(
        conditions=(*status.conditions, next_condition(template.status.conditions, UP_TO_DATE, False, *why, now)),
        outdated_pods=tuple(User(name=pod.name, uid=pod.key.uid) for pod in outdated[:_MOST_LISTED]),
    )


def _newcomers(ledger: Ledger, reservation: GPUAllocation, users: tuple[User, ...]) -> tuple[User, ...]:
    if reservation.deleting or reservations.forgotten_users(ledger, reservation):
        return ()
    here = [pod for pod in reservations.applicants(ledger, reservation) if pod.node == reservation.status.node_name]
    if reservation.spec.sharing is not Sharing.SHARED:
        in_use = users or reservations.stayers(ledger, reservation, reservations.vacating(ledger, reservation))
        here = [] if in_use else here[:1]
    return tuple(User(name=pod.name, uid=pod.key.uid) for pod in here)

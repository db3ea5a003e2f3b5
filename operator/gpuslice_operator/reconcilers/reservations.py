"""A declared allocation: its slice, the pods that it lets in, and the finalizer that protects them."""

from gpuslice_crds.allocation import UP_TO_DATE, AllocationStatus, GPUAllocation, Sharing, User
from gpuslice_crds.base import next_condition
from gpuslice_operator.claims import reservations
from gpuslice_operator.claims.broker import Broker
from gpuslice_operator.claims.outcomes import Need
from gpuslice_operator.ledger.keys import AllocationKey, PodKey, key_of
from gpuslice_operator.ledger.ledger import Ledger
from gpuslice_operator.ledger.versions import Ref
from gpuslice_operator.placement.fleet import Why
from gpuslice_operator.reconcilers import statuses
from gpuslice_operator.reconcilers.steps import ReadPod, Step, set_finalizer, set_status


def next_step(broker: Broker, key: AllocationKey, now: float) -> Step | None:
    ledger = broker.ledger
    reservation = ledger.allocations.get(key)
    if reservation is None or reservation.pod_uid is not None:
        return None
    for user in reservations.users(ledger, reservation):
        if PodKey(key.namespace, user.uid) not in ledger.pods:
            return ReadPod(Ref(key.namespace, user.name, user.uid))

    status = _wanted(broker, reservation, now)
    # The finalizer goes on before the first pod is let in, and comes off after the last has left.
    if status.pods:
        return set_finalizer(reservation, True) or set_status(reservation, status)
    return set_status(reservation, status) or set_finalizer(reservation, False)


def _wanted(broker: Broker, reservation: GPUAllocation, now: float) -> AllocationStatus:
    ledger, spec, status = broker.ledger, reservation.spec, reservation.status
    users = tuple(reservations.users(ledger, reservation))
    sharing = status.sharing if users else spec.sharing
    if ledger.is_refused(reservation):
        return statuses.refused(reservation, now)
    if reservations.is_template(reservation) and not users:
        return statuses.template(reservation, now)
    if hold := ledger.holds.get(key_of(reservation)):
        return statuses.bound(reservation, hold.node, hold.grants[0].devices, now).changed(sharing=sharing, pods=users)

    claim = reservations.claim(ledger, reservation)
    if status.node_name is None:
        why = broker.why_not(claim) if claim else Why("Deleted", "is being deleted")
        return statuses.pending(reservation, why, now)

    trouble = reservations.trouble(ledger, reservation)
    wanted = statuses.bound(reservation, status.node_name, status.devices, now, trouble)
    if sharing is not spec.sharing or not reservations.holds_its_spec(ledger, reservation):
        in_use = Why("InUse", f"the edit waits until no pod uses it; {len(users)} still do{'es' * (len(users) == 1)}")
        why = broker.why_not(claim) if isinstance(claim, Need) else in_use
        outdated = next_condition(status.conditions, UP_TO_DATE, False, *why, now)
        wanted = wanted.changed(conditions=(*wanted.conditions, outdated))
    newcomers = () if trouble or sharing is not spec.sharing else _newcomers(ledger, reservation, users)
    return wanted.changed(sharing=sharing, pods=users + newcomers)


def _newcomers(ledger: Ledger, reservation: GPUAllocation, users: tuple[User, ...]) -> tuple[User, ...]:
    if reservation.deleting:
        return ()
    here = [pod for pod in reservations.applicants(ledger, reservation) if pod.node == reservation.status.node_name]
    if reservation.spec.sharing is not Sharing.SHARED:
        here = [] if users else here[:1]
    return tuple(User(name=pod.name, uid=pod.key.uid) for pod in here)

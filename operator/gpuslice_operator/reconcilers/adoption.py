"""Puts back on record the slices that containers have. What was delivered cannot change, so it wins."""

from gpuslice_crds.allocation import AllocationStatus, GPUAllocation, OldSlice, User
from gpuslice_crds.base import timestamp
from gpuslice_crds.claims import is_part
from gpuslice_operator.ledger import unrecorded
from gpuslice_operator.ledger.ledger import Ledger
from gpuslice_operator.ledger.records import PodRecord
from gpuslice_operator.reconcilers import statuses
from gpuslice_operator.reconcilers.steps import SetStatus
from gpuslice_operator.scheduling import reservations


def of_pod(ledger: Ledger, pod: PodRecord, now: float) -> SetStatus | None:
    delivered = {each.container: each.devices for each in unrecorded.of_pod(ledger, pod) if not each.reservation}
    # The agent may know a claim's slice under another of its pods.
    guests = (each for each in map(ledger.pods.get, ledger.co_claimants(pod)) if each and each.node == pod.node)
    delivered |= {
        e.container: e.devices for guest in guests for e in unrecorded.of_pod(ledger, guest) if is_part(e.container)
    }
    for own in ledger.held_by[pod.key]:
        devices = delivered.get(own.container)
        if pod.node and devices and (own.status.node_name, own.status.devices) != (pod.node, devices):
            return SetStatus(own, statuses.bound(own, pod.node, devices, now))
    return None


def of_reservation(ledger: Ledger, reservation: GPUAllocation, now: float) -> AllocationStatus | None:
    """Takes back one of its pods. It may have been moving, so they need not all be on one slice."""
    status = reservation.status
    for pod in reservations.forgotten_users(ledger, reservation):
        devices = next((each.devices for each in unrecorded.of_pod(ledger, pod) if each.reservation), None)
        if pod.node is None or devices is None:
            continue
        user = User(name=pod.name, uid=pod.key.uid)
        if status.node_name == pod.node and reservations.grows(devices, status.devices):
            return status.changed(pods=(*status.pods, user))
        if not status.pods:
            back = statuses.bound(reservation, pod.node, devices, now)
            return back.changed(sharing=reservation.spec.sharing, pods=(user,), vacating=status.vacating)
        others = list(status.vacating or ())
        here = next((old for old in others if (old.node_name, old.devices) == (pod.node, devices)), None)
        old = here or OldSlice(node_name=pod.node, devices=devices, pods=(), since=timestamp(now))
        return status.changed(vacating=(*(e for e in others if e is not here), old.changed(pods=(*old.pods, user))))
    return None

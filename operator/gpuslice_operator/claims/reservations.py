"""The rules of declared allocations: who uses one, when it must move, and whose turn it is."""

from collections.abc import Collection, Sequence
from itertools import takewhile

from gpuslice_crds.allocation import DeviceSlice, GPUAllocation, OldSlice, Sharing, User
from gpuslice_crds.base import READY, find_condition
from gpuslice_operator.claims.outcomes import Claim, Need, Offer
from gpuslice_operator.ledger import unrecorded
from gpuslice_operator.ledger.keys import PodKey, key_of
from gpuslice_operator.ledger.ledger import Ledger
from gpuslice_operator.ledger.promises import Hold
from gpuslice_operator.ledger.records import PodRecord
from gpuslice_operator.placement import matching
from gpuslice_operator.placement.demand import Ask, Demand
from gpuslice_operator.placement.fleet import Why

_CORDON_TAINT = "node.kubernetes.io/unschedulable"


def users(ledger: Ledger, reservation: GPUAllocation) -> list[User]:
    """The pods that were let in and have not ended."""
    namespace = reservation.metadata.namespace
    return [user for user in reservation.status.pods if not ledger.is_over(PodKey(namespace, user.uid))]


def applicants(ledger: Ledger, reservation: GPUAllocation) -> list[PodRecord]:
    """The pods that name it and have nothing yet, in the order in which they are served."""
    waiting = [pod for pod in _unserved(ledger, reservation) if not unrecorded.has_slices(ledger, pod)]
    return sorted(waiting, key=lambda pod: (-pod.priority, pod.created, pod.name))


def forgotten_users(ledger: Ledger, reservation: GPUAllocation) -> list[PodRecord]:
    """The pods that run on it, though its status has lost them."""
    return [pod for pod in _unserved(ledger, reservation) if unrecorded.has_slices(ledger, pod)]


def _unserved(ledger: Ledger, reservation: GPUAllocation) -> list[PodRecord]:
    pods = ledger.pods_naming[key_of(reservation)]
    return [pod for pod in pods if pod.wants_devices and not (ledger.used_by[pod.key] or ledger.held_by[pod.key])]


def is_template(allocation: GPUAllocation) -> bool:
    return allocation.spec.sharing is Sharing.PER_POD


def vacating(ledger: Ledger, reservation: GPUAllocation) -> tuple[OldSlice, ...]:
    """The slices that it has left and that still have pods."""
    namespace = reservation.metadata.namespace
    pruned = (
        old.changed(pods=tuple(user for user in old.pods if not ledger.is_over(PodKey(namespace, user.uid))))
        for old in reservation.status.vacating or ()
    )
    return tuple(old for old in pruned if old.pods)


def stayers(ledger: Ledger, reservation: GPUAllocation, slices: Sequence[OldSlice]) -> list[PodRecord]:
    """The pods on these old slices that nobody has told to go. They still count as its users."""
    keys = (PodKey(reservation.metadata.namespace, user.uid) for old in slices for user in old.pods)
    return [pod for pod in map(ledger.pods.get, keys) if pod and not pod.ended and not pod.deleting]


def trouble(ledger: Ledger, reservation: GPUAllocation, old: OldSlice | None = None) -> Why | None:
    """Why a Bound reservation can take no new pods where it is; or could not, where it was."""
    place = old or reservation.status
    node = ledger.view(place.node_name or "")
    if node.withdrawn:
        return Why(node.withdrawn.reason, f"node {node.name} {node.withdrawn.message}")
    if any(taint.key == _CORDON_TAINT for taint in matching.untolerated_taints(_demand(reservation), node)):
        return Why("Cordoned", f"node {node.name} is cordoned")
    devices = {device.uuid: device for device in node.devices}
    for held in place.devices:
        device = devices.get(held.uuid)
        if device is None and not node.agent_trouble:
            return Why("DeviceUnavailable", f"node {node.name} no longer has {held.uuid}")
        if device and device.closed:
            return Why("DeviceUnavailable", f"{device.label} of node {node.name} {device.closed}")
    return None


def holds_its_spec(ledger: Ledger, reservation: GPUAllocation) -> bool:
    """Whether the slice that it has is one that its spec, as it is now, would be given."""
    spec, status = reservation.spec, reservation.status
    node = ledger.view(status.node_name or "")
    devices = {device.uuid: device for device in node.devices}
    if is_template(reservation) or len(status.devices) != spec.count:
        return False
    if node.labels and not matching.selects(_demand(reservation), node):
        return False
    return all(
        matching.device_matches(spec, device) and Ask(spec).slice_of(device).changed(index=held.index) == held
        for held in status.devices
        if (device := devices.get(held.uuid))
    )


def grows(old: Sequence[DeviceSlice], new: Sequence[DeviceSlice]) -> bool:
    """Whether `new` is `old` or more, on the same devices: the one edit that running pods cannot mind."""
    after = {each.uuid: each for each in new}
    return after.keys() == {each.uuid for each in old} and all(
        after[each.uuid].memory_mib >= each.memory_mib
        and after[each.uuid].compute >= each.compute
        and after[each.uuid].whole >= each.whole
        and after[each.uuid].template == each.template
        for each in old
    )


def claim(ledger: Ledger, reservation: GPUAllocation) -> Claim:
    """The room that the reservation itself needs: to be placed, to follow an edit, or to move."""
    if reservation.deleting or is_template(reservation):
        return None
    if forgotten_users(ledger, reservation):
        return unrecorded.AWAITED
    if not reservation.bound:
        return _need(reservation)
    if users(ledger, reservation):
        if _must_fail_over(ledger, reservation):
            return _failover(reservation)
        return None if holds_its_spec(ledger, reservation) else _growth(ledger, reservation)
    if trouble(ledger, reservation) or not holds_its_spec(ledger, reservation):
        return _need(reservation)
    # Pods that did not come by our scheduler cannot come to it, so it goes to them.
    nodes = [node for pod in applicants(ledger, reservation) if (node := _destination(ledger, pod))]
    return _need(reservation, nodes) if nodes and reservation.status.node_name not in nodes else None


def awaits(ledger: Ledger, reservation: GPUAllocation, hold: Hold) -> bool:
    """Whether the hold has yet to be recorded, and still may be."""
    status, devices = reservation.status, hold.grants[0].devices
    in_place = status.node_name == hold.node
    if reservation.deleting or hold.asked != {"": reservation.spec} or forgotten_users(ledger, reservation):
        return False
    if in_place and status.devices == devices:
        return False
    in_use = reservation.bound and users(ledger, reservation)
    if not in_use or (in_place and grows(status.devices, devices)):
        return True
    return _must_fail_over(ledger, reservation) and not {e.uuid for e in devices} & {e.uuid for e in status.devices}


def turn(ledger: Ledger, pod: PodRecord, reservation: GPUAllocation, candidates: Collection[str]) -> Claim:
    """Whether a pod that names the reservation can have it on one of `candidates`."""
    name = f"GPUAllocation {reservation.metadata.name}"
    moving = ledger.holds.get(key_of(reservation))
    node = moving.node if moving else reservation.status.node_name
    if node is None:
        ready = find_condition(reservation.status.conditions, READY)
        return Why("AllocationPending", f"{name} is Pending" + (f": it {ready.message}" if ready else ""))
    if not moving and (why := trouble(ledger, reservation)):
        return Why("AllocationNotReady", f"{name} is not Ready: {why.message}")

    ahead = [user.name for user in users(ledger, reservation)]
    ahead += [each.name for each in stayers(ledger, reservation, vacating(ledger, reservation))]
    mode = reservation.status.sharing if ahead else reservation.spec.sharing
    queue = [each for each in applicants(ledger, reservation) if _destination(ledger, each) == node]
    ahead += [each.name for each in takewhile(lambda each: each != pod, queue)]
    if ahead and not (mode is reservation.spec.sharing is Sharing.SHARED):
        return Why("AllocationInUse", f"{name} is Exclusive and in use by pod {ahead[0]}")
    if node in candidates:
        closed = ledger.view(node).closed
        if closed:
            return Why("NodeUnavailable", f"{name} is on node {node}, which {closed.message}")
        return Offer((Hold(pod.key, node, ()),), (node,))
    if ahead:
        return Why("AllocationElsewhere", f"{name} is in use on node {node}, where this pod cannot run")
    return _need(reservation, candidates, on_behalf_of=pod.key)


def _destination(ledger: Ledger, pod: PodRecord) -> str | None:
    hold = ledger.holds.get(pod.key)
    return pod.node or (hold.node if hold else None)


def _demand(reservation: GPUAllocation) -> Demand:
    return Demand((Ask(reservation.spec),), tolerations=reservation.spec.tolerations)


def _need(reservation: GPUAllocation, nodes: Collection[str] | None = None, on_behalf_of: PodKey | None = None) -> Need:
    return Need(key_of(reservation), _demand(reservation), {"": reservation.spec}, nodes, on_behalf_of)


def _must_fail_over(ledger: Ledger, reservation: GPUAllocation) -> bool:
    """A pod that was let in just before a cordon can still start, but only while the slice stays where it is."""
    why = trouble(ledger, reservation)
    if why is None or why.reason != "Cordoned":
        return why is not None
    known = (ledger.pods.get(PodKey(reservation.metadata.namespace, user.uid)) for user in users(ledger, reservation))
    return all(pod and (pod.started or pod.deleting) for pod in known)


def _failover(reservation: GPUAllocation) -> Need:
    """On other devices, since its pods still occupy these."""
    spec = reservation.spec
    elsewhere = spec.changed(exclude_uuids=(*spec.exclude_uuids, *(each.uuid for each in reservation.status.devices)))
    return Need(key_of(reservation), Demand((Ask(elsewhere),), tolerations=spec.tolerations), {"": spec})


def _growth(ledger: Ledger, reservation: GPUAllocation) -> Need | None:
    spec, status = reservation.spec, reservation.status
    node = ledger.view(status.node_name or "")
    held = {each.uuid for each in status.devices}
    kept = [device for device in node.devices if device.uuid in held and matching.device_matches(spec, device)]
    if len(kept) != spec.count or not grows(status.devices, [Ask(spec).slice_of(device) for device in kept]):
        return None
    in_place = Demand((Ask(spec.changed(uuids=tuple(sorted(held)))),))
    return Need(key_of(reservation), in_place, {"": spec}, [node.name])

"""Which allocation a container or a delivery belongs to. A restore from a backup can break that link. No I/O."""

from collections.abc import Collection, Iterable, Mapping

from gpuslice_agent.delivery.records import Delivery, joined
from gpuslice_crds.allocation import GPUAllocation
from gpuslice_crds.node import Unrecorded

Allocations = Mapping[str, GPUAllocation]
"""Those that are Bound on this node, by UID."""


def allocation_of(namespace: str, pod_uid: str, container: str, allocations: Allocations) -> GPUAllocation | None:
    for allocation in allocations.values():
        owned = (allocation.pod_uid, allocation.container) == (pod_uid, container)
        if allocation.metadata.namespace == namespace and (owned or _lets_in(allocation, pod_uid)):
            return allocation
    return None


def is_recorded(delivery: Delivery, allocations: Allocations) -> bool:
    """Whether the operator still counts it."""
    return all((found := allocations.get(e.allocation_uid)) and _shows(found, e) for e in delivery.split())


def relinked(deliveries: Iterable[Delivery], allocations: Allocations) -> list[Delivery]:
    """Those whose allocation is back under a new UID, with that UID."""

    def relink(each: Delivery) -> Delivery:
        if each.allocation_uid in allocations:
            return each
        found = allocation_of(each.namespace, each.pod_uid, each.container, allocations)
        if each.claim_uid:  # Whichever of its pods pays now.
            same = (e for e in allocations.values() if (e.claim_uid, e.container) == (each.claim_uid, each.container))
            found = next(same, None)
        if not (found and _shows(found, each)):
            return each
        return each.changed(allocation_uid=found.metadata.uid, first_uid=each.first_uid or each.allocation_uid)

    return [new for old in deliveries if (new := joined([relink(each) for each in old.split()])) != old]


def unrecorded(deliveries: Iterable[Delivery], allocations: Allocations, live: Collection[str]) -> list[Unrecorded]:
    """`live` are the UIDs of the pods that have not ended and are not being deleted."""
    found = {
        (each.pod_uid, each.container): Unrecorded(
            namespace=each.namespace,
            pod_uid=each.pod_uid,
            container=each.container,
            reservation=each.allocation if each.reserved else None,
            devices=each.devices,
        )
        for delivery in deliveries
        for each in delivery.split()
        if each.pod_uid in live and not is_recorded(each, allocations)
    }
    return [found[key] for key in sorted(found)]


def _shows(allocation: GPUAllocation, delivery: Delivery) -> bool:
    devices = allocation.status.devices
    if not delivery.reserved:
        return devices == delivery.devices
    # Not the amounts, since a reservation grows in place.
    same_devices = {each.uuid for each in devices} == {each.uuid for each in delivery.devices}
    return same_devices and _lets_in(allocation, delivery.pod_uid)


def _lets_in(reservation: GPUAllocation, pod_uid: str) -> bool:
    return any(user.uid == pod_uid for user in reservation.status.pods)

"""Identities. Each is also a unit of reconciliation."""

from dataclasses import dataclass

from gpuslice_crds.allocation import GPUAllocation


@dataclass(frozen=True, slots=True)
class PodKey:
    """By UID, since a name is reused; with the namespace, so that no label can claim another tenant's pod."""

    namespace: str
    uid: str


@dataclass(frozen=True, slots=True)
class AllocationKey:
    namespace: str
    name: str


@dataclass(frozen=True, slots=True)
class NodeKey:
    name: str


@dataclass(frozen=True, slots=True)
class QuotaKey:
    namespace: str
    name: str


Holder = PodKey | AllocationKey
"""Who is charged for a slice: a pod for its own allocations, a reservation for itself."""
Key = Holder | NodeKey | QuotaKey


def key_of(allocation: GPUAllocation) -> AllocationKey:
    return AllocationKey(allocation.metadata.namespace, allocation.metadata.name)


def holder_of(allocation: GPUAllocation) -> Holder:
    if allocation.pod_uid is None:
        return key_of(allocation)
    return PodKey(allocation.metadata.namespace, allocation.pod_uid)

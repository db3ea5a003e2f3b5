"""Identities. Each is also a unit of reconciliation."""

from dataclasses import dataclass

from gpuslice_crds import names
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
class ClaimKey:
    namespace: str
    name: str


@dataclass(frozen=True, slots=True)
class NodeKey:
    name: str


@dataclass(frozen=True, slots=True)
class QuotaKey:
    namespace: str
    name: str


@dataclass(frozen=True, slots=True)
class NamespaceKey:
    namespace: str


@dataclass(frozen=True, slots=True)
class GangKey:
    namespace: str
    name: str


@dataclass(frozen=True, slots=True)
class VacancyKey:
    """The pod that will replace the one with this UID."""

    namespace: str
    uid: str


Holder = PodKey | AllocationKey | VacancyKey
"""Who is charged for room: a pod for its own allocations, a reservation for itself, a vacancy for its earmark."""
Key = Holder | ClaimKey | NodeKey | QuotaKey | NamespaceKey


def key_of(allocation: GPUAllocation) -> AllocationKey:
    return AllocationKey(allocation.metadata.namespace, allocation.metadata.name)


def claim_of(allocation: GPUAllocation) -> ClaimKey | None:
    metadata = allocation.metadata
    return ClaimKey(metadata.namespace, metadata.annotations.get(names.CLAIM, "")) if allocation.claim_uid else None


def holder_of(allocation: GPUAllocation) -> Holder:
    if allocation.pod_uid is None:
        return key_of(allocation)
    return PodKey(allocation.metadata.namespace, allocation.pod_uid)

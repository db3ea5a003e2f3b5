"""The calls that a reconciler can ask for. Each is safe to repeat."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from gpuslice_crds import names
from gpuslice_crds.allocation import AllocationStatus, GPUAllocation
from gpuslice_crds.base import Json
from gpuslice_operator.ledger.claims import ClaimRecord, Placeholder
from gpuslice_operator.ledger.keys import Holder
from gpuslice_operator.ledger.ties import Lineage
from gpuslice_operator.ledger.versions import Ref
from gpuslice_operator.placement.fleet import Why


@dataclass(frozen=True)
class CreateAllocation:
    body: Json


@dataclass(frozen=True)
class SetStatus:
    """Applies only to the version of the allocation that it was decided on."""

    allocation: GPUAllocation
    status: AllocationStatus


@dataclass(frozen=True)
class SetFinalizer:
    allocation: GPUAllocation
    present: bool


@dataclass(frozen=True)
class DeleteAllocation:
    allocation: GPUAllocation


@dataclass(frozen=True)
class HandOn:
    """Makes another of a claim's pods the payer of its allocation."""

    allocation: GPUAllocation
    heir: Ref


@dataclass(frozen=True)
class ProtectClaim:
    claim: ClaimRecord
    is_protected: bool


@dataclass(frozen=True)
class SetPlaceholder:
    claim: ClaimRecord
    placeholder: Placeholder | None


@dataclass(frozen=True)
class ReadPod:
    """Asks the API server about a pod that the ledger does not know."""

    pod: Ref


@dataclass(frozen=True)
class AnnotatePod:
    pod: Ref
    key: str
    value: str | None


@dataclass(frozen=True)
class LiftGate:
    """Lets a pod go to its scheduler; tied to a node, if one is given."""

    pod: Ref
    node: str | None


class Victim(NamedTuple):
    pod: Ref
    why: Why
    told: str
    """To the one that it makes room for."""
    goes_with_gang: bool = False
    leads_gang: bool = False
    """Whether it is the member to be marked, whose reconciler then evicts them all."""


@dataclass(frozen=True)
class Evict:
    """All of the pods or, if a dry run says that one may not be evicted, none."""

    pods: tuple[Ref, ...]
    why: Why
    preemptor: Ref | None = None
    holder: Holder | None = None
    """The preemptor's key."""
    victims: tuple[Victim, ...] = ()
    """With a preemptor: the same pods, each with its own reason."""


@dataclass(frozen=True)
class ReadReplicas:
    workload: Lineage


@dataclass(frozen=True)
class WarnAboutNamespace:
    namespace: Ref
    problem: str


@dataclass(frozen=True)
class WarnAboutQuota:
    quota: Ref
    problem: str


@dataclass(frozen=True)
class ShowQuotaUse:
    """Applies only to that version, so that it loses to a write of Kubernetes' own. None removes a key."""

    quota: Ref
    version: str
    used: Mapping[str, str | None]


@dataclass(frozen=True)
class Advertise:
    node: str
    resources: Mapping[str, int]


@dataclass(frozen=True)
class SetNodeStatus:
    """The operator's fields of a GPUNode's status."""

    node: str
    status: Json


Step = (
    CreateAllocation
    | SetStatus
    | SetFinalizer
    | DeleteAllocation
    | HandOn
    | ProtectClaim
    | SetPlaceholder
    | ReadPod
    | AnnotatePod
    | LiftGate
    | Evict
    | ReadReplicas
    | WarnAboutNamespace
    | WarnAboutQuota
    | ShowQuotaUse
    | Advertise
    | SetNodeStatus
)


def set_status(allocation: GPUAllocation, status: AllocationStatus) -> SetStatus | None:
    return SetStatus(allocation, status) if status != allocation.status else None


def set_finalizer(allocation: GPUAllocation, present: bool) -> SetFinalizer | None:
    # An object that is being deleted takes no new finalizer.
    if present == (names.FINALIZER in allocation.metadata.finalizers) or (present and allocation.deleting):
        return None
    return SetFinalizer(allocation, present)

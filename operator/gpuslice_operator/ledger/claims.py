"""What the operator keeps of a ResourceClaim, and what its claims add to a pod's record."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from gpuslice_crds import claims, names
from gpuslice_crds.allocation import GPUAllocation
from gpuslice_crds.base import Json
from gpuslice_crds.reasons import Reason
from gpuslice_operator.dialects import claim_uses, dra
from gpuslice_operator.dialects.claim_uses import Use
from gpuslice_operator.dialects.dra import DeviceClass, Specs
from gpuslice_operator.dialects.request import BadRequest, Options
from gpuslice_operator.ledger.keys import ClaimKey
from gpuslice_operator.placement import claim_wording
from gpuslice_operator.placement.demand import Ask
from gpuslice_operator.placement.fleet import Why

FINALIZER = "resource.kubernetes.io/delete-protection"
"""Kubernetes' own. Its controller lifts it, and clears the claim's allocation, when the last pod has gone."""
_GENERATED_FOR = "resource.kubernetes.io/pod-claim-name"


class Placeholder(NamedTuple):
    """Our entry in a claim's `status.allocation`. It names no real device, since it can never be edited."""

    node: str | None = None


@dataclass(frozen=True, slots=True)
class ClaimRecord:
    key: ClaimKey
    uid: str
    resource_version: str
    spec: Json
    had_capacity: bool
    is_generated: bool
    deleting: bool
    finalizers: tuple[str, ...]
    is_allocated: bool
    placeholder: Placeholder | None
    reserved_for: frozenset[str]
    # These follow from the above and the DeviceClasses.
    is_ours: bool = False
    specs: Specs | None = None
    problem: str | None = None


class PodClaim(NamedTuple):
    """One of a pod's claims that is ours."""

    key: ClaimKey
    uid: str
    asks: tuple[Ask, ...]
    is_together: bool
    is_generated: bool


def claim_record(body: Json) -> ClaimRecord:
    metadata, status = body["metadata"], body.get("status") or {}
    annotations, allocation = metadata.get("annotations") or {}, status.get("allocation")
    return ClaimRecord(
        key=ClaimKey(metadata["namespace"], metadata["name"]),
        uid=metadata["uid"],
        resource_version=metadata["resourceVersion"],
        spec=body.get("spec") or {},
        had_capacity=names.HAD_CAPACITY in annotations,
        is_generated=_GENERATED_FOR in annotations,
        deleting="deletionTimestamp" in metadata,
        finalizers=tuple(metadata.get("finalizers") or ()),
        is_allocated=allocation is not None,
        placeholder=placeholder_in(allocation or {}),
        reserved_for=frozenset(each["uid"] for each in status.get("reservedFor") or ()),
    )


def with_classes(
    claim: ClaimRecord, classes: Mapping[str, DeviceClass], options: Options, recorded: Sequence[GPUAllocation] = ()
) -> ClaimRecord:
    """One that is allocated stays whose it is, and keeps its `recorded` slices, whatever becomes of its class."""
    if not (claim.placeholder if claim.is_allocated else dra.is_ours(claim.spec, classes)):
        return replace(claim, is_ours=False, specs=None, problem=None)
    try:
        specs = dra.read(claim.spec, "spec.", classes, options, claim.had_capacity)
    except BadRequest as error:
        frozen = {each.metadata.labels.get(names.REQUEST, ""): each.spec for each in recorded}
        is_whole = len(frozen) == len(claim.spec["devices"]["requests"])
        return replace(claim, is_ours=True, specs=frozen if is_whole else None, problem=str(error))
    return replace(claim, is_ours=True, specs=specs, problem=None)


def placeholder_in(allocation: Json) -> Placeholder | None:
    if not any(each.get("driver") == names.DRIVER for each in (allocation.get("devices") or {}).get("results") or ()):
        return None
    terms = (allocation.get("nodeSelector") or {}).get("nodeSelectorTerms") or [{}]
    return Placeholder(next((node for each in terms[0].get("matchFields") or () for node in each["values"]), None))


def allocation_for(claim: ClaimRecord, placeholder: Placeholder) -> Json:
    """With no node, any scheduler passes it everywhere, and so leaves the choice to our extender."""
    results = [
        {"request": name, "driver": names.DRIVER, "pool": names.POOL, "device": names.DEVICE}
        for each in claim.spec["devices"]["requests"]
        for name in [each["name"] if "exactly" in each else f"{each['name']}/{each['firstAvailable'][0]['name']}"]
    ]
    pin = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [placeholder.node]}]}
    return {"devices": {"results": results}} | (
        {"nodeSelector": {"nodeSelectorTerms": [pin]}} if placeholder.node else {}
    )


def of_pod(uses: Mapping[Use, ClaimRecord | None], names_allocation: bool) -> tuple[tuple[PodClaim, ...], Why | None]:
    """Its claims that are ours, and what keeps it from being placed. All must be known, as they are placed as one."""
    ours = {use: claim for use, claim in uses.items() if claim and claim.is_ours}
    found = {claim.key: _pod_claim(use, claim) for use, claim in ours.items()}
    return tuple(found.values()), _problem(uses, ours, names_allocation)


def as_recorded(allocation: GPUAllocation) -> PodClaim:
    """Of a claim that is gone."""
    metadata = allocation.metadata
    key = ClaimKey(metadata.namespace, metadata.annotations.get(names.CLAIM, ""))
    return PodClaim(key, allocation.claim_uid or "", (), names.TOGETHER in metadata.annotations, is_generated=False)


def _pod_claim(use: Use, claim: ClaimRecord) -> PodClaim:
    specs = claim.specs or {}
    asks = tuple(Ask(spec, claims.part(claim.key.name, request), claims.STAGE) for request, spec in specs.items())
    return PodClaim(claim.key, claim.uid, asks, claim_uses.is_together(use, specs), claim.is_generated)


def _problem(
    uses: Mapping[Use, ClaimRecord | None], ours: Mapping[Use, ClaimRecord], names_allocation: bool
) -> Why | None:
    if bad := next((each for each in ours.values() if each.specs is None), None):
        return Why(Reason.BAD_REQUEST, f"ResourceClaim {bad.key.name}: {bad.problem}")
    try:
        claim_uses.check({use: claim.specs or {} for use, claim in ours.items()}, names_allocation)
    except BadRequest as error:
        return Why(Reason.BAD_REQUEST, str(error))
    missing = next((use for use, claim in uses.items() if claim is None), None)
    return claim_wording.missing(missing.claim, missing.local_name) if missing else None

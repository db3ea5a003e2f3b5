"""A ResourceClaim's placeholder, which lets schedulers and kubelet go on; and what its pods need beside slices."""

from gpuslice_crds import names
from gpuslice_crds.base import timestamp
from gpuslice_operator.ledger.claims import FINALIZER, ClaimRecord, Placeholder
from gpuslice_operator.ledger.keys import ClaimKey, PodKey
from gpuslice_operator.ledger.ledger import Ledger
from gpuslice_operator.ledger.records import PodRecord
from gpuslice_operator.ledger.versions import Ref
from gpuslice_operator.placement import claim_wording
from gpuslice_operator.reconcilers.reservations import RESCUE_SECONDS
from gpuslice_operator.reconcilers.steps import AnnotatePod, Evict, HandOn, ProtectClaim, SetPlaceholder, Step
from gpuslice_operator.scheduling import claims

_READY = "claims-ready"


def next_step(ledger: Ledger, key: ClaimKey) -> Step | None:
    claim = ledger.claims.get(key)
    if claim is None or not claim.is_ours:
        return None
    users = claims.users(ledger, key, claim.uid)
    wanted, is_protected = _wanted(ledger, claim, users), FINALIZER in claim.finalizers
    if not claim.is_allocated:
        if wanted and not claim.deleting:
            is_ready = is_protected or claim.is_generated or claim.uid in ledger.unprotectable
            return SetPlaceholder(claim, wanted) if is_ready else ProtectClaim(claim, True)
        return ProtectClaim(claim, False) if is_protected and claim.uid not in ledger.unprotectable else None
    # Kubernetes clears only that of a protected claim, and deletes a generated one with its pod.
    is_going = claim.deleting or (claim.is_generated and not any(pod.is_live for pod in users))
    is_idle = not claim.reserved_for and not is_going and not any(pod.node for pod in users)
    return SetPlaceholder(claim, None) if is_idle and wanted != claim.placeholder else None


def _wanted(ledger: Ledger, claim: ClaimRecord, users: list[PodRecord]) -> Placeholder | None:
    """It names a node whenever one is certain, and another scheduler is given none before that."""
    live = [pod for pod in users if pod.is_live]
    recorded = [each.status.node_name for each in ledger.of_claim[claim.key.namespace, claim.uid] if each.bound]
    if placed := [pod.node for pod in live if pod.node and ledger.is_ours(pod.node)]:
        return Placeholder(recorded[0] if recorded else placed[0])
    if any(pod.scheduler == names.SCHEDULER and pod.node is None for pod in live):
        return Placeholder()
    return next((Placeholder(ledger.holds[pod.key].node) for pod in live if pod.key in ledger.holds), None)


def handing_on(ledger: Ledger, key: PodKey) -> HandOn | None:
    """As soon as a payer is going, so that nobody counts on room that its guests will keep."""
    pod, has_gone = ledger.pods.get(key), ledger.is_over(key)
    for allocation in ledger.held_by[key] if has_gone or (pod and pod.deleting) else ():
        if heir := claims.heir(ledger, allocation, has_gone):
            return HandOn(allocation, Ref(key.namespace, heir.name, heir.key.uid))
    return None


def for_served_pod(ledger: Ledger, pod: PodRecord, now: float) -> Step | None:
    ref = Ref(pod.key.namespace, pod.name, pod.key.uid)
    for claim in pod.claims if pod.is_live else ():
        # A claim that pods name would otherwise stay on the dead device for as long as any of them runs.
        failure = None if claim.is_generated else claims.failure_of(claims.allocations(ledger, claim))
        if (
            failure
            and failure[1] <= timestamp(now - RESCUE_SECONDS)
            and pod.controlled
            and pod.key not in ledger.protected
        ):
            return Evict((ref,), claim_wording.failed(claim.key.name, failure[0]))
    # Kubelet tries a failed preparation again only after a minute or a change. It meets a pinned pod too early.
    known = (ledger.claims.get(each.key) for each in pod.claims)
    if not (pod.is_unprepared and all(each and pod.key.uid in each.reserved_for for each in known)):
        return None
    if nudges := ledger.nudges.get(pod.key):
        return AnnotatePod(ref, names.WOKEN, f"{_READY}-{nudges}") if pod.woken != f"{_READY}-{nudges}" else None
    is_early = pod.scheduler != names.SCHEDULER and not (pod.woken or "").startswith(_READY)
    return AnnotatePod(ref, names.WOKEN, _READY) if is_early else None

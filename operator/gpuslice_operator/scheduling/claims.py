"""The rules of ResourceClaims: which pod pays for one, which may join it, and which takes it over."""

from collections.abc import Collection, Iterator

from gpuslice_crds.allocation import GPUAllocation
from gpuslice_crds.base import READY, find_condition
from gpuslice_operator.ledger import unrecorded
from gpuslice_operator.ledger.claims import PodClaim
from gpuslice_operator.ledger.keys import ClaimKey, Holder, PodKey, claim_of
from gpuslice_operator.ledger.promises import Earmark, Hold
from gpuslice_operator.ledger.records import PodRecord
from gpuslice_operator.ledger.snapshot import Snapshot
from gpuslice_operator.placement import claim_wording, wording
from gpuslice_operator.placement.demand import Ask
from gpuslice_operator.placement.fleet import Why


def users(ledger: Snapshot, key: ClaimKey, uid: str) -> list[PodRecord]:
    """Those that have not ended, the oldest first."""
    found = (pod for pod in ledger.pods_claiming[key] if not pod.ended and any(e.uid == uid for e in pod.claims))
    return sorted(found, key=lambda pod: (pod.created, pod.name))


def allocations(ledger: Snapshot, claim: PodClaim) -> list[GPUAllocation]:
    return ledger.of_claim[claim.key.namespace, claim.uid]


def payer(ledger: Snapshot, claim: PodClaim) -> PodKey | None:
    """None while any of its pods may ask for its room."""
    if recorded := allocations(ledger, claim):
        return PodKey(claim.key.namespace, min(each.pod_uid or "" for each in recorded))
    live = [pod for pod in users(ledger, claim.key, claim.uid) if pod.is_live and not pod.claim_problem]
    if len(live) < 2:
        return None
    parts = {ask.container for ask in claim.asks}
    highest = max(pod.priority for pod in live)  # Room that is only kept must not stop another from evicting.
    precedence = (
        (pod for pod in live if any(each.container in parts for each in unrecorded.of_pod(ledger, pod))),
        (pod for pod in live if _covers(ledger.holds.get(pod.key), parts)),
        (pod for pod in live if pod.node and ledger.is_ours(pod.node)),
        (pod for pod in live if pod.priority == highest and _covers(ledger.earmarks.get(pod.key), parts)),
    )
    return next((pod.key for some in precedence for pod in some), None)


def _covers(promise: Hold | Earmark | None, parts: set[str]) -> bool:
    return promise is not None and any(grant.container in parts for grant in promise.grants)


def own_asks(ledger: Snapshot, pod: PodRecord) -> Iterator[Ask]:
    """Those that have no allocation yet, of the claims that it pays for or would."""
    for claim in pod.claims:
        if payer(ledger, claim) in (None, pod.key):
            recorded = {each.container for each in allocations(ledger, claim)}
            yield from (ask for ask in claim.asks if ask.container not in recorded)


def as_guest(ledger: Snapshot, pod: PodRecord) -> list[PodClaim]:
    return [claim for claim in pod.claims if payer(ledger, claim) not in (None, pod.key)]


def has_joined(ledger: Snapshot, pod: PodRecord, claim: PodClaim) -> bool:
    recorded = allocations(ledger, claim)
    return bool(recorded) and all(each.bound and each.status.node_name == pod.node for each in recorded)


def node_to_join(ledger: Snapshot, pod: PodRecord, claim: PodClaim) -> str | Why:
    """For a guest. It waits for the slice to be on record, unless its gang could not start without it."""
    name, recorded = claim.key.name, allocations(ledger, claim)
    host = ledger.pods.get(payer(ledger, claim) or pod.key)
    if host is None or not host.is_live or host.key in ledger.earmarks_against or any(e.deleting for e in recorded):
        return claim_wording.being_released(name)  # Or a replacement would keep the room that was made for another.
    theirs = next((each for each in host.claims if each.uid == claim.uid), claim)
    if claim.is_together != theirs.is_together:
        return claim_wording.delivered_otherwise(name, theirs.is_together)
    if pod.member and host.member and pod.member.gang == host.member.gang and ledger.short_gang_of(pod.key):
        promise = ledger.holds.get(host.key) or ledger.earmarks.get(host.key)
        if node := promise.node if promise else host.node:
            return node
    if len(recorded) < len(claim.asks) or not recorded or not all(each.bound for each in recorded):
        return claim_wording.being_placed(name, host.name)
    if trouble := failure_of(recorded):
        return claim_wording.not_ready(name, trouble[0])
    node = recorded[0].status.node_name or ""
    if pod.node:
        return node
    view, held = ledger.view(node), {each.uuid for allocation in recorded for each in allocation.status.devices}
    if view.closed:
        return claim_wording.not_ready(name, f"node {node} {wording.about_node(view.closed)}")
    closed = next((each for each in view.devices if each.uuid in held and each.closed), None)
    return claim_wording.not_ready(name, wording.device_closed(node, closed).message) if closed else node


def failure_of(recorded: list[GPUAllocation]) -> tuple[str, str] | None:
    """What is wrong with one of the devices, and since when."""
    conditions = (find_condition(each.status.conditions, READY) for each in recorded if each.bound)
    return next(((each.message, each.last_transition_time) for each in conditions if each and not each.holds), None)


def sharers(ledger: Snapshot, holder: Holder) -> list[PodRecord]:
    """The other pods that run on what it pays for, and are not leaving. That is free only when they go too."""
    pod = ledger.pod_of(holder)
    return [
        other
        for claim in (pod.claims if pod else ())
        if not claim.is_generated and payer(ledger, claim) == holder
        for other in users(ledger, claim.key, claim.uid)
        if pod and other.key != holder and other.is_live and other.node and other.node == pod.node
    ]


def heir(ledger: Snapshot, allocation: GPUAllocation, is_urgent: bool) -> PodRecord | None:
    """Who takes it over from a payer that is going. One that is going itself does only when the payer has gone."""
    others = [pod for pod in _others_on(ledger, allocation) if pod.node == allocation.status.node_name]
    live = [pod for pod in others if pod.is_live]
    # One that already runs needs nothing more, and so cannot be sent back to wait.
    return min(live or others * is_urgent, key=lambda pod: not pod.delivered, default=None)


def is_awaited(ledger: Snapshot, allocation: GPUAllocation) -> bool:
    """Whether a guest is on its way to it."""
    holds = (ledger.holds.get(pod.key) for pod in _others_on(ledger, allocation) if pod.node is None)
    return any(each and each.node == allocation.status.node_name for each in holds)


def _others_on(ledger: Snapshot, allocation: GPUAllocation) -> list[PodRecord]:
    if not ((key := claim_of(allocation)) and allocation.claim_uid and allocation.bound):
        return []
    return [pod for pod in users(ledger, key, allocation.claim_uid) if pod.key.uid != allocation.pod_uid]


def would_stay_in_use(ledger: Snapshot, victims: Collection[PodKey]) -> bool:
    """Whether one of them pays for a claim that other pods would keep."""
    return any(pod.key not in victims for key in victims for pod in sharers(ledger, key))


def on_failed_devices(ledger: Snapshot) -> Iterator[PodKey]:
    for key in filter(None, map(claim_of, ledger.failing_claims[True])):
        yield from (pod.key for pod in ledger.pods_claiming[key] if pod.node and pod.controlled)

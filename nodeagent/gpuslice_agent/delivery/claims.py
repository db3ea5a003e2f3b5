"""How the requests of ResourceClaims become tickets and deliveries. No I/O.

Kubelet prepares a claim once and remembers the answer, for later pods and across its restarts. So a claim's ticket
follows from its UID, and is honoured for as long as its allocation is here, whether kubelet has asked or not.
"""

import hashlib
from collections.abc import Iterable, Mapping

from gpuslice_agent.delivery.matching import Allocations, is_recorded
from gpuslice_agent.delivery.records import Delivery
from gpuslice_agent.kubelet.tickets import Ticket
from gpuslice_crds import names
from gpuslice_crds.allocation import GPUAllocation


def ticket_id(allocation: GPUAllocation) -> str:
    """Requests that go to the same containers have one."""
    request = "" if names.TOGETHER in allocation.metadata.annotations else allocation.container
    return hashlib.sha256(f"{allocation.claim_uid} {request}".encode()).hexdigest()[:32]


def tickets(allocations: Allocations) -> list[Ticket]:
    of_claims = sorted((each for each in allocations.values() if each.claim_uid), key=_place_in_claim)
    return [Ticket(ticket_id(each), each.pod_uid or "", each.container, "", frozenset()) for each in of_claims]


def _place_in_claim(allocation: GPUAllocation) -> tuple[int, str]:
    """The devices of joined requests come in the claim's order."""
    group = allocation.bound_with
    return group.index(allocation.container) if allocation.container in group else 0, allocation.container


def are_complete(of_pod: Iterable[GPUAllocation], allocations: Allocations) -> bool:
    """Whether all the requests that were placed with these are Bound. Only then is their placement final."""
    wanted = {(each.metadata.namespace, part) for each in of_pod for part in each.bound_with}
    return not wanted or wanted <= {(each.metadata.namespace, each.container) for each in allocations.values()}


def handed_on(deliveries: Iterable[Delivery], allocations: Allocations) -> list[Delivery]:
    """Those whose allocation has a new payer, with that pod."""
    return [
        each.changed(pod_uid=found.pod_uid, pod=found.metadata.annotations.get(names.POD_NAME, ""))
        for each in deliveries
        if each.claim_uid and (found := allocations.get(each.allocation_uid)) and found.pod_uid != each.pod_uid
    ]


def prepared(
    namespace: str, claim_uid: str, deliveries: Mapping[str, Delivery], allocations: Allocations
) -> dict[str, str] | None:
    """The tickets by request, if each stands for what its allocation says now, and not for an earlier placement."""
    own = [each for each in allocations.values() if (each.metadata.namespace, each.claim_uid) == (namespace, claim_uid)]
    delivered = [each for each in deliveries.values() if each.claim_uid == claim_uid]
    uids = {part.allocation_uid for each in delivered for part in each.split()}
    if (
        not own
        or uids != {each.metadata.uid for each in own}
        or not all(is_recorded(e, allocations) for e in delivered)
    ):
        return None
    return {each.metadata.labels[names.REQUEST]: ticket_id(each) for each in own}

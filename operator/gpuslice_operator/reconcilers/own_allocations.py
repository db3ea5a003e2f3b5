"""The allocation that the operator makes for a pod's container, or for a request of its claim."""

from collections.abc import Iterable

from gpuslice_crds import claims, names
from gpuslice_crds.base import Json
from gpuslice_kube import kinds
from gpuslice_operator.ledger.records import PodRecord
from gpuslice_operator.placement.demand import Ask


def body_of(pod: PodRecord, ask: Ask, all_asks: Iterable[Ask]) -> Json:
    labels = {names.POD_UID: pod.key.uid}
    annotations = {names.POD_NAME: pod.name, names.ROLE: ask.stage.role, names.ORDER: str(ask.stage.order)}
    if parts := [each.container for each in all_asks if claims.is_part(each.container)]:
        annotations[names.BOUND_WITH] = ",".join(parts)
    owner, user = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.key.uid}, ask.container
    if claim := next((each for each in pod.claims if ask in each.asks), None):
        # The claim owns it, as it may outlive this pod. Its name is then the same whichever pod pays.
        version, user = f"{kinds.CLAIMS.group}/{kinds.CLAIMS.version}", ask.container.rpartition("/")[2]
        owner = {"apiVersion": version, "kind": "ResourceClaim", "name": claim.key.name, "uid": claim.uid}
        labels |= {names.CLAIM_UID: claim.uid, names.REQUEST: user}
        annotations |= {names.CLAIM: claim.key.name} | ({names.TOGETHER: "true"} if claim.is_together else {})
    return {
        "apiVersion": names.API_VERSION,
        "kind": "GPUAllocation",
        "metadata": {
            "name": f"{owner['name'][:170].rstrip('.-')}-{user}-{owner['uid'][:8]}",
            "namespace": pod.key.namespace,
            "labels": labels | {names.CONTAINER: user},
            "annotations": annotations,
            "ownerReferences": [owner | {"blockOwnerDeletion": False}],
            "finalizers": [names.FINALIZER],
        },
        "spec": {field: value for field, value in ask.spec.to_json().items() if value not in ([], {})},
    }

"""Slices that containers have and the allocations have lost, as after a restore. The node's agent knows them."""

from gpuslice_crds import charging
from gpuslice_crds.charging import Loads
from gpuslice_crds.node import Unrecorded
from gpuslice_operator.ledger.keys import PodKey
from gpuslice_operator.ledger.records import PodRecord
from gpuslice_operator.ledger.rows import Rows
from gpuslice_operator.placement import wording
from gpuslice_operator.placement.fleet import Why

AWAITED = wording.AWAITED


def of_pod(store: Rows, pod: PodRecord) -> list[Unrecorded]:
    """Only from the pod's own node, so that no agent can speak for another's."""
    gpu_node = store.gpu_nodes.get(pod.node or "")
    if gpu_node is None or not gpu_node.status.unrecorded or not pod.wants_devices or store.used_by[pod.key]:
        return []
    return [each for each in gpu_node.status.unrecorded if PodKey(each.namespace, each.pod_uid) == pod.key]


def has_slices(store: Rows, pod: PodRecord) -> bool:
    """If so, it must not be placed anew."""
    return pod.delivered or bool(of_pod(store, pod))


def loads_on(store: Rows, node: str) -> Loads:
    """They stay charged until they are on record. Not knowing what runs together, it errs on the high side."""
    gpu_node = store.gpu_nodes.get(node)
    if gpu_node is None or not gpu_node.status.unrecorded:
        return {}
    slices = {
        (each.namespace, each.reservation or (each.pod_uid, each.container), each.devices)
        for pod in store.device_pods_on[node]
        for each in of_pod(store, pod)
    }
    return charging.total({held.uuid: charging.load_of(held) for held in devices} for *_, devices in slices)


def unknown_on(store: Rows, node: str) -> Why | None:
    """Nobody can tell what is free on a node where a pod runs with a slice that is neither on record nor reported."""
    for pod in store.device_pods_on[node]:
        if pod.delivered and not pod.deleting and not _is_on_record(store, pod) and not of_pod(store, pod):
            return wording.runs_unrecorded_pod(pod.key.namespace, pod.name)
    return None


def _is_on_record(store: Rows, pod: PodRecord) -> bool:
    of_claims = (each for claim in pod.claims for each in store.of_claim[pod.key.namespace, claim.uid])
    return bool(store.used_by[pod.key]) or any(each.bound for each in (*store.held_by[pod.key], *of_claims))

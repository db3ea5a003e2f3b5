"""Gives each reason for a wait its code and its sentence. What a device or node lacks is told by `explain`."""

from gpuslice_crds.reasons import Reason
from gpuslice_operator.ledger.promises import Earmark
from gpuslice_operator.placement.fleet import DeviceView, Why
from gpuslice_operator.placement.room import plural

NOT_PENDING = Why(Reason.NOT_PENDING, "the pod no longer waits for a node")
BEING_SERVED = Why(Reason.WAITING, "the pod is being given its slice")
REFUSED = Why(Reason.REFUSED, "the node's agent refused its slice, which is being placed anew")


def with_earmark(lack: Why, earmark: Earmark | None) -> Why:
    if earmark is None:
        return lack
    kept = f"{lack.message}; room is kept for it on node {earmark.node}"
    if earmark.victims is None:
        return Why(lack.reason, f"{kept} as later pods end")
    going = f"{plural(len(earmark.victims), 'pod')} of lower priority must go"
    return Why(Reason.PREEMPTING, f"{kept}, where {going if earmark.victims else 'pods are exiting'}")


def kubelet_behind(node: str, seconds: float) -> Why:
    return Why(Reason.KUBELET_BEHIND, f"kubelet on {node} has not taken up a pod that was bound {seconds:.0f} s ago")


# Of a pod that names a declared allocation


def allocation_missing(name: str | None, namespace: str) -> Why:
    lack = f"there is no declared GPUAllocation {name} in namespace {namespace}"
    return Why(Reason.ALLOCATION_MISSING, f"{lack}; the pod starts once there is")


def allocation_deleted(name: str) -> Why:
    return Why(Reason.ALLOCATION_DELETED, f"GPUAllocation {name} is being deleted, and takes no new pods")


def allocation_pending(name: str, its_message: str | None) -> Why:
    cause = "" if its_message is None else f": it {its_message}"
    return Why(Reason.ALLOCATION_PENDING, f"GPUAllocation {name} is Pending{cause}")


def allocation_not_ready(name: str, trouble: Why) -> Why:
    return Why(Reason.ALLOCATION_NOT_READY, f"GPUAllocation {name} is not Ready: {trouble.message}")


def allocation_in_use(name: str, pod: str) -> Why:
    return Why(Reason.ALLOCATION_IN_USE, f"GPUAllocation {name} is Exclusive and in use by pod {pod}")


def allocation_on_closed_node(name: str, node: str, closed: Why) -> Why:
    return Why(Reason.NODE_UNAVAILABLE, f"GPUAllocation {name} is on node {node}, which {closed.message}")


def allocation_elsewhere(name: str, node: str) -> Why:
    return Why(Reason.ALLOCATION_ELSEWHERE, f"GPUAllocation {name} is in use on node {node}, where this pod cannot run")


def allocation_cannot_move(name: str, lack: Why) -> Why:
    return Why(lack.reason, f"GPUAllocation {name} cannot move to the pod: it {lack.message}")


# Of the place where a reservation is


def node_withdrawn(node: str, withdrawn: Why) -> Why:
    return Why(withdrawn.reason, f"node {node} {withdrawn.message}")


def node_cordoned(node: str) -> Why:
    return Why(Reason.CORDONED, f"node {node} is cordoned")


def device_gone(node: str, uuid: str) -> Why:
    return Why(Reason.DEVICE_UNAVAILABLE, f"node {node} no longer has {uuid}")


def device_closed(node: str, device: DeviceView) -> Why:
    return Why(Reason.DEVICE_UNAVAILABLE, f"{device.label} of node {node} {device.closed}")

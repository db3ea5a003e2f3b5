"""The codes and sentences for a pod that waits for the sake of a ResourceClaim."""

from gpuslice_crds.reasons import Reason
from gpuslice_operator.placement.fleet import Why


def missing(name: str, local_name: str) -> Why:
    lack = (
        f"there is no ResourceClaim {name}" if name else f"its claim {local_name} has not been made from its template"
    )
    return Why(Reason.CLAIM_MISSING, f"{lack}; the pod starts once there is one")


def being_placed(name: str, payer: str) -> Why:
    return Why(Reason.CLAIM_PENDING, f"ResourceClaim {name} is being placed with pod {payer}, which it will then join")


def being_released(name: str) -> Why:
    return Why(Reason.CLAIM_PENDING, f"ResourceClaim {name} is placed anew once its earlier pods have gone")


def not_ready(name: str, trouble: str) -> Why:
    return Why(Reason.CLAIM_NOT_READY, f"ResourceClaim {name} takes no new pods: {trouble}")


def elsewhere(name: str, node: str) -> Why:
    return Why(Reason.CLAIM_ELSEWHERE, f"ResourceClaim {name} is in use on node {node}, where this pod cannot run")


def delivered_otherwise(name: str, is_together: bool) -> Why:
    how = "all its requests together" if is_together else "one request each"
    return Why(Reason.BAD_REQUEST, f"the containers on ResourceClaim {name} get {how}; name them in the same way")


def failed(name: str, trouble: str) -> Why:
    return Why(Reason.DEVICE_FAILED, f"{trouble}; ResourceClaim {name} is placed anew once its pods have gone")


NO_NODE = Why(
    Reason.NO_MATCHING_NODE,
    "no GPU node has its labels, tolerations and CPUs; or its scheduler has just turned down those that have",
)

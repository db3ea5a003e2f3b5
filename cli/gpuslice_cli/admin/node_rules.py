"""The scheduler's plainest rules, so that `why` does not offer a node that the pod could never use. No I/O."""

from collections.abc import Mapping

from gpuslice_crds.allocation import Toleration
from gpuslice_crds.base import Json
from gpuslice_operator.placement import matching
from gpuslice_operator.placement.demand import Demand
from gpuslice_operator.placement.fleet import NodeView


def exclusion(spec: Json, node: NodeView) -> str | None:
    """Why a pod with this spec cannot be on the node, as the end of a sentence."""
    for key, value in (spec.get("nodeSelector") or {}).items():
        if node.labels.get(key) != value:
            return f"lacks the label {key}={value} of the pod's nodeSelector"
    affinity = (spec.get("affinity") or {}).get("nodeAffinity") or {}
    terms = (affinity.get("requiredDuringSchedulingIgnoredDuringExecution") or {}).get("nodeSelectorTerms")
    if terms and not any(_matches(term, node) for term in terms):
        return "does not match the pod's node affinity"
    tolerations = tuple(map(Toleration.model_validate, spec.get("tolerations") or ()))
    for taint in matching.untolerated_taints(Demand((), tolerations=tolerations), node):
        return f"has the taint {taint.key}:{taint.effect}, which the pod does not tolerate"
    return None


def _matches(term: Json, node: NodeView) -> bool:
    return all(_holds(each, node.labels) for each in term.get("matchExpressions") or ()) and all(
        _holds(each, {"metadata.name": node.name}) for each in term.get("matchFields") or ()
    )


def _holds(expression: Json, labels: Mapping[str, str]) -> bool:
    value, values = labels.get(expression["key"]), expression.get("values") or []
    match expression["operator"]:
        case "In":
            return value in values
        case "NotIn":
            return value not in values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
        case operator:
            try:
                return (int(value or "") - int(values[0])) * (1 if operator == "Gt" else -1) > 0
            except ValueError:
                return False

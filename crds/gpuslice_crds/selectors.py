"""Kubernetes' selectors of labels and fields."""

from collections.abc import Mapping

from gpuslice_crds.base import Json


def selects(selector: Json | None, labels: Mapping[str, str]) -> bool:
    """A missing selector selects nothing, and an empty one everything."""
    if selector is None:
        return False
    expressions = selector.get("matchExpressions") or ()
    return labels.items() >= (selector.get("matchLabels") or {}).items() and all(holds(e, labels) for e in expressions)


def holds(expression: Json, labels: Mapping[str, str]) -> bool:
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

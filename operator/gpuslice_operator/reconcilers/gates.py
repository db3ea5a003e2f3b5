"""How a pod is handed on to a foreign scheduler."""

from gpuslice_crds import names
from gpuslice_crds.base import Json
from gpuslice_operator.placement.node_rules import REQUIRED


def lifting_patch(pod: Json, node: str | None) -> Json:
    """One write, since a pod's affinity can only be narrowed while it has a gate."""
    spec = pod["spec"]
    others = [gate for gate in spec.get("schedulingGates") or [] if gate["name"] != names.GATE]
    changes: Json = {"schedulingGates": others or None}
    if node:
        required = ((spec.get("affinity") or {}).get("nodeAffinity") or {}).get(REQUIRED) or {}
        pin = {"key": "metadata.name", "operator": "In", "values": [node]}
        terms = required.get("nodeSelectorTerms") or [{}]
        narrowed = [term | {"matchFields": [*term.get("matchFields", []), pin]} for term in terms]
        changes["affinity"] = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": narrowed}}}
    notes = {names.SENT_TO: node, names.WAITING: None}
    return {"metadata": {"resourceVersion": pod["metadata"]["resourceVersion"], "annotations": notes}, "spec": changes}

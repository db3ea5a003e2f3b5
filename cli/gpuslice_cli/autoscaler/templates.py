"""A node type in the words of each autoscaler."""

from collections import Counter
from collections.abc import Sequence

from gpuslice_cli.autoscaler.node_types import NodeType
from gpuslice_crds import names
from gpuslice_crds.base import Json, Model

INSTANCE_TYPE = "node.kubernetes.io/instance-type"
_NODE_TYPE = f"{names.GROUP}/node-type"
_TAG = "k8s.io/cluster-autoscaler/node-template"


class Karpenter(Model):
    node_pool_labels: dict[str, str]
    overlay: Json


class Template(Model):
    name: str
    cards: str
    instance_type: str | None
    nodes: tuple[str, ...]
    resources: dict[str, int]
    aws: dict[str, str] | None
    azure: dict[str, str] | None
    gce: dict[str, str] | None
    karpenter: Karpenter | None


class Templates(Model):
    node_types: tuple[Template, ...]


def templates(types: Sequence[NodeType], only: str | None = None) -> Templates:
    uses = Counter(each.instance_type for each in types)
    return Templates(node_types=tuple(_template(each, uses[each.instance_type] == 1, only) for each in types))


def _template(node: NodeType, owns_instance_type: bool, only: str | None) -> Template:
    tags = {f"{_TAG}/label/{names.MANAGED}": "true"}
    tags |= {f"{_TAG}/resources/{name}": str(amount) for name, amount in node.resources.items()}
    listed = ",".join(f"{name}={amount}" for name, amount in node.resources.items())
    return Template(
        name=node.name,
        cards=node.cards,
        instance_type=node.instance_type,
        nodes=node.nodes,
        resources=node.resources,
        aws=tags if only in (None, "aws") else None,
        azure={key.replace("/", "_"): value for key, value in tags.items()} if only in (None, "azure") else None,
        gce={"extended_resources": listed, "node_labels": f"{names.MANAGED}=true"} if only in (None, "gce") else None,
        karpenter=_karpenter(node, owns_instance_type) if only in (None, "karpenter") else None,
    )


def _karpenter(node: NodeType, owns_instance_type: bool) -> Karpenter:
    """Our label keeps the overlay off other NodePools. Karpenter refuses two overlays that match the same machine."""
    labels = {names.MANAGED: "true"}
    if not (node.instance_type and owns_instance_type):
        labels[_NODE_TYPE] = node.name
    matches = labels | ({INSTANCE_TYPE: node.instance_type} if node.instance_type else {})
    overlay = {
        "apiVersion": "karpenter.sh/v1alpha1",
        "kind": "NodeOverlay",
        "metadata": {"name": f"gpuslice-{node.name}"},
        "spec": {
            "requirements": [{"key": key, "operator": "In", "values": [value]} for key, value in matches.items()],
            "capacity": {name: str(amount) for name, amount in node.resources.items()},
        },
    }
    return Karpenter(node_pool_labels=labels, overlay=overlay)

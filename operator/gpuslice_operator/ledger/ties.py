"""What ties a pod to other pods, and to some nodes."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from pydantic_core import from_json, to_json

from gpuslice_crds.base import Json
from gpuslice_crds.selectors import selects
from gpuslice_operator.placement import node_rules
from gpuslice_operator.placement.fleet import NodeView

DEPLOYMENT, STATEFUL_SET, GANG = "Deployment", "StatefulSet", "gang"
WORKLOADS = (DEPLOYMENT, STATEFUL_SET)
_LOCAL_VOLUMES = ("persistentVolumeClaim", "ephemeral", "hostPath")


class Lineage(NamedTuple):
    """A pod and those that would replace it. For a Deployment that spans its ReplicaSets."""

    namespace: str
    kind: str
    name: str


def lineage_of(metadata: Json, controller: Json, gang: str | None) -> Lineage:
    kind, name = controller.get("kind", ""), controller.get("name", "")
    suffix = f"-{(metadata.get('labels') or {}).get('pod-template-hash')}"
    if kind == "ReplicaSet" and name.endswith(suffix):
        kind, name = DEPLOYMENT, name.removesuffix(suffix)
    elif gang and kind != STATEFUL_SET:
        kind, name = GANG, gang
    return Lineage(metadata["namespace"], kind, name)


class NodeRules(NamedTuple):
    spec: bytes = b"{}"
    """What `node_rules` reads, as JSON."""
    are_plain: bool = True
    """False if the scheduler also minds what we do not: volumes, ports, other pods or other resources."""
    has_fixed_claims: bool = False

    @property
    def are_complete(self) -> bool:
        return self.are_plain and not self.has_fixed_claims

    def admit(self, node: NodeView) -> bool:
        return node_rules.exclusion(_parsed(self.spec), node) is None


ANY_NODE = NodeRules()


def node_rules_of(spec: Json, has_other_resources: bool) -> NodeRules:
    affinity = spec.get("affinity") or {}
    is_tied = (
        has_other_resources
        or any(kind in volume for volume in spec.get("volumes") or () for kind in _LOCAL_VOLUMES)
        or any((affinity.get(kind) or {}).get(node_rules.REQUIRED) for kind in ("podAffinity", "podAntiAffinity"))
        or any(e.get("whenUnsatisfiable") == "DoNotSchedule" for e in spec.get("topologySpreadConstraints") or ())
        or _host_ports(spec)
    )
    return _shared(
        to_json({field: spec.get(field) for field in node_rules.FIELDS}), not is_tied, bool(spec.get("resourceClaims"))
    )


_shared = lru_cache(maxsize=256)(NodeRules)
_parsed = lru_cache(maxsize=256)(from_json)


class Distance(NamedTuple):
    """What keeps the members of a gang apart. The scheduler cannot tell before it has placed one of them."""

    labels: Mapping[str, str]
    ports: frozenset[int] = frozenset()
    shuns: tuple[tuple[str, Json | None], ...] = ()
    """The topology key and selector of each required anti-affinity."""

    def topologies_apart_from(self, other: "Distance") -> list[str]:
        """The labels in which their nodes must differ. An empty one stands for the node itself."""
        pairs = ((self, other), (other, self))
        keys = [key for one, two in pairs for key, selector in one.shuns if selects(selector, two.labels)]
        return keys + [""] * (not self.ports.isdisjoint(other.ports))


def distance_of(pod: Json) -> Distance:
    spec = pod["spec"]
    terms = ((spec.get("affinity") or {}).get("podAntiAffinity") or {}).get(node_rules.REQUIRED) or ()
    shuns = tuple((each.get("topologyKey", ""), each.get("labelSelector")) for each in terms)
    return Distance(pod["metadata"].get("labels") or {}, _host_ports(spec), shuns)


def _host_ports(spec: Json) -> frozenset[int]:
    ports = (port.get("hostPort") for each in spec.get("containers") or () for port in each.get("ports") or ())
    return frozenset(filter(None, ports))

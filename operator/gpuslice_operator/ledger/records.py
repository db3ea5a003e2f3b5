"""The little that the operator keeps of each Pod and Node."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from gpuslice_crds import names, pods, quantity
from gpuslice_crds.base import READY, Json
from gpuslice_operator.dialects import pod as dialects
from gpuslice_operator.dialects.request import BadRequest, PodRequest
from gpuslice_operator.ledger.keys import AllocationKey, PodKey
from gpuslice_operator.placement.fleet import Taint


@dataclass(frozen=True, slots=True)
class PodRecord:
    key: PodKey
    name: str
    created: str
    priority: int
    scheduler: str
    node: str | None
    ended: bool
    deleting: bool
    request: PodRequest | None
    problem: str | None
    """Why its request cannot be read. Only a pod that missed the webhook, or was edited since, has one."""
    totals: Mapping[str, int]
    waiting: str | None
    woken: str | None

    @property
    def wants_devices(self) -> bool:
        return bool(self.request or self.problem) and not self.ended and not self.deleting

    @property
    def names(self) -> AllocationKey | None:
        """The declared allocation that it names."""
        if self.request is None or self.request.allocation is None:
            return None
        return AllocationKey(self.key.namespace, self.request.allocation)


def pod_record(pod: Json) -> PodRecord:
    metadata, spec, annotations = pod["metadata"], pod["spec"], pods.annotations(pod)
    request, problem, totals = None, None, {}
    # Kubelet asks the agent only about containers that have a handle, so only they can be given anything.
    if handled := {container.name for container in pods.containers(pod) if container.has_handle}:
        totals = {total: amount for total in names.TOTALS if (amount := pods.peak_amount(pod, total))}
        try:
            request = _only(dialects.read(pod).request, handled)
        except BadRequest as error:
            problem = str(error)
    return PodRecord(
        key=PodKey(metadata["namespace"], metadata["uid"]),
        name=metadata["name"],
        created=metadata["creationTimestamp"],
        priority=spec.get("priority", 0),
        scheduler=spec.get("schedulerName", ""),
        node=spec.get("nodeName") or None,
        ended=pods.has_ended(pod),
        deleting="deletionTimestamp" in metadata,
        request=request,
        problem=problem,
        totals=totals,
        waiting=annotations.get(names.WAITING),
        woken=annotations.get(names.WOKEN),
    )


def _only(request: PodRequest | None, containers: set[str]) -> PodRequest | None:
    if request is None:
        return None
    asks = tuple(ask for ask in request.asks if ask.container in containers)
    receivers = {name: stage for name, stage in request.receivers.items() if name in containers}
    return replace(request, asks=asks, receivers=receivers)


@dataclass(frozen=True, slots=True)
class NodeRecord:
    name: str
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    ready: bool
    capacity: Mapping[str, int]
    allocatable: Mapping[str, int]

    @property
    def managed(self) -> bool:
        return self.labels.get(names.MANAGED) == "true"


def node_record(node: Json) -> NodeRecord:
    status = node.get("status") or {}
    taints = (node.get("spec") or {}).get("taints") or []

    def ours(section: str) -> dict[str, int]:
        resources = status.get(section) or {}
        wanted = (*names.HANDLES, *names.TOTALS, *dialects.AMOUNTS)
        return {name: quantity.parse_int(resources[name]) for name in wanted if name in resources}

    return NodeRecord(
        name=node["metadata"]["name"],
        labels=node["metadata"].get("labels") or {},
        taints=tuple(Taint(taint["key"], taint.get("value", ""), taint["effect"]) for taint in taints),
        ready=any(each["type"] == READY and each["status"] == "True" for each in status.get("conditions") or []),
        capacity=ours("capacity"),
        allocatable=ours("allocatable"),
    )

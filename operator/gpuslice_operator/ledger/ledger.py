"""The ledger. A device's usage is always a sum over what is here, never a running total."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from gpuslice_crds import charging
from gpuslice_crds.allocation import AllocationSpec, GPUAllocation
from gpuslice_crds.base import Json
from gpuslice_crds.charging import Grant, Loads
from gpuslice_crds.node import GPUNode
from gpuslice_kube import kinds
from gpuslice_operator.ledger import views
from gpuslice_operator.ledger.keys import AllocationKey, Holder, PodKey, holder_of, key_of
from gpuslice_operator.ledger.records import NodeRecord, PodRecord, node_record, pod_record
from gpuslice_operator.ledger.rules import DEFAULT_RULES, Rules
from gpuslice_operator.ledger.table import Index, Table
from gpuslice_operator.ledger.versions import Ref, Versions
from gpuslice_operator.placement.fleet import NodeView


@dataclass(frozen=True)
class Hold:
    """Room promised to a holder, in memory only, until its allocations record it."""

    holder: Holder
    node: str
    grants: tuple[Grant, ...]
    """Empty for a pod that is promised a turn on a reservation."""
    asked: Mapping[str, AllocationSpec] = field(default_factory=dict)
    """What the grants answer, by container. An edit since then voids the hold."""
    expires: float | None = None
    """Set while the pod has yet to be bound."""


@dataclass
class Changes:
    holders: set[Holder] = field(default_factory=set)
    nodes: set[str] = field(default_factory=set)


class Ledger:
    def __init__(self, rules: Rules = DEFAULT_RULES) -> None:
        self.rules = rules
        self.pods: Table[PodKey, PodRecord] = Table()
        self.allocations: Table[AllocationKey, GPUAllocation] = Table()
        self.holds: Table[Holder, Hold] = Table()
        self.nodes: dict[str, NodeRecord] = {}
        self.gpu_nodes: dict[str, GPUNode] = {}
        self.priorities: dict[str, int] = {}
        self.versions = {
            kinds.PRIORITY_CLASSES: Versions(self._priority_changed, self._priority_removed),
            kinds.NODES: Versions(self._node_changed, self._node_removed),
            kinds.GPU_NODES: Versions(self._gpu_node_changed, self._gpu_node_removed),
            kinds.ALLOCATIONS: Versions(self._allocation_changed, self._allocation_removed),
            kinds.PODS: Versions(self._pod_changed, self._pod_removed),
        }

        self.pods_naming: Index[AllocationKey, PodRecord] = self.pods.index(lambda pod: [pod.names])
        self.held_by: Index[Holder, GPUAllocation] = self.allocations.index(lambda each: [holder_of(each)])
        self.used_by: Index[PodKey, GPUAllocation] = self.allocations.index(users_of)
        self._device_pods_on: Index[str, PodRecord] = self.pods.index(lambda pod: [_device_node(pod)])
        self._allocations_on: Index[str, GPUAllocation] = self.allocations.index(lambda each: [each.status.node_name])
        self._holds_on: Index[str, Hold] = self.holds.index(lambda hold: [hold.node])

        self._unconfirmed: Table[Holder, GPUAllocation] = Table()
        self._unconfirmed_on: Index[str, GPUAllocation] = self._unconfirmed.index(lambda each: [each.status.node_name])
        self._views: dict[str, NodeView] = {}
        self._changes = Changes()

    # Questions

    def is_over(self, key: PodKey) -> bool:
        """Whether the pod has ended or is known to be gone. Merely not knowing it is not enough."""
        pod = self.pods.get(key)
        return pod.ended if pod else self.versions[kinds.PODS].is_gone(key.namespace, key.uid)

    def is_ours(self, node: str) -> bool:
        return node in self.nodes and self.nodes[node].managed

    def our_nodes(self) -> list[str]:
        return [name for name in self.gpu_nodes if self.is_ours(name)]

    def is_refused(self, allocation: GPUAllocation) -> bool:
        """Whether its node's agent has sworn never to deliver this version of it."""
        gpu_node = self.gpu_nodes.get(allocation.status.node_name or "")
        identity = allocation.metadata.uid, allocation.metadata.resource_version
        return gpu_node is not None and any((r.uid, r.resource_version) == identity for r in gpu_node.status.refused)

    def view(self, node: str, without: Holder | None = None) -> NodeView:
        """The node with all that is held or promised on it, or all but one holder's."""
        if without is not None and node in self._nodes_of(without):
            return self._view(node, self._holders_on(node) - {without})
        if node not in self._views:
            self._views[node] = self._view(node, self._holders_on(node))
        return self._views[node]

    def recorded_view(self, node: str) -> NodeView:
        """The node with only what Bound allocations hold."""
        holders = {holder_of(allocation) for allocation in self._allocations_on[node]}
        loads = charging.total(_charge(self.held_by[holder], node) for holder in holders)
        return views.node_view(node, self.nodes.get(node), self.gpu_nodes.get(node), loads, {}, self.rules)

    def requested_totals(self, node: str, holders: Iterable[Holder] = ()) -> Counter[str]:
        """What the node's pods, and those of `holders` that are on their way to it, count against its totals."""
        arriving = [self.pods[key] for key in holders if isinstance(key, PodKey) and key in self.pods]
        requested: Counter[str] = Counter()
        for pod in (*self._device_pods_on[node], *(pod for pod in arriving if pod.node is None)):
            requested.update(pod.totals)
        return requested

    def holders_around(self, node: str) -> set[Holder]:
        """All that a change of the node itself may concern."""
        return self._holders_on(node) | {pod.key for pod in self._device_pods_on[node]}

    def _view(self, node: str, holders: set[Holder]) -> NodeView:
        loads = charging.total(self._loads(holder, node) for holder in holders)
        requested = self.requested_totals(node, holders)
        return views.node_view(node, self.nodes.get(node), self.gpu_nodes.get(node), loads, requested, self.rules)

    def _loads(self, holder: Holder, node: str) -> Loads:
        """The most that the holder may turn out to have: as recorded, as being written, or as promised."""
        recorded = self.held_by[holder]
        outcomes = [_charge(recorded, node)]
        if written := self._unconfirmed.get(holder):
            outcomes.append(_charge([written, *(each for each in recorded if key_of(each) != key_of(written))], node))
        if (hold := self.holds.get(holder)) and hold.node == node:
            outcomes.append(charging.charge(hold.grants))
        return charging.peak(outcomes)

    def _holders_on(self, node: str) -> set[Holder]:
        allocations = (*self._allocations_on[node], *self._unconfirmed_on[node])
        return {*map(holder_of, allocations), *(hold.holder for hold in self._holds_on[node])}

    def _nodes_of(self, holder: Holder) -> set[str | None]:
        allocations = (*self.held_by[holder], self._unconfirmed.get(holder))
        hold = self.holds.get(holder)
        return {each.status.node_name for each in allocations if each} | {hold.node if hold else None}

    # The operator's own doings

    def set_hold(self, holder: Holder, hold: Hold | None) -> None:
        old = self.holds.put(holder, hold)
        self._touch_nodes(each.node for each in (old, hold) if each)
        if old and not hold:
            pod = self.pods.get(holder) if isinstance(holder, PodKey) else None
            self._changes.holders.update([holder, pod.names] if pod and pod.names else [holder])

    def set_unconfirmed(self, holder: Holder, allocation: GPUAllocation | None) -> None:
        """Charges a status from before it is written until the outcome is certain."""
        old = self._unconfirmed.put(holder, allocation)
        self._touch_nodes(each.status.node_name for each in (old, allocation) if each)

    def assume_bound(self, key: PodKey, node: str) -> None:
        if pod := self.pods.get(key):
            self._put_pod(key, replace(pod, node=node))

    def confirm_gone(self, pod: Ref) -> None:
        key = PodKey(pod.namespace, pod.uid)
        self.versions[kinds.PODS].forget(pod)
        self._touch_pod(key)

    def touch_everything(self) -> None:
        """For a replica that has followed the cluster without acting, and now leads."""
        self._changes.nodes.update(self.gpu_nodes)
        self._changes.holders.update(map(holder_of, self.allocations.values()))
        self._changes.holders.update(pod.key for pod in self.pods.values() if pod.request or pod.problem)

    def take_changes(self) -> Changes:
        changes, self._changes = self._changes, Changes()
        return changes

    # News from the API server

    def _pod_changed(self, body: Json) -> None:
        pod = pod_record(body, self.rules.dialects)
        old = self.pods.get(pod.key)
        # A binding that we made is a fact, though the watch may yet bring a version from before it.
        self._put_pod(pod.key, replace(pod, node=old.node) if old and old.node else pod)

    def _pod_removed(self, ref: Ref) -> None:
        self._put_pod(PodKey(ref.namespace, ref.uid), None)

    def _put_pod(self, key: PodKey, pod: PodRecord | None) -> None:
        old = self.pods.put(key, pod)
        versions = [each for each in (old, pod) if each]
        if old != pod and (self.held_by[key] or self.used_by[key] or any(p.request or p.problem for p in versions)):
            self._touch_pod(key)
            self._changes.holders.update(each.names for each in versions if each.names)
            self._touch_nodes(each.node for each in versions)

    def _touch_pod(self, key: PodKey) -> None:
        self._changes.holders.update([key, *map(key_of, self.used_by[key])])

    def _allocation_changed(self, body: Json) -> None:
        allocation = GPUAllocation.model_validate(body)
        self._put_allocation(key_of(allocation), allocation)

    def _allocation_removed(self, ref: Ref) -> None:
        self._put_allocation(AllocationKey(ref.namespace, ref.name), None)

    def _put_allocation(self, key: AllocationKey, allocation: GPUAllocation | None) -> None:
        versions = [each for each in (self.allocations.put(key, allocation), allocation) if each]
        self._changes.holders.update(map(holder_of, versions))
        self._touch_nodes(each.status.node_name for each in versions)

    def _node_changed(self, body: Json) -> None:
        node = node_record(body)
        if self.nodes.get(node.name) != node:
            self.nodes[node.name] = node
            self._touch_machine(node.name)

    def _node_removed(self, ref: Ref) -> None:
        del self.nodes[ref.name]
        self._touch_machine(ref.name)

    def _gpu_node_changed(self, body: Json) -> None:
        new = GPUNode.model_validate(body)
        name = new.metadata.name
        old, self.gpu_nodes[name] = self.gpu_nodes.get(name), new
        if old is None or _facts(old) != _facts(new):
            self._touch_machine(name)
        else:
            self._changes.nodes.add(name)

    def _gpu_node_removed(self, ref: Ref) -> None:
        del self.gpu_nodes[ref.name]
        self._touch_machine(ref.name)

    def _priority_changed(self, body: Json) -> None:
        self.priorities[body["metadata"]["name"]] = body["value"]

    def _priority_removed(self, ref: Ref) -> None:
        del self.priorities[ref.name]

    def _touch_machine(self, node: str) -> None:
        self._touch_nodes([node])
        self._changes.holders |= self.holders_around(node)

    def _touch_nodes(self, nodes: Iterable[str | None]) -> None:
        for node in filter(None, nodes):
            self._views.pop(node, None)
            self._changes.nodes.add(node)


def users_of(reservation: GPUAllocation) -> list[PodKey]:
    return [PodKey(reservation.metadata.namespace, user.uid) for user in reservation.status.pods]


def _device_node(pod: PodRecord) -> str | None:
    return pod.node if (pod.request or pod.problem) and not pod.ended else None


def _charge(allocations: Iterable[GPUAllocation], node: str) -> Loads:
    return charging.charge([charging.grant_of(each) for each in allocations if each.status.node_name == node])


def _facts(gpu_node: GPUNode) -> object:
    """A GPUNode less the sums that the operator itself writes into it."""
    return gpu_node.spec, gpu_node.status.devices, gpu_node.status.refused, gpu_node.status.conditions

"""Keeps the rows current, and notes what has changed."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial

from gpuslice_crds import names
from gpuslice_crds.allocation import GPUAllocation
from gpuslice_crds.base import Json
from gpuslice_crds.node import GPUNode
from gpuslice_kube import kinds
from gpuslice_operator.dialects import dra
from gpuslice_operator.dialects.dra import DeviceClass
from gpuslice_operator.dialects.gangs import Source, sizes_in
from gpuslice_operator.ledger import claims
from gpuslice_operator.ledger.claims import ClaimRecord
from gpuslice_operator.ledger.keys import (
    AllocationKey,
    ClaimKey,
    GangKey,
    Holder,
    NamespaceKey,
    PodKey,
    QuotaKey,
    claim_of,
    holder_of,
    key_of,
)
from gpuslice_operator.ledger.promises import Earmark, Hold
from gpuslice_operator.ledger.quota_status import quota_status
from gpuslice_operator.ledger.quotas import QuotaRecord, quota_record
from gpuslice_operator.ledger.records import (
    NamespaceRecord,
    PodRecord,
    listed_devices,
    namespace_record,
    node_record,
    pod_record,
)
from gpuslice_operator.ledger.rows import Rows, vacated_nodes
from gpuslice_operator.ledger.rows import users_of as users_of
from gpuslice_operator.ledger.rules import DEFAULT_RULES, Rules
from gpuslice_operator.ledger.ties import Lineage
from gpuslice_operator.ledger.versions import Ref, Versions


@dataclass
class Changes:
    holders: set[Holder] = field(default_factory=set)
    nodes: set[str] = field(default_factory=set)
    quotas: set[QuotaKey] = field(default_factory=set)
    quota_statuses: set[QuotaKey] = field(default_factory=set)
    machines: set[str] = field(default_factory=set)
    """Those of the nodes that have changed themselves, and not only in what is held on them."""
    claims: set[ClaimKey] = field(default_factory=set)
    namespaces: set[NamespaceKey] = field(default_factory=set)
    gangs: set[GangKey] = field(default_factory=set)
    lineages: set[Lineage] = field(default_factory=set)
    """Only those that have vacancies."""
    departed: list[PodRecord] = field(default_factory=list)
    """Pods with a lineage that have just ended or gone, as they last were."""

    def __bool__(self) -> bool:
        return any(vars(self).values())


class Store(Rows):
    def __init__(self, rules: Rules = DEFAULT_RULES) -> None:
        super().__init__(rules)
        self.versions = {
            kinds.PRIORITY_CLASSES: Versions(self._priority_changed, self._priority_removed),
            kinds.NAMESPACES: Versions(self._namespace_changed, self._namespace_removed),
            kinds.QUOTAS: Versions(self._quota_changed, self._quota_removed),
            kinds.NODES: Versions(self._node_changed, self._node_removed),
            kinds.GPU_NODES: Versions(self._gpu_node_changed, self._gpu_node_removed),
            kinds.ALLOCATIONS: Versions(self._allocation_changed, self._allocation_removed),
            kinds.PODS: Versions(self._pod_changed, self._pod_removed),
        }
        self.gang_versions = {
            each: Versions(partial(self._sizes_changed, each), partial(self._sizes_removed, each)) for each in Source
        }
        """Apart from the others, because a cluster need not serve these kinds."""
        self.claim_versions = {
            kinds.DEVICE_CLASSES: Versions(self._class_changed, self._class_removed),
            kinds.CLAIMS: Versions(self._claim_changed, self._claim_removed),
        }
        """Likewise."""
        self.cpus_were_freed = False
        self._changes = Changes()

    # What a subclass has worked out from the rows is void once it is told one of these.

    def _machine_changed(self, node: str) -> None: ...

    def _holdings_changed(self, node: str, holder: Holder | None) -> None: ...

    def _host_use_changed(self, node: str) -> None: ...

    def _gang_changed(self, key: GangKey) -> None: ...

    # The operator's own doings

    def set_hold(self, holder: Holder, hold: Hold | None) -> None:
        old = self.holds.put(holder, hold)
        if old == hold or (old and hold and (old.node, old.grants) == (hold.node, hold.grants)):
            return  # No sum depends on the time.
        self._touch_nodes((each.node for each in (old, hold) if each), holder)
        pod = self.pods.get(holder) if isinstance(holder, PodKey) else None
        if pod and pod.lineage and pod.lineage in self.vacancies_of:
            self._changes.lineages.add(pod.lineage)
        if pod:
            self._changes.claims.update(each.key for each in pod.claims)
        if pod and old and not hold:
            self._changes.holders.update(self.co_claimants(pod))
        if old and not hold:
            self._changes.holders.update([holder, pod.names] if pod and pod.names else [holder])

    def set_earmark(self, holder: Holder, earmark: Earmark | None) -> None:
        if (old := self.earmarks.put(holder, earmark)) != earmark:
            self._touch_nodes((each.node for each in (old, earmark) if each), holder)
            self._changes.lineages.update(each.vacancy.lineage for each in (old, earmark) if each and each.vacancy)
            if isinstance(holder, PodKey) and not earmark and (pod := self.pods.get(holder)):
                self._changes.holders.update(self.co_claimants(pod))

    def note_replicas(self, lineage: Lineage, replicas: int) -> None:
        self.unread.discard(lineage)
        for each in self.vacancies_of[lineage]:
            if each.vacancy:
                self.set_earmark(each.holder, replace(each, vacancy=replace(each.vacancy, replicas=replicas)))

    def protect(self, pod: PodKey) -> None:
        self.protected.add(pod)
        self._changes.holders.add(pod)
        self._touch_nodes([self.pods[pod].node] if pod in self.pods else [])

    def set_unconfirmed(self, holder: Holder, allocation: GPUAllocation | None) -> None:
        """Charges a status from before it is written until the outcome is certain."""
        old = self._unconfirmed.put(holder, allocation)
        self._touch_nodes((each.status.node_name for each in (old, allocation) if each), holder)

    def set_agent_lost(self, node: str, is_lost: bool) -> None:
        (self.lost_agents.add if is_lost else self.lost_agents.discard)(node)
        self._touch_machine(node)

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
        self._changes.quotas.update(self.quotas)
        self._changes.namespaces.update(map(NamespaceKey, self.namespaces))
        self._changes.gangs.update(self.members_of.groups())
        self._changes.holders.update(map(holder_of, self.allocations.values()))
        self._changes.holders.update(pod.key for pod in self.pods.values() if pod.asks_for_devices or pod.member)
        self._changes.claims.update(self.claims)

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
        if pod and pod.claim_uses and self.follows_claims:
            pod = self._with_claims(pod)
        old = self.pods.put(key, pod)
        versions = [each for each in (old, pod) if each]
        if old == pod:
            return
        for each in versions:
            if each.claims:
                self._changes.claims.update(claim.key for claim in each.claims)
                self._changes.holders.update(self.co_claimants(each))
            if each.node and any(each.host):
                self._host_use_changed(each.node)
            if each.member:
                self._touch_gang(each.member.gang)
            if each.lineage and each.lineage in self.vacancies_of:
                self._changes.lineages.add(each.lineage)
        if old and old.node and not old.ended and (pod is None or pod.ended):
            self.cpus_were_freed = True
            self._changes.departed += [pod or old] if old.lineage else []
        is_ours = any(each.asks_for_devices or each.member for each in versions)
        if is_ours or self.held_by[key] or self.used_by[key] or key in self.holds:
            self._touch_pod(key)
            self._changes.holders.update(each.names for each in versions if each.names)
            self._touch_nodes(each.node for each in versions)

    def _with_claims(self, pod: PodRecord) -> PodRecord:
        uses = {use: self.claims.get(ClaimKey(pod.key.namespace, use.claim)) for use in pod.claim_uses}
        found, problem = claims.of_pod(uses, bool(pod.names))
        # A claim with no finalizer can be deleted while its pods run on.
        left = (self.of_claim_named[ClaimKey(pod.key.namespace, use.claim)] for use, known in uses.items() if not known)
        found += tuple(claims.as_recorded(each[0]) for each in left if each and each[0].status.node_name == pod.node)
        # Its replacement would have the same claims only if they are named, or another driver's.
        is_tied = len(found) < len(uses) or not all(each.is_generated for each in found)
        rules = pod.node_rules._replace(has_fixed_claims=is_tied)
        return replace(pod, claims=found, claim_problem=problem, node_rules=rules)

    def _claim_changed(self, body: Json) -> None:
        claim = claims.claim_record(body)
        self._put_claim(claim.key, claim)

    def _claim_removed(self, ref: Ref) -> None:
        self.unprotectable.discard(ref.uid)
        self._put_claim(ClaimKey(ref.namespace, ref.name), None)

    def _put_claim(self, key: ClaimKey, claim: ClaimRecord | None) -> None:
        old = self.claims.pop(key, None)
        if claim:
            recorded = self.of_claim[key.namespace, claim.uid]
            claim = self.claims[key] = claims.with_classes(claim, self.device_classes, self.rules.dialects, recorded)
            self._changes.claims.update([key] * claim.is_ours)
        dropped = old.placeholder.node if old and old.placeholder and claim and not claim.is_allocated else None
        for pod in self.pods_claiming[key]:
            self._put_pod(pod.key, pod)
            if claim and claim.is_ours and pod.node:
                self._changes.holders.add(pod.key)
            if dropped and pod.is_steered and (hold := self.holds.get(pod.key)) and hold.node == dropped:
                self.turned_down.add(pod.key)

    def _class_changed(self, body: Json) -> None:
        self._put_class(body["metadata"]["name"], dra.device_class(body))

    def _class_removed(self, ref: Ref) -> None:
        self._put_class(ref.name, None)

    def _put_class(self, name: str, found: DeviceClass | None) -> None:
        self.device_classes.pop(name, None)
        if found:
            self.device_classes[name] = found
        for claim in [each for each in self.claims.values() if name in dra.classes_named(each.spec)]:
            self._put_claim(claim.key, claim)

    def _touch_pod(self, key: PodKey) -> None:
        self._changes.holders.update([key, *map(key_of, self.used_by[key])])
        self._note_if_leaving(key)

    def _note_if_leaving(self, key: PodKey) -> None:
        pod = self.pods.get(key)
        is_leaving = key in self.held_by and not (pod and pod.is_live)
        (self.leaving.add if is_leaving else self.leaving.discard)(key)

    def _touch_gang(self, key: GangKey) -> None:
        self._gang_changed(key)
        self._changes.gangs.add(key)

    def _allocation_changed(self, body: Json) -> None:
        allocation = GPUAllocation.model_validate(body)
        self._put_allocation(key_of(allocation), allocation)

    def _allocation_removed(self, ref: Ref) -> None:
        self.warned -= {each for each in self.warned if each[0] == ref.uid}
        self._put_allocation(AllocationKey(ref.namespace, ref.name), None)

    def _put_allocation(self, key: AllocationKey, allocation: GPUAllocation | None) -> None:
        versions = [each for each in (self.allocations.put(key, allocation), allocation) if each]
        self._changes.holders.update(map(holder_of, versions))
        for each in versions:
            self._touch_nodes([each.status.node_name, *vacated_nodes(each)], holder := holder_of(each))
            if isinstance(holder, PodKey):
                self._note_if_leaving(holder)
            if claim := claim_of(each):
                if (known := self.claims.get(claim)) and known.problem:
                    self._put_claim(claim, known)
                self._changes.holders.update(pod.key for pod in self.pods_claiming[claim])
            for pod in map(self.pods.get, [holder] if isinstance(holder, PodKey) else users_of(each)):
                if pod and pod.member and pod.scheduler != names.SCHEDULER:
                    self._touch_gang(pod.member.gang)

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
        self._index_gpu_node(name, new)
        if old is None or _facts(old) != _facts(new):
            self._touch_machine(name)
        else:
            self._changes.nodes.add(name)

    def _gpu_node_removed(self, ref: Ref) -> None:
        del self.gpu_nodes[ref.name]
        self._index_gpu_node(ref.name, None)
        self._touch_machine(ref.name)

    def _index_gpu_node(self, name: str, gpu_node: GPUNode | None) -> None:
        self.agent_endpoints.pop(name, None)
        if gpu_node and gpu_node.status.agent_endpoint:
            self.agent_endpoints[name] = gpu_node.status.agent_endpoint
        (self.with_idle_pods.add if gpu_node and gpu_node.status.idle else self.with_idle_pods.discard)(name)
        earlier = self.defragment_for.pop(name, frozenset())
        if uids := listed_devices(gpu_node.metadata.annotations.get(names.DEFRAGMENT_FOR, "") if gpu_node else ""):
            self.defragment_for[name] = uids
        if added := uids - earlier:
            self._changes.holders.update(key for key in self.pods if key.uid in added)
            self._changes.holders.update(key for key, each in self.allocations.items() if each.metadata.uid in added)

    def _namespace_changed(self, body: Json) -> None:
        self._put_namespace(body["metadata"]["name"], namespace_record(body))

    def _namespace_removed(self, ref: Ref) -> None:
        self._put_namespace(ref.name, None)

    def _put_namespace(self, name: str, record: NamespaceRecord | None) -> None:
        if self.namespaces.pop(name, None) != record:
            self._changes.namespaces.add(NamespaceKey(name))
            self._changes.holders.update(key for key in self.held_by.groups() if key.namespace == name)
        if record:
            self.namespaces[name] = record

    def _sizes_changed(self, source: Source, body: Json) -> None:
        self._put_sizes((source, body["metadata"]["namespace"], body["metadata"]["name"]), sizes_in(source, body))

    def _sizes_removed(self, source: Source, ref: Ref) -> None:
        self._put_sizes((source, ref.namespace, ref.name), {})

    def _put_sizes(self, key: tuple[Source, str, str], sizes: dict[str, int]) -> None:
        if self.gang_sizes.pop(key, {}) != sizes:
            for gang in self.members_of.groups():
                if (gang.namespace, gang.name.partition("/")[0]) == key[1:]:
                    self._touch_gang(gang)
        if sizes:
            self.gang_sizes[key] = sizes

    def _priority_changed(self, body: Json) -> None:
        self.priorities[body["metadata"]["name"]] = body["value"]
        self._touch_class(body["metadata"]["name"])

    def _priority_removed(self, ref: Ref) -> None:
        del self.priorities[ref.name]
        self._touch_class(ref.name)

    def _touch_class(self, name: str) -> None:
        """A pod gets its priority at admission. A reservation has only the name."""
        self._changes.holders.update(key for key, e in self.allocations.items() if e.spec.priority_class_name == name)

    def _quota_changed(self, body: Json) -> None:
        key = QuotaKey(body["metadata"]["namespace"], body["metadata"]["name"])
        self._put_quota(key, quota_record(body, self.rules.dialects))
        self.quota_statuses.pop(key, None)
        if status := quota_status(body, self.rules.dialects):
            self.quota_statuses[key] = status
            self._changes.quota_statuses.add(key)

    def _quota_removed(self, ref: Ref) -> None:
        self._put_quota(key := QuotaKey(ref.namespace, ref.name), None)
        self.quota_statuses.pop(key, None)

    def _put_quota(self, key: QuotaKey, quota: QuotaRecord | None) -> None:
        if self.quotas.put(key, quota) != quota:
            self._changes.quotas.add(key)

    def _touch_machine(self, node: str) -> None:
        self._machine_changed(node)
        self._changes.machines.add(node)
        self._touch_nodes([node])
        self._changes.holders |= self.holders_around(node)

    def _touch_nodes(self, nodes: Iterable[str | None], holder: Holder | None = None) -> None:
        for node in filter(None, nodes):
            self._holdings_changed(node, holder)
            self._changes.nodes.add(node)


def _facts(gpu_node: GPUNode) -> object:
    """A GPUNode less the sums that the operator itself writes into it."""
    status, cordon = gpu_node.status, gpu_node.metadata.annotations.get(names.CORDON)
    reports = status.refused, status.overuse, status.unenforced, status.unrecorded, status.idle
    return gpu_node.spec, cordon, status.devices, status.conditions, reports

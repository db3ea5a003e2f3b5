"""A ledger whose rows are handed to it, in place of an API server's objects and the reconcilers' writes."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from gpuslice_crds import names
from gpuslice_crds.allocation import AllocationStatus, GPUAllocation, Phase
from gpuslice_crds.base import Metadata
from gpuslice_crds.node import GPUNode
from gpuslice_operator.ledger.keys import PodKey, key_of
from gpuslice_operator.ledger.ledger import Ledger
from gpuslice_operator.ledger.quotas import QuotaRecord
from gpuslice_operator.ledger.records import NodeRecord, PodRecord
from gpuslice_operator.ledger.rules import Rules
from gpuslice_operator.placement.fleet import Host, NodeView


def blank_pod(key: PodKey, host: Host, node: str | None = None) -> PodRecord:
    """Its UID is also its name and its age."""
    return PodRecord(
        key, key.uid, key.uid, 0, names.SCHEDULER, node, False, False, None, None, {}, None, None, host=host
    )


class GivenLedger(Ledger):
    def __init__(
        self, nodes: Iterable[NodeView], requested: Mapping[str, Host], quotas: Iterable[QuotaRecord], rules: Rules
    ) -> None:
        """What the nodes already carry stays there, and is nobody's."""
        super().__init__(rules)
        for view in nodes:
            labels = {**view.labels, names.MANAGED: "true"}
            self.nodes[view.name] = NodeRecord(view.name, labels, view.taints, True, {}, {}, host=view.host)
            self.gpu_nodes[view.name] = GPUNode(metadata=Metadata(name=view.name))
            self._empty_views[view.name] = view
            self._table.put(view)
        for node, host in requested.items():
            self.put_pod(blank_pod(PodKey("", node), host, node))
        for quota in quotas:
            self._put_quota(quota.key, quota)

    def put_pod(self, pod: PodRecord) -> None:
        self._put_pod(pod.key, pod)

    def bind(self, key: PodKey, node: str) -> None:
        """Also records its hold."""
        hold = self.holds.get(key)
        self.put_pod(replace(self.pods[key], node=node, unschedulable=False))
        for grant in hold.grants if hold else ():
            labels = {names.POD_UID: key.uid, names.CONTAINER: grant.container}
            stage = {names.ROLE: grant.stage.role.value, names.ORDER: str(grant.stage.order)}
            metadata = Metadata(
                name=f"{key.uid}-{grant.container}", namespace=key.namespace, labels=labels, annotations=stage
            )
            status = AllocationStatus(phase=Phase.BOUND, node_name=node, devices=grant.devices)
            allocation = GPUAllocation.model_construct(
                metadata=metadata, spec=self.holds[key].asked[grant.container], status=status
            )
            self._put_allocation(key_of(allocation), allocation)

    def end(self, key: PodKey) -> None:
        self._put_pod(key, None)
        for allocation in self.held_by[key]:
            self._put_allocation(key_of(allocation), None)

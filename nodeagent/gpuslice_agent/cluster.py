"""The agent's copy of the cluster: only its own node's objects."""

import asyncio
from collections.abc import Callable

from gpuslice_agent.delivery.decision import local_pod
from gpuslice_crds.allocation import GPUAllocation
from gpuslice_crds.node import GPUNode
from gpuslice_kube import kinds
from gpuslice_kube.client import Client
from gpuslice_kube.mirror import Mirror


class Cluster:
    def __init__(self, node_name: str, on_change: Callable[[], None]) -> None:
        self.node_name = node_name
        self.pods = Mirror(kinds.PODS, f"spec.nodeName={node_name}", local_pod, on_change)
        self.allocations = Mirror(
            kinds.ALLOCATIONS, f"status.nodeName={node_name}", GPUAllocation.model_validate, on_change
        )
        self.gpu_nodes = Mirror(kinds.GPU_NODES, f"metadata.name={node_name}", GPUNode.model_validate, on_change)

    @property
    def listed(self) -> bool:
        return self.pods.listed and self.allocations.listed and self.gpu_nodes.listed

    @property
    def gpu_node(self) -> GPUNode | None:
        return next(iter(self.gpu_nodes.by_uid.values()), None)

    async def run(self, client: Client) -> None:
        await asyncio.gather(self.pods.run(client), self.allocations.run(client), self.gpu_nodes.run(client))

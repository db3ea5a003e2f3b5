"""The agent's copy of the cluster: only its own node's objects."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from gpuslice_agent.delivery.decision import local_pod
from gpuslice_crds.allocation import GPUAllocation
from gpuslice_crds.base import Json
from gpuslice_crds.node import GPUNode
from gpuslice_kube import kinds
from gpuslice_kube.client import Client
from gpuslice_kube.mirror import Mirror

T = TypeVar("T")

_PAUSED = ("paused-for-driver-upgrade", "paused-for-mig-change")
"""NVIDIA's GPU Operator ends the values of its labels with these while nothing may have the driver open."""


class _Node(NamedTuple):
    runtime: str
    driver_upgrade_label: str | None


def _node(node: Json) -> _Node:
    paused = [name for name, value in node["metadata"].get("labels", {}).items() if value.endswith(_PAUSED)]
    runtime = node.get("status", {}).get("nodeInfo", {}).get("containerRuntimeVersion", "")
    return _Node(runtime, min(paused, default=None))


class Cluster:
    def __init__(self, node_name: str, on_change: Callable[[], None]) -> None:
        self.node_name = node_name
        self.pods = Mirror(kinds.PODS, f"spec.nodeName={node_name}", local_pod, on_change)
        self.allocations = Mirror(
            kinds.ALLOCATIONS, f"status.nodeName={node_name}", GPUAllocation.model_validate, on_change
        )
        self.gpu_nodes = Mirror(kinds.GPU_NODES, f"metadata.name={node_name}", GPUNode.model_validate, on_change)
        self._nodes = Mirror(kinds.NODES, f"metadata.name={node_name}", _node, on_change)

    @property
    def listed(self) -> bool:
        return self.pods.listed and self.allocations.listed and self.gpu_nodes.listed

    @property
    def gpu_node(self) -> GPUNode | None:
        return _only(self.gpu_nodes)

    @property
    def runtime(self) -> str:
        """Its name and version, as kubelet reports them; empty if none has."""
        return node.runtime if (node := _only(self._nodes)) else ""

    @property
    def driver_upgrade_label(self) -> str | None:
        """A label of the Node that asks all programs to let go of the driver."""
        return node.driver_upgrade_label if (node := _only(self._nodes)) else None

    async def run(self, client: Client) -> None:
        await asyncio.gather(*(each.run(client) for each in (self.pods, self.allocations, self.gpu_nodes, self._nodes)))


def _only(mirror: Mirror[T]) -> T | None:
    """From a copy, because the devices' thread asks too."""
    return next(iter(mirror.by_uid.copy().values()), None)

"""Keeps the agent's half of the GPUNode's status current, writing only on a change."""

import asyncio
import logging
import time
from collections.abc import Callable

from gpuslice_agent import news
from gpuslice_agent.cluster import Cluster
from gpuslice_agent.delivery.courier import Courier
from gpuslice_agent.inventory.health import configured
from gpuslice_agent.inventory.monitor import Monitor
from gpuslice_crds import names
from gpuslice_crds.base import next_condition
from gpuslice_crds.node import AGENT_READY, DEVICES_HEALTHY, GPUNode
from gpuslice_kube import kinds
from gpuslice_kube.client import ApiError, Client

log = logging.getLogger(__name__)

FIELD_MANAGER = "gpuslice-agent"

Trouble = tuple[str, str] | None
"""A reason and a message."""


class Publisher:
    def __init__(
        self, cluster: Cluster, monitor: Monitor, courier: Courier, kubelet_trouble: Callable[[], Trouble]
    ) -> None:
        self._cluster = cluster
        self._monitor = monitor
        self._courier = courier
        self._kubelet_trouble = kubelet_trouble

    async def run(self, client: Client) -> None:
        while True:
            next_round = self._courier.rounds.subscribe()
            try:
                if self._cluster.listed and self._monitor.has_read:
                    await self.publish(client, self._trouble())
            except ApiError as error:
                log.warning("cannot publish the GPUNode: %s", error)
                await asyncio.sleep(1)
                continue
            await news.wait(next_round, 60)

    async def publish(self, client: Client, trouble: Trouble) -> None:
        gpu_node = self._cluster.gpu_node or await self._create(client)
        status, inventory, now = gpu_node.status, self._monitor.inventory, time.time()
        devices = tuple(configured(device, gpu_node.spec) for device in inventory.devices)
        refused = tuple(sorted(self._courier.refused, key=lambda refusal: refusal.uid))
        sick = [
            *(f"{each.label}: {each.reason}" for each in devices if not each.healthy),
            *inventory.nameless,
        ]
        health = ("Unhealthy", "; ".join(sick)) if sick else ("Healthy", "all devices are healthy")
        conditions = [
            next_condition(
                status.conditions,
                AGENT_READY,
                not trouble,
                *trouble or ("Serving", "the agent is serving"),
                now,
            ),
            next_condition(status.conditions, DEVICES_HEALTHY, not sick, *health, now),
        ]
        if (devices, refused) == (status.devices, status.refused) and set(conditions) <= set(status.conditions):
            return
        lists = {"devices": devices, "refused": refused, "conditions": conditions}
        body = {
            "apiVersion": names.API_VERSION,
            "kind": "GPUNode",
            "status": {field: [each.to_json() for each in items] for field, items in lists.items()},
        }
        await client.apply(kinds.GPU_NODES.path("", self._cluster.node_name, "status"), body, manager=FIELD_MANAGER)

    def _trouble(self) -> Trouble:
        if self._monitor.driver_error:
            return (
                "DriverUnavailable",
                f"{self._monitor.driver_error}; is the driver installed and loaded?",
            )
        return self._kubelet_trouble() or self._courier.trouble or self._old_tenants()

    def _old_tenants(self) -> Trouble:
        """What they hold is in no allocation, and they may yet use more of it than they do now."""
        known = self._cluster.pods.by_uid
        pods = [known[uid] for uid in self._courier.other_plugins_pods if uid in known and not known[uid].ended]
        if not pods:
            return None
        listed = ", ".join(sorted(f"{pod.namespace}/{pod.name}" for pod in pods)[:5])
        return "OtherPluginsPods", f"pods of another device plugin still run here ({len(pods)}: {listed}); drain them"

    async def _create(self, client: Client) -> GPUNode:
        """Unless Git has made one, which has no owner and so outlives its Node."""
        name = self._cluster.node_name
        node = await client.get(kinds.NODES.path(name=name))
        if node is None:
            raise ApiError(404, f"there is no Node {name}; if that is not this node's name, set --node-name")
        owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": node["metadata"]["uid"]}
        body = {
            "apiVersion": names.API_VERSION,
            "kind": "GPUNode",
            "metadata": {"name": name, "ownerReferences": [owner]},
        }
        return GPUNode.model_validate(await client.create(kinds.GPU_NODES.path(), body))

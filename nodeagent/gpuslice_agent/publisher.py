"""Keeps the agent's half of the GPUNode's status current, writing only on a change."""

import asyncio
import logging
import time
from collections.abc import Sequence

from gpuslice_agent import news
from gpuslice_agent.inventory.monitor import Trouble
from gpuslice_agent.node import Node
from gpuslice_agent.runtime import Finding
from gpuslice_agent.usage.enforcement import unenforced
from gpuslice_crds import names
from gpuslice_crds.base import Json, Model, next_condition
from gpuslice_crds.node import (
    AGENT_READY,
    CLAIMS_SERVED,
    DEVICES_HEALTHY,
    DRIVER_INJECTED,
    RUNTIME_HARDENED,
    RUNTIME_HAS_CDI,
    AgentEndpoint,
    Device,
    GPUNode,
)
from gpuslice_kube import kinds
from gpuslice_kube.client import ApiError, Client

log = logging.getLogger(__name__)

FIELD_MANAGER = "gpuslice-agent"

_PAUSE_SECONDS = 0.25
"""Between two looks. A burst of pods makes many rounds, which seldom change anything here."""
_OUR_CONDITIONS = (AGENT_READY, DEVICES_HEALTHY, RUNTIME_HARDENED, RUNTIME_HAS_CDI, DRIVER_INJECTED, CLAIMS_SERVED)


class Publisher:
    def __init__(self, node: Node, endpoint: AgentEndpoint | None = None) -> None:
        self._node = node
        self._endpoint = endpoint

    async def run(self, client: Client) -> None:
        while True:
            next_round = self._node.courier.rounds.subscribe()
            try:
                if self._node.known:
                    await self.publish(client, self._node.trouble())
            except ApiError as error:
                log.warning("cannot publish the GPUNode: %s", error)
                await asyncio.sleep(1)
                continue
            await asyncio.sleep(_PAUSE_SECONDS)
            await news.wait(next_round, 60)

    async def publish(self, client: Client, trouble: Trouble) -> None:
        node = self._node
        status = (node.cluster.gpu_node or await self._create(client)).status
        devices = node.devices()
        ready = Finding(AGENT_READY, not trouble, *trouble or ("Serving", "the agent is serving"))
        findings = [ready, self._health(devices), *node.warnings()]
        conditions = [next_condition(status.conditions, *each, time.time()) for each in findings]
        lists: dict[str, Sequence[Model]] = {
            "devices": devices,
            "refused": tuple(sorted(node.courier.refused, key=lambda refusal: refusal.uid)),
            "overuse": tuple(node.meter.memory.overuse.values()),
            "unenforced": unenforced(node.store.deliveries, node.inspector.unenforced, node.meter.unmeasured),
            "unrecorded": tuple(node.courier.unrecorded),
        }
        if node.idlers.pods or status.idle:  # Left out otherwise, so that older CRDs still do.
            lists["idle"] = node.idlers.pods
        published = {each for each in status.conditions if each.type in _OUR_CONDITIONS}
        is_current = set(conditions) == published and status.agent_endpoint == self._endpoint
        if is_current and all(getattr(status, field) == items for field, items in lists.items()):
            return
        lists["conditions"] = conditions
        ours: Json = {field: [each.to_json() for each in items] for field, items in lists.items()}
        if self._endpoint:
            ours["agentEndpoint"] = self._endpoint.to_json()
        body = {"apiVersion": names.API_VERSION, "kind": "GPUNode", "status": ours}
        await client.apply(kinds.GPU_NODES.path("", node.cluster.node_name, "status"), body, manager=FIELD_MANAGER)

    def _health(self, devices: Sequence[Device]) -> Finding:
        sick = [f"{each.label}: {each.reason}" for each in devices if not each.healthy]
        if sick := [*sick, *self._node.monitor.inventory.nameless]:
            return Finding(DEVICES_HEALTHY, False, "Unhealthy", "; ".join(sick))
        return Finding(DEVICES_HEALTHY, True, "Healthy", "all devices are healthy")

    async def _create(self, client: Client) -> GPUNode:
        """Unless Git has made one, which has no owner and so outlives its Node."""
        name = self._node.cluster.node_name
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

"""The machines behind the Nodes that Karpenter's kwok provider creates: it plays their kubelets and agents."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from enum import IntEnum

from gpuslice_cli.autoscaler.templates import INSTANCE_TYPE
from gpuslice_crds import advertised, names
from gpuslice_crds.base import READY, next_condition
from gpuslice_kube import kinds
from gpuslice_kube.client import ApiError, connect
from gpuslice_sandbox import bare_nodes, hardware
from gpuslice_sandbox.fleet import FleetDevice, FleetNode

MODEL, CARD_MIB = "Tesla T4", 14910
SMALL, LARGE, UNCOUNTED = "t4.one", "t4.eight", "t4.uncounted"
"""The provider ignores the overlay for a node that is still starting. It takes the type's count of cards for the node's
handles, or for UNCOUNTED, which lists none, what the waiting pods asked for."""
CARDS = {SMALL: 1, LARGE: 8, UNCOUNTED: 1}
_PLAIN = {"cpu": "16", "memory": "64Gi", "pods": "110"}


def instance_types():
    """As a cloud describes them: of our names, it knows at most the count of cards."""
    where = {"karpenter.sh/capacity-type": "on-demand", "topology.kubernetes.io/zone": "a"}
    requirements = [{"key": key, "operator": "In", "values": [value]} for key, value in where.items()]
    return [
        {
            "name": name,
            "architecture": "amd64",
            "operatingSystems": ["linux"],
            "resources": _PLAIN | ({} if name == UNCOUNTED else {names.NVIDIA_GPU: str(cards)}),
            "offerings": [{"Price": cards, "Requirements": requirements}],
        }
        for name, cards in CARDS.items()
    ]


class Stage(IntEnum):
    """Of a machine's start, in the real order."""

    CREATED = 0
    KUBELET_READY = 1
    CARDS_PUBLISHED = 2
    HANDLES_REGISTERED = 3


class Machines:
    def __init__(self):
        self.up_to = Stage.HANDLES_REGISTERED
        """No machine gets further than this."""
        self.stages = {}
        self._renewed = {}
        self._stopped = False

    @contextmanager
    def running(self, kubeconfig):
        with ThreadPoolExecutor() as pool:
            played = pool.submit(asyncio.run, self._play(kubeconfig))
            try:
                yield self
            finally:
                self._stopped = True
                played.result()

    async def _play(self, kubeconfig):
        async with connect("machines", kubeconfig) as client:
            while not self._stopped:
                try:
                    for node in await client.items(kinds.NODES, labels="karpenter.sh/registered=true"):
                        await self._tend_node(client, node)
                    for pod in await client.items(kinds.PODS, fields="spec.nodeName!="):
                        await _tend_pod(client, pod)
                except ApiError as error:
                    if error.status not in (404, 409):  # Karpenter or the test has removed it meanwhile.
                        raise
                await asyncio.sleep(0.5)

    async def _tend_node(self, client, node):
        name = node["metadata"]["name"]
        if time.monotonic() >= self._renewed.get(name, 0) + 10:
            await bare_nodes.renew_lease(client, name)
            self._renewed[name] = time.monotonic()
        stage = self.stages.get(name, Stage.CREATED)
        if stage < self.up_to:
            await (_start_kubelet, _publish_cards, _register_handles)[stage](client, node)
            self.stages[name] = Stage(stage + 1)


def _cards(node):
    device = FleetDevice(model=MODEL, memory_mib=CARD_MIB, count=CARDS[node["metadata"]["labels"][INSTANCE_TYPE]])
    return hardware.cards_of(FleetNode.model_construct(name=node["metadata"]["name"], devices=(device,)))


async def _set_status(client, node, resources, **more):
    status = {"capacity": resources, "allocatable": resources, **more}
    await client.patch(kinds.NODES.path("", node["metadata"]["name"], "status"), {"status": status})


async def _start_kubelet(client, node):
    """The provider has put the waiting pods' requests on the Node. A real one starts with none of our names."""
    ready = next_condition((), READY, True, "KubeletReady", "The test plays kubelet.", time.time())
    await _set_status(client, node, dict.fromkeys(node["status"]["allocatable"]) | _PLAIN, conditions=[ready.to_json()])


async def _publish_cards(client, node):
    name = node["metadata"]["name"]
    owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": node["metadata"]["uid"]}
    await bare_nodes.publish(client, name, _cards(node))
    await client.patch(kinds.GPU_NODES.path(name=name), {"metadata": {"ownerReferences": [owner]}})


async def _register_handles(client, node):
    await _set_status(client, node, dict.fromkeys(advertised.handles_of(_cards(node)), str(names.SLOTS_PER_HANDLE)))


async def _tend_pod(client, pod):
    metadata = pod["metadata"]
    path = kinds.PODS.path(metadata["namespace"], metadata["name"])
    if "deletionTimestamp" in metadata:
        await client.patch(f"{path}/status", {"status": {"phase": "Succeeded"}})
    elif pod["status"]["phase"] == "Pending":
        await client.patch(f"{path}/status", {"status": {"phase": "Running"}})

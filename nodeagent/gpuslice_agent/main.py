"""Runs the agent until it is told to stop."""

import asyncio
import signal
from contextlib import closing, suppress

from gpuslice_agent import endpoints
from gpuslice_agent.cluster import Cluster
from gpuslice_agent.kubelet.plugin import remove_old_sockets
from gpuslice_agent.limits.limiter import Limiter
from gpuslice_agent.lock import NodeLock
from gpuslice_agent.news import News
from gpuslice_agent.node import Node
from gpuslice_agent.presence import Presence
from gpuslice_agent.publisher import FIELD_MANAGER, Publisher
from gpuslice_agent.settings import Settings
from gpuslice_kube.client import ApiError, Client, connect

_LAST_CALL_SECONDS = 1.0
"""Pods that were bound just before the node closed still need their tickets."""


async def run(settings: Settings) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)

    limiter, inputs = Limiter(settings.state_dir, settings.context_mib), News()
    cluster = Cluster(settings.node_name, inputs.announce)
    status = endpoints.Status(cluster)
    with closing(NodeLock(settings.state_dir)) as lock:
        if not settings.standby:
            lock.take()
        async with (
            endpoints.serving(status, settings.metrics_address, settings.metrics_port),
            connect(FIELD_MANAGER) as client,
            asyncio.TaskGroup() as group,
        ):
            # A standby lists the cluster meanwhile, so that it can serve the moment that it has the lock.
            tasks = [group.create_task(each) for each in (cluster.run(client), stop.wait(), lock.wait())]
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            if not stop.is_set():
                for folder in settings.device_plugin_dirs:
                    remove_old_sockets(folder)
                node = Node(settings, cluster, limiter, inputs)
                status.follow(node)
                await _serve(node, Publisher(node, settings.endpoint), status.presence, client, stop, lock)
            for task in tasks:
                task.cancel()


async def _serve(
    node: Node, publisher: Publisher, presence: Presence, client: Client, stop: asyncio.Event, lock: NodeLock
) -> None:
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(loop) for loop in node.loops()]
        reports = [
            group.create_task(each) for each in (publisher.run(client), presence.follow(node.is_connected, node.inputs))
        ]
        await stop.wait()

        for task in reports:
            task.cancel()
        with suppress(ApiError, TimeoutError):
            await asyncio.wait_for(publisher.publish(client, ("Stopped", "the agent was stopped")), 3)
        await asyncio.sleep(_LAST_CALL_SECONDS)
        for task in tasks:
            task.cancel()
        lock.close()  # Nothing is delivered after this, so a standby can start while our sockets are closing.

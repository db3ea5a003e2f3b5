"""Puts the agent together, and runs it until it is told to stop."""

import asyncio
import signal
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gpuslice_agent.cluster import Cluster
from gpuslice_agent.delivery.courier import Courier
from gpuslice_agent.delivery.gate import Gate
from gpuslice_agent.delivery.store import Store
from gpuslice_agent.inventory.monitor import Monitor
from gpuslice_agent.kubelet import checkpoint
from gpuslice_agent.kubelet.plugin import Plugin, remove_old_sockets
from gpuslice_agent.lock import only_agent
from gpuslice_agent.news import News
from gpuslice_agent.publisher import FIELD_MANAGER, Publisher, Trouble
from gpuslice_agent.vendors.nvidia import Nvidia
from gpuslice_crds import names
from gpuslice_kube.client import ApiError, connect

_LAST_CALL_SECONDS = 1.0
"""Pods that were bound just before the node closed still need their tickets."""


@dataclass(frozen=True)
class Settings:
    node_name: str
    device_plugin_dir: Path
    state_dir: Path
    cdi_dir: Path
    sysfs: Path


async def run(settings: Settings) -> None:
    with only_agent(settings.state_dir):
        remove_old_sockets(settings.device_plugin_dir)
        await _serve(settings)


async def _serve(settings: Settings) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)

    inputs = News()
    vendor = Nvidia(settings.sysfs, [settings.cdi_dir, Path("/etc/cdi")])
    cluster = Cluster(settings.node_name, inputs.announce)
    monitor = Monitor(vendor, settings.state_dir, inputs.announce)
    store = Store(settings.state_dir, settings.cdi_dir)
    courier = Courier(store, cluster, monitor, vendor, settings.device_plugin_dir / checkpoint.FILE_NAME, inputs)
    gate = Gate(courier)
    plugins = [Plugin(handle, settings.device_plugin_dir, gate, inputs.announce) for handle in names.HANDLES]
    publisher = Publisher(cluster, monitor, courier, partial(_kubelet_trouble, settings.device_plugin_dir, plugins))

    async with connect(FIELD_MANAGER) as client, asyncio.TaskGroup() as group:
        # The plugins wait for neither driver nor API server: kubelet fails the pods that it finds no plugin for.
        loops = [*(plugin.run() for plugin in plugins), courier.run(), monitor.run(), cluster.run(client)]
        tasks = [group.create_task(loop) for loop in loops]
        publishing = group.create_task(publisher.run(client))
        await stop.wait()

        publishing.cancel()
        with suppress(ApiError, TimeoutError):
            await asyncio.wait_for(publisher.publish(client, ("Stopped", "the agent was stopped")), 3)
        await asyncio.sleep(_LAST_CALL_SECONDS)
        for task in tasks:
            task.cancel()


def _kubelet_trouble(folder: Path, plugins: list[Plugin]) -> Trouble:
    if not folder.is_dir():
        return "KubeletNotFound", f"there is no folder {folder}; set --device-plugin-dir to kubelet's"
    if any(plugin.awaited for plugin in plugins):
        return "NotRegistered", f"kubelet has not connected to the agent's sockets in {folder}"
    return None

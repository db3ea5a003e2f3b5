"""Puts the agent together, and runs it until it is told to stop."""

import asyncio
import signal
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gpuslice_agent.cluster import Cluster
from gpuslice_agent.delivery.courier import Courier
from gpuslice_agent.delivery.gate import Gate
from gpuslice_agent.delivery.store import Store
from gpuslice_agent.inventory.monitor import Monitor, stored_inventory, this_boots
from gpuslice_agent.kubelet import checkpoint
from gpuslice_agent.kubelet.handles import Handles
from gpuslice_agent.kubelet.plugin import remove_old_sockets
from gpuslice_agent.lock import only_agent
from gpuslice_agent.news import News
from gpuslice_agent.publisher import FIELD_MANAGER, Publisher
from gpuslice_agent.vendors.ascend import Ascend
from gpuslice_agent.vendors.installed import Installed
from gpuslice_agent.vendors.nvidia import Nvidia
from gpuslice_agent.vendors.vendor import Vendor
from gpuslice_crds.base import VENDORS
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
    vendors: tuple[str, ...] = VENDORS
    ascend_root: Path = Path("/")


async def run(settings: Settings) -> None:
    with only_agent(settings.state_dir):
        remove_old_sockets(settings.device_plugin_dir)
        await _serve(settings)


async def _serve(settings: Settings) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)

    inputs = News()
    stored = stored_inventory(settings.state_dir)
    vendor = Installed(_vendors(settings), {device.vendor for device in this_boots(stored).devices})
    cluster = Cluster(settings.node_name, inputs.announce)
    monitor = Monitor(vendor, settings.state_dir, inputs.announce)
    store = Store(settings.state_dir, settings.cdi_dir)
    courier = Courier(store, cluster, monitor, vendor, settings.device_plugin_dir / checkpoint.FILE_NAME, inputs)
    # The devices of the last run say which handles to register before any driver has answered.
    expected = tuple(device for device in stored.devices if device.vendor in settings.vendors)
    handles = Handles(settings.device_plugin_dir, Gate(courier), lambda: expected + monitor.inventory.devices, inputs)
    publisher = Publisher(cluster, monitor, courier, lambda: handles.trouble)

    async with connect(FIELD_MANAGER) as client, asyncio.TaskGroup() as group:
        # The plugins wait for neither driver nor API server: kubelet fails the pods that it finds no plugin for.
        loops = [handles.run(), courier.run(), monitor.run(), cluster.run(client)]
        tasks = [group.create_task(loop) for loop in loops]
        publishing = group.create_task(publisher.run(client))
        await stop.wait()

        publishing.cancel()
        with suppress(ApiError, TimeoutError):
            await asyncio.wait_for(publisher.publish(client, ("Stopped", "the agent was stopped")), 3)
        await asyncio.sleep(_LAST_CALL_SECONDS)
        for task in tasks:
            task.cancel()


def _vendors(settings: Settings) -> dict[str, Vendor]:
    known: dict[str, Vendor] = {
        "nvidia": Nvidia(settings.sysfs, [settings.cdi_dir, Path("/etc/cdi")]),
        "ascend": Ascend(settings.sysfs, settings.ascend_root),
    }
    return {name: vendor for name, vendor in known.items() if name in settings.vendors}

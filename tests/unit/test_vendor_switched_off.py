"""An agent that is restarted without a vendor whose devices it has shown in this boot."""

import asyncio

import pytest

from gpuslice_agent.inventory.health import Inventory
from gpuslice_agent.inventory.monitor import this_boots
from gpuslice_agent.limits.limiter import Limiter
from gpuslice_agent.news import News
from gpuslice_agent.node import Node
from gpuslice_agent.settings import Settings
from tests.unit.test_courier import CARD, PLUGINS, after_a_round, host, listed, our_specs, put  # noqa: F401
from tests.unit.test_nvidia_toolkit import PER_CARD

NPU = CARD.changed(uuid="npu-1", index=1, vendor="ascend", model="910B4")


def restarted(root, vendors, cluster):
    """After its first round, which need not wait for a driver's answer."""
    folders = {"state_dir": root / "state", "cdi_dir": root / "run/cdi", "sysfs": root / "sys", "ascend_root": root}
    unset = {"driver_root": None, "toolkit_config": None, "metrics_address": "", "metrics_port": 0, "standby": False}
    settings = Settings(
        node_name="n",
        device_plugin_dirs=(root / PLUGINS,),
        vendors=vendors,
        host_root=root,
        context_mib=256,
        **folders | unset,
    )

    async def play():
        node = Node(settings, cluster, Limiter(settings.state_dir, 256), News())
        await node.courier._round()
        return node

    return asyncio.run(play())


@pytest.mark.parametrize("api_server_answers", [True, False])
@pytest.mark.parametrize(("vendor", "served"), [("ascend", NPU), ("nvidia", CARD)])
def test_it_serves_the_rest_and_leaves_what_runs_alone(host, vendor, served, api_server_answers):  # noqa: F811
    put(host, PER_CARD)
    after_a_round(host, listed())
    (running,) = our_specs(host)
    shown = this_boots(Inventory()).changed(devices=(CARD, NPU), faults={CARD.uuid: "Xid 79"})
    put(host, {"/state/inventory.json": shown.model_dump_json(by_alias=True)})
    cluster = listed()
    cluster.pods.listed = api_server_answers

    node = restarted(host, (vendor,), cluster)

    assert node.monitor.inventory == shown.changed(devices=(served,))
    assert (our_specs(host), len(node.store.deliveries)) == ([running], 1)

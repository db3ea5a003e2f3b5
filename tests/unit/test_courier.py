"""The courier's rounds on a sample host, with what the API server and the driver say filled in by hand."""

import asyncio
import json
import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from gpuslice_agent import runtime
from gpuslice_agent.cluster import Cluster, _Node
from gpuslice_agent.delivery.decision import local_pod
from gpuslice_agent.inventory.health import Inventory
from gpuslice_agent.kubelet import checkpoint, tickets
from gpuslice_agent.limits.limiter import Limiter
from gpuslice_agent.news import News
from gpuslice_agent.node import Node
from gpuslice_agent.settings import Settings
from gpuslice_crds.node import GPUNode
from tests.support.manifests import pod
from tests.unit import test_delivery
from tests.unit.test_delivery import bound, entry
from tests.unit.test_nvidia_toolkit import (
    CDI_MODE,
    CONTAINERD,
    DRIVER,
    HOSTS_CONFIG,
    MANAGEMENT,
    NVIDIA_IS_DEFAULT,
    OPERATORS_CONFIG,
    PER_CARD,
)

CARD = test_delivery.CARD.changed(uuid="GPU-00000000-0000-0000-0000-00000000000a")
PLUGINS = "var/lib/kubelet/device-plugins"


@pytest.fixture
def host(tmp_path, monkeypatch):
    """Kubelet has admitted one pod there."""
    monkeypatch.setattr(runtime, "_running_containerds_configs", lambda: [Path(CONTAINERD)])
    admitted = {"Data": {"PodDeviceEntries": [entry(tickets.new_cdi_name(), ContainerName="main")]}}
    put(tmp_path, {f"/{PLUGINS}/{checkpoint.FILE_NAME}": json.dumps(admitted)})
    return tmp_path


def put(host, files):
    for path, text in files.items():
        (host / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        (host / path[1:]).write_text(text)


def listed(whole=False, **spec):
    devices = [{"uuid": CARD.uuid, "index": 0, "memoryMiB": 8000 if whole else 1000, "compute": 0, "whole": whole}]
    body = pod("p", gpu=1, spec=spec)
    body["metadata"] |= {"uid": "p", "namespace": "team"}
    cluster = Cluster("n", lambda: None)
    for mirror, only in [
        (cluster.pods, {"p": local_pod(body)}),
        (cluster.allocations, {"a": bound("a", 0, "p", devices=devices)}),
        (cluster.gpu_nodes, {"n": GPUNode.model_validate({"metadata": {"name": "n"}})}),
        (cluster._nodes, {"n": _Node("containerd://2.1.0", None)}),
    ]:
        mirror.by_uid, mirror.listed = only, True
    return cluster


def after_a_round(host, cluster):
    """A newly started agent."""
    settings = Settings(
        node_name="n",
        device_plugin_dirs=(host / PLUGINS,),
        state_dir=host / "state",
        cdi_dir=host / "run/cdi",
        sysfs=host / "sys",
        vendors=("nvidia",),
        host_root=host,
        driver_root=None,
        ascend_root=host,
        toolkit_config=None,
        context_mib=256,
        metrics_address="",
        metrics_port=0,
        standby=False,
    )

    async def play():
        node = Node(settings, cluster, Limiter(settings.state_dir, 256), News())
        node.monitor.inventory, node.monitor.has_read = Inventory(devices=(CARD,)), True
        await node.courier._round()
        return node

    return asyncio.run(play())


def our_specs(host):
    return [path.read_text() for path in host.glob("run/cdi/gpuslice*.json")]


@pytest.mark.parametrize("files", [MANAGEMENT | {OPERATORS_CONFIG: CDI_MODE}, PER_CARD | {HOSTS_CONFIG: ""}])
def test_a_spec_for_a_driver_that_has_gone_is_withdrawn_before_the_api_server_answers(host, files):
    put(host, files)
    after_a_round(host, listed())
    assert our_specs(host)

    for library in DRIVER:
        (host / library[1:]).unlink()
    node = after_a_round(host, Cluster("n", lambda: None))

    assert (our_specs(host), len(node.store.deliveries)) == ([], 1)


@pytest.mark.parametrize("files", [MANAGEMENT | {OPERATORS_CONFIG: CDI_MODE}, NVIDIA_IS_DEFAULT | {HOSTS_CONFIG: ""}])
def test_a_good_spec_stays_as_it_is_while_the_api_server_is_away(host, files):
    """Only the API server tells of the pod's runtime class, and of the node's runtime."""
    put(host, files)
    after_a_round(host, listed())
    (written,) = our_specs(host)

    after_a_round(host, Cluster("n", lambda: None))

    assert our_specs(host) == [written]


@pytest.mark.parametrize(
    ("noexec", "host_users", "whole", "starts"),
    [(True, False, False, False), (True, False, True, True), (True, True, False, True), (False, False, False, True)],
)
def test_a_slice_waits_where_its_user_namespace_would_keep_the_limiter_from_loading(
    host, monkeypatch, noexec, host_users, whole, starts
):
    put(host, PER_CARD)
    monkeypatch.setattr(os, "statvfs", lambda _: SimpleNamespace(f_flag=os.ST_NOEXEC * noexec))

    node = after_a_round(host, listed(whole, hostUsers=host_users))

    assert bool(our_specs(host)) is starts
    assert any("agent.stateDir" in each.message for each in node.warnings()) is noexec
    if not starts:
        assert f"{host}/state is mounted noexec" in node.courier.waits["p"].message

"""Slices on a node of NVIDIA's GPU Operator: its runtime class, its late toolkit, and its driver upgrades."""

import pytest
import yaml

from gpuslice_sandbox.errors import SandboxError
from gpuslice_sandbox.gpu_operator.stack import DRIVER_ROOT, SPEC, Stack
from tests.support.cluster import condition, eventually
from tests.support.commands import findings
from tests.support.manifests import UNTIL_TOLD, container, deployment, pod
from tests.support.node_files import on_node

NODES = ["two-24g"]
NODE = NODES[0]
TOOLKIT = f"toolkit/{NODE}"
WORK = "exec use-gpu take=64 hold"


def gpus_in(cluster, name):
    done = cluster.kubectl("exec", name, "--", "list-gpus")
    assert done.returncode == 0, done.stderr
    return [line.split()[0] for line in done.stdout.splitlines()]


def of_class(runtime_class, name, *containers, **amounts):
    body = pod(name, *containers, **amounts)
    body["spec"]["runtimeClassName"] = runtime_class
    return body


def test_a_pod_starts_with_or_without_the_runtime_class_and_sees_only_its_card(cluster):
    cluster.create(pod("plain", mem=1000), of_class("nvidia", "classy", mem=1000))

    for name in ("plain", "classy"):
        uuid = cluster.received(name)["GPUSLICE_DEVICES"]
        assert gpus_in(cluster, name) == [uuid]
    assert cluster.received("plain")["NVIDIA_VISIBLE_DEVICES"].startswith("GPU-")
    assert cluster.received("classy")["NVIDIA_VISIBLE_DEVICES"] == "void"


def test_the_runtime_class_itself_knows_all_cards_but_no_single_one(cluster):
    def naming(name, value):
        return of_class("nvidia", name, container() | {"env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": value}]})

    uuid = cluster.devices(NODE)[0]["uuid"]
    cluster.create(naming("all", "all"), naming("one", uuid))

    assert cluster.report("all")[1] == {"/dev/nvidia0", "/dev/nvidia1"}
    cluster.event("one", f"unresolvable CDI devices management.nvidia.com/gpu={uuid}")


def test_with_no_toolkit_pods_wait_and_are_told_why(cluster):
    cluster.sandbox.kill(TOOLKIT)
    try:
        eventually(lambda: condition(cluster.get("GPUNode", NODE))["reason"] == "ToolkitNotReady")
        pinned = pod("pinned", mem=1000)
        pinned["spec"]["nodeName"] = NODE
        cluster.create(pod("placed", mem=1000), pinned)

        cluster.unschedulable("placed", "NVIDIA's container toolkit")
        cluster.event("pinned", "NVIDIA's container toolkit")
        assert ("fault", "agents") in [(each["level"], each["check"]) for each in findings(cluster)[1]]
        assert not any("/etc/cdi" in each["remedy"] for each in findings(cluster)[1])
    finally:
        cluster.sandbox.start(TOOLKIT)

    for name in ("placed", "pinned"):
        uuid = cluster.received(name)["GPUSLICE_DEVICES"]
        assert gpus_in(cluster, name) == [uuid]


def test_a_container_that_restarts_while_there_is_no_toolkit_waits_too(cluster):
    cluster.create(pod("again", container(then=UNTIL_TOLD, mem=1000), spec={"terminationGracePeriodSeconds": 1}))
    uuid = cluster.received("again")["GPUSLICE_DEVICES"]
    cluster.sandbox.kill(TOOLKIT)
    try:
        cluster.let_go("again")
        cluster.event("again", "NVIDIA's container toolkit")
    finally:
        cluster.sandbox.start(TOOLKIT)

    assert eventually(lambda: gpus_in(cluster, "again")) == [uuid]


def test_after_a_reboot_nothing_starts_before_a_late_toolkit(cluster):
    def running():
        pods = [each for each in cluster.list("Pod") if "running" in str(each["status"].get("containerStatuses"))]
        return [each["metadata"]["name"] for each in pods if each["status"]["phase"] == "Running"]

    # A Deployment, since kubelet fails the pods that it reaches before the agent has registered.
    cluster.create(deployment(pod("server", mem=1000)))
    eventually(running)

    cluster.sandbox.kill(f"node/{NODE}")
    cluster.sandbox.start(f"node/{NODE}")
    cluster.sandbox.kill(TOOLKIT)
    try:
        eventually(lambda: any("NVIDIA's container toolkit" in each["message"] for each in cluster.list("Event")))
        assert not list(on_node(cluster, NODE, "/run/cdi").glob("*.json"))
    finally:
        cluster.sandbox.start(TOOLKIT)

    assert len(eventually(lambda: gpus_in(cluster, running()[0]))) == 1
    cluster.empty()


def test_an_upgrade_evicts_every_holder_and_they_return_on_the_new_driver_despite_a_leftover_spec(cluster):
    stack = Stack(cluster.sandbox.layout, NODE)
    leftover = stack.path(SPEC.with_name("k8s.device-plugin.nvidia.com-gpu.yaml"))
    uuids = [{"name": each["uuid"], "containerEdits": {"env": ["LEFT=over"]}} for each in cluster.devices(NODE)]
    old_spec = stack.management_spec() | {"kind": "k8s.device-plugin.nvidia.com/gpu", "devices": uuids}
    aliyun = container(then=WORK) | {"resources": {"limits": {"aliyun.com/gpu-mem": 2}}}
    cluster.create(deployment(pod("hami", container(then=WORK, mem=1000))), deployment(pod("aliyun", aliyun)))

    def running():
        names = [each["metadata"]["name"] for each in cluster.list("Pod") if each["status"]["phase"] == "Running"]
        return len(names) == 2 and set(names)

    before = eventually(running)
    leftover.write_text(yaml.safe_dump(old_spec))
    try:
        version = cluster.sandbox.upgrade_driver(NODE)

        after = eventually(running)
        assert after.isdisjoint(before)
        for name in after:
            uuid = cluster.received(name)["GPUSLICE_DEVICES"]
            assert gpus_in(cluster, name) == [uuid]
            assert f"libcuda.so.{version}" in cluster.kubectl("exec", name, "--", "cat", "/proc/1/maps").stdout
        message = condition(cluster.get("GPUNode", NODE), "DriverInjected")["message"]
        assert SPEC.name in message.partition("skipped")[0]
        assert leftover.name in message.partition("skipped")[2]
    finally:
        leftover.unlink()


def test_an_upgrade_fails_while_a_pod_that_it_cannot_see_holds_the_driver(cluster):
    hidden = container(then=WORK) | {"env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]}
    cluster.create(of_class("nvidia", "hidden", hidden))
    cluster.report("hidden")
    try:
        with pytest.raises(SandboxError, match="in use by use-gpu"):
            cluster.sandbox.upgrade_driver(NODE)
        assert cluster.get("Node", NODE)["spec"]["unschedulable"]
        assert on_node(cluster, NODE, DRIVER_ROOT).exists()
    finally:
        cluster.patch("Node", NODE, {"spec": {"unschedulable": None}})
        cluster.sandbox.start(TOOLKIT)

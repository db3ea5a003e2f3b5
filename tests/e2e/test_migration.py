"""Life beside another device plugin: on the next node, and on ours."""

import json

from tests.support import plain_plugin
from tests.support.cluster import condition, eventually, throughout
from tests.support.manifests import FOREIGN, container, pod

NODES = ["one-24g", "theirs"]
STACK = "host"  # The plugin that is replaced names each card in a CDI spec.
OPTED_OUT = {"gpuslice.dev/managed": "false"}


def readiness(cluster, reason):
    def check():
        ready = condition(cluster.get("GPUNode", "one-24g"))
        assert ready["reason"] == reason, ready
        return ready["message"]

    return eventually(check)


def offers(cluster, node, cards):
    eventually(lambda: cluster.get("Node", node)["status"]["allocatable"]["nvidia.com/gpu"] == str(cards))


def registrations(cluster):
    return cluster.sandbox.part("agent/one-24g").log.read_text().count("registered nvidia.com/gpu")


def test_what_stays_with_the_other_plugin_is_untouched(cluster):
    taint = {"key": "gpuslice.dev/managed", "effect": "NoSchedule"}
    cluster.patch("Node", "one-24g", {"spec": {"taints": [taint]}})
    with plain_plugin.running(cluster.sandbox, "theirs", cards=2):
        cluster.create(pod("old", gpu=1, labels=OPTED_OUT))
        cluster.in_phase("Pod", "old", "Running")
        cluster.create(pod("ours", gpu=1))
        cluster.received("ours")
        cluster.create(pod("ours-too", gpu=1, spec=FOREIGN))
        cluster.unschedulable("ours-too", "Insufficient gpuslice.dev/share")
        cluster.create(pod("new", gpu=1, labels={"hami.io/webhook": "ignore"}))

        assert cluster.report("old")[1] | cluster.report("new")[1] == {"/dev/nvidia0", "/dev/nvidia1"}
        theirs = cluster.list("Pod", fieldSelector="spec.nodeName=theirs")
        assert [each["metadata"]["name"] for each in theirs] == ["new", "old"]
        for body in (*theirs, cluster.get("Node", "theirs")):
            body["metadata"]["labels"].pop("gpuslice.dev/managed", None)
            body["metadata"].pop("managedFields")
            assert "gpuslice" not in json.dumps(body)
        assert cluster.get("GPUNode", "theirs") is None
        assert not list(cluster.sandbox.layout.node("theirs").rglob("*gpuslice*"))
    cluster.patch("Node", "one-24g", {"spec": {"taints": None}})


def test_a_plugin_that_takes_our_name_closes_the_node_until_it_has_gone(cluster):
    before = registrations(cluster)
    with plain_plugin.running(cluster.sandbox, "one-24g", cards=1):
        assert "(plain.sock) has registered nvidia.com/gpu" in readiness(cluster, "RivalPlugin")
        cluster.create(pod("patient", on="one-24g", mem=4000))
        cluster.unschedulable("patient", "another device plugin")
        throughout(3, lambda: registrations(cluster) == before and not cluster.list("GPUAllocation"))

    assert cluster.memory_of("patient") == 4000


def test_a_node_is_taken_over_only_after_the_old_plugin_and_its_pods(cluster):
    cluster.sandbox.kill("understudy/one-24g")
    cluster.sandbox.kill("agent/one-24g")
    offers(cluster, "one-24g", 0)
    with plain_plugin.running(cluster.sandbox, "one-24g", cards=1):
        offers(cluster, "one-24g", 1)
        before = registrations(cluster)
        cluster.sandbox.start("agent/one-24g")
        cluster.sandbox.start("understudy/one-24g")
        readiness(cluster, "RivalPlugin")
        cluster.create(pod("old", container(gpu=1), on="one-24g", labels=OPTED_OUT))
        old = cluster.in_phase("Pod", "old", "Running")["status"]["containerStatuses"]
        assert registrations(cluster) == before

    assert f"{cluster.namespace}/old" in readiness(cluster, "OtherPluginsPods")
    cluster.create(pod("patient", on="one-24g", mem=4000))
    cluster.unschedulable("patient", "pods of another device plugin still run here")
    assert cluster.get("Pod", "old")["status"]["containerStatuses"] == old
    assert cluster.list("GPUAllocation") == []

    cluster.delete("Pod", "old")
    assert cluster.memory_of("patient") == 4000

"""Records that are lost, deleted or restored while containers run; and the tenants of a card that fails."""

import pytest

from tests.node.agents import container_id
from tests.support.cluster import Cluster, condition, eventually
from tests.support.manifests import allocation, container, pod

NODES = ["two-24g"]
NODE = NODES[0]


def as_backed_up(body):
    kept = {key: value for key, value in body["metadata"].items() if key in ("name", "labels", "annotations")}
    return {"apiVersion": body["apiVersion"], "kind": body["kind"], "metadata": kept, "spec": body["spec"]}


def lose_allocations(cluster):
    for name in (each["metadata"]["name"] for each in cluster.list("GPUAllocation")):
        cluster.patch("GPUAllocation", name, {"metadata": {"finalizers": None}})
        cluster.delete("GPUAllocation", name)
    assert not cluster.list("GPUAllocation")


def user(name, mib):
    return pod(name, container(then=f"exec use-gpu take={mib} hold"), uses="shared")


def says(cluster, name):
    return eventually(lambda: "take=" in (log := cluster.kubectl("logs", name).stdout) and log.splitlines()[-1])


@pytest.mark.parametrize("own_are_restored", [True, False], ids=["all", "declared-only"])
def test_a_restore_without_status_and_owners_ends_with_every_container_on_record(cluster, own_are_restored):
    # The tenants get the second card, which is not where a new placement would put them.
    cluster.create(pod("filler", gpu=1))
    cluster.bound("filler")
    cluster.create(allocation("shared", memory="8Gi", sharing="Shared"), pod("own", mem=16000), user("first", 5000))
    running = {name: container_id(cluster, name) for name in ("own", "first")}
    assert says(cluster, "first") == "take=5000: ok"
    cluster.delete("Pod", "filler")
    cluster.allocated(NODE, 16000 + 8192)
    cluster.create(pod("waiter", gpu=2, mem=1000))
    cluster.unschedulable("waiter")
    backup = [*cluster.list("GPUAllocation"), *cluster.list("GPUNode")]

    for part in ("operator", f"agent/{NODE}"):
        cluster.sandbox.kill(part)
    lose_allocations(cluster)
    cluster.delete("GPUNode", NODE)
    cluster.create(*(as_backed_up(e) for e in backup if own_are_restored or "labels" not in e["metadata"]))
    cluster.sandbox.start("operator")
    eventually(lambda: condition(cluster.allocations_of("own")["main"])["reason"] == "Recovering")
    cluster.sandbox.start(f"agent/{NODE}")

    for name in running:
        eventually(lambda name=name: cluster.received(name))
    eventually(lambda: cluster.get("GPUNode", NODE)["status"]["unrecorded"] == [])
    cluster.allocated(NODE, 16000 + 8192)
    assert "nodeName" not in cluster.get("Pod", "waiter")["spec"]
    cluster.create(user("second", 5000))
    assert says(cluster, "second") != "take=5000: ok", "it must share the first one's budget"
    assert {name: container_id(cluster, name) for name in running} == running

    cluster.delete("Pod", "own")
    assert cluster.received("waiter")["GPUSLICE_MEMORY_MIB"] == "1000,1000"


def test_a_record_that_contradicts_a_running_container_is_corrected(cluster):
    cluster.create(pod("steady", mem=16000))
    cluster.received("steady")
    held = cluster.allocations_of("steady")["main"]
    (right,) = held["status"]["devices"]
    other = cluster.devices(NODE)[1 - right["index"]]

    wrong = {"devices": [right | {"uuid": other["uuid"], "index": other["index"]}]}
    cluster.patch("GPUAllocation", f"{held['metadata']['name']}/status", {"status": wrong})
    eventually(lambda: cluster.bound("steady")["devices"] == [right])


def test_a_deleted_gpunode_comes_back_with_its_slices(cluster):
    cluster.create(pod("steady", mem=20000), allocation("kept", memory="1Gi"))
    running, kept = container_id(cluster, "steady"), cluster.in_phase("GPUAllocation", "kept", "Bound")
    old = cluster.get("GPUNode", NODE)["metadata"]["uid"]

    cluster.delete("GPUNode", NODE)
    eventually(lambda: cluster.get("GPUNode", NODE)["metadata"]["uid"] != old)
    cluster.create(pod("after", mem=20000))

    assert cluster.received("after")["GPUSLICE_DEVICES"] != cluster.received("steady")["GPUSLICE_DEVICES"]
    cluster.allocated(NODE, 41024)
    assert container_id(cluster, "steady") == running
    assert cluster.get("GPUAllocation", "kept")["status"]["devices"] == kept["status"]["devices"]


def test_a_deleted_namespace_gives_its_slices_back(cluster):
    doomed = Cluster(cluster.sandbox, has_kubelets=True)
    doomed.create(allocation("kept", memory="20Gi"), pod("user", uses="kept"), pod("own", mem=20000))
    doomed.received("user"), doomed.received("own")
    doomed.create(allocation("pending", memory="20Gi"), pod("pinned", mem=20000, spec={"nodeName": NODE}))
    cluster.create(pod("heir", gpu=2))

    cluster.delete("Namespace", doomed.namespace)
    cluster.received("heir")
    eventually(lambda: cluster.get("Namespace", doomed.namespace) is None)


def test_only_the_tenants_of_a_failed_card_are_told(cluster, fault):
    cluster.create(pod("bystander", mem=20000))
    cluster.received("bystander")
    cluster.create(pod("tenant", mem=20000))
    (held,) = cluster.bound("tenant")["devices"]
    cluster.create(allocation("kept", memory="1Gi", uuids=[held["uuid"]]), pod("user", uses="kept"))
    cluster.create(allocation("mobile", memory="1Gi", uuids=[held["uuid"]]), pod("left-behind", uses="mobile"))
    running = {name: container_id(cluster, name) for name in ("tenant", "user", "left-behind")}
    cluster.patch("GPUAllocation", "mobile", {"spec": {"uuids": None}})

    fault(NODE, held["index"], "xid=48")
    for name in running:
        assert f"GPU {held['index']}" in cluster.event(name, "Xid 48")
    assert condition(cluster.allocations_of("tenant")["main"])["reason"] == "DeviceFailed"
    assert condition(cluster.allocations_of("bystander")["main"])["status"] == "True"

    fault(NODE, held["index"], "clear")
    eventually(lambda: condition(cluster.allocations_of("tenant")["main"])["status"] == "True")
    assert {name: container_id(cluster, name) for name in running} == running


@pytest.mark.parametrize("seen_gone", [False, True], ids=["at-once", "after-its-pods"])
def test_a_node_that_is_deleted_and_registers_again_serves_as_before(cluster, seen_gone):
    cluster.create(allocation("kept", memory="1Gi"), pod("old", mem=20000))
    cluster.received("old")
    node = cluster.get("Node", NODE)

    cluster.sandbox.kill(f"kubelet/{NODE}")
    cluster.delete("Node", NODE)
    eventually(lambda: cluster.get("GPUNode", NODE) is None)
    if seen_gone:
        cluster.delete("Pod", "old", force=True)  # As Kubernetes' own collector does after 40 s.
        eventually(lambda: [each["metadata"]["name"] for each in cluster.list("GPUAllocation")] == ["kept"])
    cluster.sandbox.start(f"kubelet/{NODE}")
    # The sandbox's kubelets leave their labels and address to a cloud provider.
    eventually(lambda: cluster.patch("Node", f"{NODE}/status", {"status": {"addresses": node["status"]["addresses"]}}))
    cluster.patch("Node", NODE, {"metadata": {"labels": node["metadata"]["labels"]}, "spec": {"taints": None}})

    cluster.create(pod("new", mem=20000), pod("user", uses="kept"))
    for name in ("new", "user") if seen_gone else ("new", "user", "old"):
        cluster.received(name)
    cluster.allocated(NODE, 21024 if seen_gone else 41024)
    assert cluster.get("Node", NODE)["status"]["capacity"]["gpuslice.dev/memory"] == "49152"

"""Ascend NPUs, a GPU with unified memory, and cards in MIG mode."""

from tests.node.agents import with_flags
from tests.support.cluster import condition, eventually
from tests.support.manifests import FOREIGN, allocation, container, deployment, pod

NODES = ["eight-npus", "one-npu", "unified", "partly-mig"]


def running(cluster, count):
    def names():
        found = cluster.list("Pod", fieldSelector="status.phase=Running")
        return len(found) == count and [each["metadata"]["name"] for each in found]

    return eventually(names)


def the_pending_one(cluster):
    return eventually(lambda: cluster.list("Pod", fieldSelector="status.phase=Pending")[0]["metadata"]["name"])


def test_pods_created_together_under_a_foreign_scheduler_each_get_another_npu(cluster):
    cluster.create(deployment(pod("train", on="eight-npus", npu=1, spec=FOREIGN), replicas=2))
    for replicas in (2, 8):
        cluster.patch("Deployment", "train", {"spec": {"replicas": replicas}})
        names = running(cluster, replicas)
        assert len({cluster.received(name)["ASCEND_VISIBLE_DEVICES"] for name in names}) == replicas

    shown = cluster.kubectl("exec", names[0], "--", "ls", "/dev/davinci_manager", "/usr/local/dcmi/libdcmi.so")
    assert shown.returncode == 0, shown.stderr

    cluster.patch("Deployment", "train", {"spec": {"replicas": 9}})
    ninth = the_pending_one(cluster)
    cluster.unschedulable(ninth, "Insufficient gpuslice.dev/share")
    freed = cluster.received(names[0])["ASCEND_VISIBLE_DEVICES"]
    for kind in ("deployment", "replicaset"):  # So that no new pod competes for the NPU.
        cluster.kubectl("delete", kind, "--all", "--cascade=orphan")
    cluster.delete("Pod", names[0])
    assert cluster.received(ninth)["ASCEND_VISIBLE_DEVICES"] == freed


def test_an_injected_sidecar_gets_no_npu_wherever_it_stands(cluster):
    app, proxy = container(npu=1, npu_mem=8192), container("proxy")
    for name, containers in {"ahead": (proxy, app), "behind": (app, proxy)}.items():
        cluster.create(pod(name, *containers, on="one-npu"))
        assert cluster.received(name)["ASCEND_VNPU_SPECS"] == "vir05_1c_8g"
        variables, nodes = cluster.report(name, "proxy")
        assert (variables["ASCEND_VISIBLE_DEVICES"], "ASCEND_VNPU_SPECS" in variables, nodes) == ("void", False, set())
        cluster.allocated("one-npu", 8192)
        cluster.delete("Pod", name)
        cluster.allocated("one-npu", 0)


def test_a_declared_vnpu_is_rounded_up_and_serves_one_container(cluster):
    cluster.create(allocation("cut", on="one-npu", vendor="ascend", memory="9Gi", models=["Ascend910B4"]))
    (held,) = cluster.in_phase("GPUAllocation", "cut", "Bound")["status"]["devices"]
    assert (held["template"], held["memoryMiB"], held["aiCores"], held["aiCPUs"]) == ("vir10_3c_16g", 16384, 10, 3)

    cluster.create(pod("twice", container(npu=1), container("b", npu=1), uses="cut"))
    cluster.event("twice", "serves one container at a time")
    cluster.delete("Pod", "twice")
    cluster.create(pod("user", uses="cut"))
    assert cluster.memory_of("user") == 16384


def test_a_sick_npu_is_set_aside_alone(cluster, fault):
    fault("eight-npus", 2, "lost")
    fault("eight-npus", 5, "xid=48")

    def sick():
        return {each["index"]: each["reason"] for each in cluster.devices("eight-npus") if not each["healthy"]}

    eventually(lambda: sick().keys() == {2, 5})
    assert "no such device" in sick()[2] and "critical alarm" in sick()[5]
    assert [each["minor"] for each in cluster.devices("eight-npus")] == list(range(8))


def test_a_gpu_with_unified_memory_is_shared_once_it_has_a_budget(cluster):
    health = condition(cluster.get("GPUNode", "unified"), "DevicesHealthy")
    assert (health["status"], "set spec.devices[].memoryMiB" in health["message"]) == ("False", True)

    budget = {"uuid": cluster.devices("unified")[0]["uuid"], "memoryMiB": 98304}
    cluster.patch("GPUNode", "unified", {"spec": {"devices": [budget]}})
    cluster.create(*(pod(f"p{n}", on="unified", mem=32768) for n in range(4)))
    assert {cluster.memory_of(name) for name in running(cluster, 3)} == {32768}
    cluster.unschedulable(the_pending_one(cluster), "0 MiB free")


def test_cards_in_mig_mode_are_left_out_with_a_reason(cluster):
    status = cluster.get("GPUNode", "partly-mig")["status"]
    assert status["allocatableMiB"] == 40960
    assert ["MIG mode" in each.get("reason", "") for each in status["devices"]] == [False, True, True]

    cluster.create(*(pod(f"p{n}", on="partly-mig", mem=30000) for n in range(2)))
    assert cluster.memory_of(*running(cluster, 1)) == 30000
    cluster.unschedulable(the_pending_one(cluster), "MIG mode")


def test_the_room_of_a_leftover_vnpu_is_not_offered_until_it_is_destroyed(cluster, fault):
    fault("one-npu", 0, "vnpu=vir10_3c_16g")
    eventually(lambda: cluster.devices("one-npu")[0]["unmanagedMiB"] == 16384)
    cluster.create(pod("first", on="one-npu", npu=1, npu_mem=16384))
    cluster.received("first")
    cluster.create(pod("second", on="one-npu", npu=1, npu_mem=16384))
    cluster.unschedulable("second", "unmanaged")

    cluster.sandbox.fault("one-npu", 0, "clear")

    assert cluster.memory_of("second") == 16384


def test_on_request_a_leftover_vnpu_is_destroyed_unless_it_may_be_a_running_containers(cluster, fault):
    def unmanaged():
        return [each["unmanagedMiB"] for each in cluster.devices("eight-npus")]

    cluster.create(pod("tenant", on="eight-npus", npu=1, npu_mem=16384))
    its = int(cluster.received("tenant")["ASCEND_VISIBLE_DEVICES"])
    other = (its + 1) % 8
    with with_flags(cluster, "eight-npus", "--destroy-stray-vnpus"):
        # The first is thus due no later than the second.
        fault("eight-npus", its, "vnpu=vir10_3c_16g")
        eventually(lambda: unmanaged()[its])
        fault("eight-npus", other, "vnpu=vir10_3c_16g")
        eventually(lambda: unmanaged()[other])

        eventually(lambda: not unmanaged()[other])
        assert unmanaged()[its] == 16384

import time

from gpuslice_sandbox.layout import MANIFESTS
from tests.support import audit
from tests.support.cluster import condition, eventually
from tests.support.manifests import allocation, container, deployment, pod

NODES = ["one-16g", "one-24g", "two-24g", "t4", "eight-80g"]


def test_a_reservation_is_bound_with_no_pod_and_outlives_its_pods(cluster):
    cluster.create(allocation("mine", on="one-24g", memory="20Gi", compute=30))
    status = cluster.in_phase("GPUAllocation", "mine", "Bound")["status"]
    assert (condition({"status": status})["reason"], status["observedGeneration"]) == ("Reserved", 1)
    cluster.create(pod("outsider", on="one-24g", mem=8000))
    assert "4096 MiB free" in cluster.unschedulable("outsider")

    cluster.create(pod("user", uses="mine"))
    assert cluster.memory_of("user") == 20480
    cluster.delete("Pod", "user")

    eventually(lambda: cluster.get("GPUAllocation", "mine")["status"] == status)
    cluster.allocated("one-24g", 20480)


def test_a_reservation_cannot_vanish_under_a_running_pod(cluster):
    cluster.create(allocation("mine", on="one-24g", memory="20Gi", sharing="Shared"), pod("user", uses="mine", gpu=1))
    cluster.received("user")

    cluster.delete("GPUAllocation", "mine")
    cluster.create(pod("late", uses="mine"), pod("outsider", on="one-24g", mem=8000))
    cluster.unschedulable("late", "is being deleted")
    cluster.unschedulable("outsider", "4096 MiB free")
    assert cluster.memory_of("user") == 20480

    cluster.delete("Pod", "user")
    eventually(lambda: cluster.get("GPUAllocation", "mine") is None)
    assert cluster.memory_of("outsider") == 8000


def test_a_pods_own_allocation_cannot_vanish_under_it(cluster):
    cluster.create(pod("owner", on="one-16g", mem=16000))
    name = cluster.received("owner")["GPUSLICE_ALLOCATION"]

    cluster.delete("GPUAllocation", name)
    cluster.create(pod("next", on="one-16g", mem=16000))
    cluster.unschedulable("next", "384 MiB free")
    assert cluster.memory_of("owner") == 16000


def test_an_exclusive_reservation_passes_from_pod_to_pod(cluster):
    cluster.create(allocation("turns", on="one-24g", memory="4Gi"), pod("first", uses="turns", gpu=1))
    first = cluster.received("first")
    cluster.create(pod("second", uses="turns", gpu=1))
    cluster.unschedulable("second", "GPUAllocation turns is Exclusive and in use by pod first")

    cluster.delete("Pod", "first")
    assert cluster.received("second")["GPUSLICE_DEVICES"] == first["GPUSLICE_DEVICES"]

    cluster.create(pod("pinned", uses="turns", spec={"nodeName": "one-24g"}))
    cluster.event("pinned", "in use by pod second")
    cluster.delete("Pod", "second")
    assert cluster.memory_of("pinned") == 4096


def test_a_shared_reservation_serves_two_at_once_and_is_charged_once(cluster):
    cluster.create(allocation("pool", on="one-24g", memory="20Gi", sharing="Shared"))
    cluster.create(pod("a", uses="pool"), pod("b", uses="pool"))

    assert (cluster.memory_of("a"), cluster.memory_of("b")) == (20480, 20480)
    eventually(lambda: [each["status"]["phase"] for each in cluster.list("Pod")] == ["Running", "Running"])
    cluster.allocated("one-24g", 20480)


def test_a_template_gives_each_replica_its_own_slice_through_a_rolling_update(cluster):
    cluster.create(allocation("shape", on="two-24g", memory="12Gi", sharing="PerPod"))
    assert condition(cluster.in_phase("GPUAllocation", "shape", "Template"))["status"] == "True"
    cluster.allocated("two-24g", 0)

    def replicas_slices():
        def rolled_out():
            audit.assert_within_capacity(cluster.list("GPUAllocation"), cluster.list("GPUNode"))
            body, pods = cluster.get("Deployment", "web"), cluster.list("Pod")
            current = body["status"].get("observedGeneration") == body["metadata"]["generation"]
            return (
                current
                and body["status"].get("updatedReplicas") == body["status"].get("readyReplicas") == len(pods) == 3
            )

        deadline = time.monotonic() + 90
        while not rolled_out():  # Not `eventually`, which would forgive a passing overbooking.
            assert time.monotonic() < deadline
            time.sleep(0.1)
        received = [cluster.received(each["metadata"]["name"]) for each in cluster.list("Pod")]
        assert [each["GPUSLICE_MEMORY_MIB"] for each in received] == ["12288"] * 3
        return {each["GPUSLICE_ALLOCATION"] for each in received}

    cluster.create(deployment(pod("web", uses="shape", gpu=1), replicas=3))
    before = replicas_slices()
    assert cluster.kubectl("rollout", "restart", "deployment/web").returncode == 0
    after = replicas_slices()

    assert (len(before), len(after), before & after) == (3, 3, set())
    cluster.allocated("two-24g", 3 * 12288)


def test_a_reservation_that_cannot_fit_says_why_and_binds_when_room_appears(cluster):
    cluster.create(pod("hog", on="one-24g", mem=20000))
    cluster.received("hog")
    cluster.create(allocation("patient", on="one-24g", memory="8Gi"), pod("user", uses="patient"))

    ready = condition(cluster.in_phase("GPUAllocation", "patient", "Pending"))
    assert (ready["status"], ready["reason"]) == ("False", "NoRoom")
    lacking = "needs a GPU with 8192 MiB; on node one-24g, GPU 0 has 4576 MiB free (24576 allocatable, 20000 allocated)"
    assert ready["message"] == f"{lacking} [would fit with memoryMiB=4576]"
    cluster.unschedulable("user", lacking)

    cluster.delete("Pod", "hog")
    assert cluster.memory_of("user") == 8192


def test_a_pod_waits_for_the_allocation_that_it_names(cluster):
    cluster.create(
        pod(
            "early",
            container("app"),
            container("logs"),
            uses="later",
            annotations={"kubectl.kubernetes.io/default-container": "app"},
        )
    )
    cluster.unschedulable("early", "there is no declared GPUAllocation later")

    cluster.create(allocation("later", on="t4", memoryPercent=50))
    assert cluster.memory_of("early", "app") == 7455
    assert cluster.report("early", "logs")[1] == set()


def test_every_example_runs(cluster):
    assert cluster.kubectl("apply", f"--filename={MANIFESTS / 'examples'}").returncode == 0
    # This fleet has no A100.
    cluster.patch("GPUAllocation", "notebook", {"spec": {"models": ["H100"]}})
    eventually(lambda: [each["status"]["phase"] for each in cluster.list("Pod")] == ["Running"] * 4)

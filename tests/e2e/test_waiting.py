"""The scheduler would retry a parked pod by itself only after five minutes, so a start within a test is our wake-up."""

from tests.support.cluster import eventually
from tests.support.manifests import UNTIL_TOLD, allocation, container, pod

NODES = ["one-16g", "two-24g"]


def test_a_pod_that_completes_wakes_the_next(cluster):
    until_told = container(mem=16000, then=UNTIL_TOLD)
    cluster.create(pod("batch", until_told, on="one-16g", spec={"restartPolicy": "Never"}))
    cluster.received("batch")
    cluster.create(pod("next", on="one-16g", mem=16000))
    cluster.unschedulable("next")

    cluster.let_go("batch")

    assert cluster.memory_of("next") == 16000
    cluster.in_phase("Pod", "batch", "Succeeded")
    assert cluster.allocations_of("batch") == {}


def test_deleting_an_allocation_wakes_a_pod(cluster):
    cluster.create(allocation("hog", on="one-16g"))
    cluster.in_phase("GPUAllocation", "hog", "Bound")
    cluster.create(pod("next", on="one-16g", mem=1000))
    cluster.unschedulable("next", "GPU 0 is held whole")

    cluster.delete("GPUAllocation", "hog")
    assert cluster.memory_of("next") == 1000


def test_a_card_that_recovers_wakes_a_pod(cluster, fault):
    fault("one-16g", 0, "xid=79")
    eventually(lambda: "Xid 79" in cluster.devices("one-16g")[0]["reason"])
    cluster.create(pod("next", on="one-16g", mem=1000))
    cluster.unschedulable("next", "GPU 0 is unhealthy: Xid 79")

    fault("one-16g", 0, "clear")
    assert cluster.memory_of("next") == 1000


def test_uncordoning_a_card_wakes_a_pod(cluster):
    card = {"uuid": cluster.devices("one-16g")[0]["uuid"], "unschedulable": True}
    cluster.patch("GPUNode", "one-16g", {"spec": {"devices": [card]}})
    try:
        eventually(lambda: cluster.get("GPUNode", "one-16g")["status"]["freeMiB"] == 0)
        cluster.create(pod("next", on="one-16g", mem=1000))
        cluster.unschedulable("next", "GPU 0 is cordoned")
    finally:
        cluster.patch("GPUNode", "one-16g", {"spec": {"devices": None}})

    assert cluster.memory_of("next") == 1000


def test_a_pod_pinned_to_a_full_node_waits_there_and_says_why(cluster):
    cluster.create(pod("hog", on="one-16g", mem=16000))
    cluster.received("hog")
    cluster.create(pod("pinned", mem=1000, spec={"nodeName": "one-16g", "restartPolicy": "Never"}))

    cluster.event("pinned", "gpuslice: needs a GPU with 1000 MiB; on node one-16g, GPU 0 has 384 MiB free")
    assert cluster.allocations_of("pinned")["main"]["status"]["phase"] == "Pending"

    cluster.delete("Pod", "hog")
    assert cluster.memory_of("pinned") == 1000
    assert "gpuslice.dev/waiting" not in cluster.get("Pod", "pinned")["metadata"].get("annotations", {})


def test_a_pod_of_another_scheduler_gets_its_slice_on_arrival(cluster):
    cluster.create(pod("foreign", on="two-24g", mem=3000, cores=30, spec={"schedulerName": "foreign"}))

    assert cluster.memory_of("foreign") == 3000
    assert cluster.get("Pod", "foreign")["spec"]["schedulerName"] == "foreign"

import random

from tests.support import audit
from tests.support.cluster import condition, eventually, throughout
from tests.support.manifests import allocation, pod


def test_the_policys_choice_wins_unless_the_user_prefers_another_node(cluster):
    zone_a = {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["a"]}]}
    preferred = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 50, "preference": zone_a}]}
    tightest = {"gpuslice.dev/policy": "binpack"}
    cluster.create(
        pod("small", mem=10000, annotations=tightest),
        pod("medium", mem=20000, annotations=tightest),
        pod("choosy", mem=1000, annotations=tightest, spec={"affinity": {"nodeAffinity": preferred}}),
    )

    assert [cluster.bound(name)["nodeName"] for name in ("small", "medium", "choosy")] == ["t4", "a10", "a100"]
    cluster.allocated("t4", 10000)


def test_freed_room_goes_to_the_highest_priority_and_then_the_oldest(cluster):
    cluster.create({"kind": "PriorityClass", "metadata": {"name": cluster.namespace}, "value": 1000})
    cluster.create(pod("holder", on="t4", mem=14000))
    cluster.bound("holder")
    for name, spec in [("a-old", {}), ("b-young", {}), ("c-urgent", {"priorityClassName": cluster.namespace})]:
        cluster.create(pod(name, on="t4", mem=14000, spec=spec))
        cluster.unschedulable(name)

    for ending, starting, untouched in [("holder", "c-urgent", "a-old"), ("c-urgent", "a-old", "b-young")]:
        cluster.delete("Pod", ending)
        cluster.bound(starting)
        assert "gpuslice.dev/woken" not in cluster.get("Pod", untouched)["metadata"].get("annotations", {})


def test_an_unused_reservation_moves_to_where_its_pod_can_run(cluster):
    cluster.create(allocation("movable", memory="8Gi", nodePolicy="binpack"))
    assert cluster.in_phase("GPUAllocation", "movable", "Bound")["status"]["nodeName"] == "t4"

    cluster.create(pod("user", uses="movable", on="a10"))
    assert cluster.bound("user")["nodeName"] == "a10"
    cluster.allocated("t4", 0)


def test_an_unused_reservation_leaves_a_cordoned_node_and_a_used_one_stays(cluster):
    cluster.create(allocation("idle", memory="4Gi"), allocation("busy", memory="4Gi"), pod("user", uses="busy"))
    assert cluster.bound("user")["nodeName"] == "t4"

    assert cluster.kubectl("cordon", "t4").returncode == 0
    try:
        eventually(lambda: cluster.get("GPUAllocation", "idle")["status"]["nodeName"] == "a10")
        eventually(lambda: condition(cluster.get("GPUAllocation", "busy"))["reason"] == "Cordoned")
        assert cluster.bound("user")["nodeName"] == "t4"
        cluster.delete("Pod", "user")
        eventually(lambda: cluster.get("GPUAllocation", "busy")["status"]["nodeName"] == "a10")
    finally:
        cluster.kubectl("uncordon", "t4")
        eventually(lambda: not cluster.get("Node", "t4")["spec"].get("taints"))


def test_a_reservation_in_use_grows_at_once_and_shrinks_when_its_pod_has_gone(cluster):
    cluster.create(allocation("elastic", on="t4", memory="4Gi"), pod("user", uses="elastic"))
    cluster.bound("user")

    def edit(memory):
        generation = cluster.patch("GPUAllocation", "elastic", {"spec": {"memory": memory}})["metadata"]["generation"]
        eventually(lambda: cluster.get("GPUAllocation", "elastic")["status"]["observedGeneration"] == generation)
        status = cluster.get("GPUAllocation", "elastic")["status"]
        return status["devices"][0]["memoryMiB"], {each["type"]: each["reason"] for each in status["conditions"]}

    assert edit("8Gi") == (8192, {"Ready": "Reserved"})
    assert edit("20Gi") == (8192, {"Ready": "Reserved", "UpToDate": "TooLarge"})
    assert edit("2Gi") == (8192, {"Ready": "Reserved", "UpToDate": "InUse"})
    cluster.delete("Pod", "user")
    cluster.allocated("t4", 2048)


def test_a_gpunodes_settings_change_what_fits(cluster):
    cluster.patch("GPUNode", "t4", {"spec": {"memoryOvercommit": 2, "maxSlicesPerDevice": 2}})
    try:
        cluster.create(*(pod(name, on="t4", mem=9000) for name in "abc"))
        cluster.allocated("t4", 18000)
        cluster.unschedulable("c", "carries 2 of at most 2 slices")
        cluster.delete("Pod", "c")

        cluster.patch("GPUNode", "t4", {"spec": {"memoryOvercommit": None}})
        # Any lower, and kubelet would kill one of the pods when it restarts.
        eventually(lambda: cluster.get("Node", "t4")["status"]["capacity"]["gpuslice.dev/memory"] == "18k")
    finally:
        cluster.delete("Pod")
        cluster.patch("GPUNode", "t4", {"spec": None})
    eventually(lambda: cluster.get("Node", "t4")["status"]["capacity"]["gpuslice.dev/memory"] == "14910")


def test_an_idle_cluster_gets_no_writes_even_with_waiters(cluster):
    cluster.create(allocation("held", on="t4"), allocation("waits", on="t4"), pod("waiter", on="t4", mem=1000))
    cluster.create(pod("pinned", mem=1000, spec={"nodeName": "t4"}))
    cluster.allocated("t4", 14910)
    cluster.unschedulable("waiter")
    eventually(lambda: cluster.get("Pod", "pinned")["metadata"]["annotations"]["gpuslice.dev/waiting"])

    def writes():
        """Counted by the API server, so that a write which changes nothing counts too."""
        lines = cluster.kubectl("get", "--raw=/metrics").stdout.splitlines()
        ours = ('resource="gpu', 'resource="nodes"', 'resource="pods"')
        requests = [
            line for line in lines if line.startswith("apiserver_request_total") and any(r in line for r in ours)
        ]
        return [line for line in requests if not any(f'verb="{verb}"' in line for verb in ("GET", "LIST", "WATCH"))]

    before = eventually(lambda: (first := writes()) == writes() and first)
    throughout(5, lambda: writes() == before)


def test_churn_with_the_operator_killed_overbooks_and_leaks_nothing(cluster):
    dice, names = random.Random(1), []
    for number in range(150):
        if number % 50 == 35:
            cluster.sandbox.kill("operator")
            cluster.delete("Pod", names.pop(0))
            cluster.sandbox.start("operator")
        elif dice.random() < 0.35 and names:
            cluster.delete("Pod", names.pop(dice.randrange(len(names))))
        else:
            spec = dice.choice([{}, {}, {"schedulerName": "foreign"}, {"nodeName": dice.choice(["a10", "a100"])}])
            names.append(f"p{number}")
            cluster.create(pod(names[-1], mem=dice.choice([2000, 9000, 20000]), cores=dice.choice([0, 20]), spec=spec))
        audit.assert_within_capacity(cluster.list("GPUAllocation"), cluster.list("GPUNode"))

    def each_pod_in_turn_gets_its_slice():
        for held in cluster.list("GPUAllocation", fieldSelector="status.phase=Bound"):
            cluster.delete("Pod", held["metadata"]["annotations"]["gpuslice.dev/pod"])
        return not cluster.list("Pod")

    eventually(each_pod_in_turn_gets_its_slice)

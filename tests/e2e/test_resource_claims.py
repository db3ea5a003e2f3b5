"""ResourceClaims, on real kubelets."""

import json

import pytest

from tests.support import parts, sandboxes
from tests.support.cluster import Cluster, condition, eventually, throughout
from tests.support.commands import findings, gpuslice, metric, user_with
from tests.support.manifests import (
    FOREIGN,
    STAY,
    UNTIL_TOLD,
    claim,
    claiming,
    container,
    deployment,
    device_class,
    guarantee,
    in_gang,
    init,
    pod,
    quota,
    with_claim,
)

pytestmark = sandboxes.needs_claims
NODES = ["two-24g", "one-16g"]
ONE, TWO = "one-16g", "two-24g"
KUBELETS_RETRY_SECONDS = 60


@pytest.fixture(autouse=True)
def no_claim_is_left_allocated(cluster):
    yield
    cluster.empty()
    eventually(lambda: not any(e["status"] or "finalizers" in e["metadata"] for e in cluster.list("ResourceClaim")))


def slices_of(cluster, pod_name):
    """The allocations of its claims, by request, whoever pays for them."""
    uid = cluster.get("Pod", pod_name)["metadata"]["uid"]
    held = [e for e in cluster.list("ResourceClaim") if uid in [r["uid"] for r in e["status"].get("reservedFor", ())]]
    labels = ((each["metadata"].get("labels", {}), each) for each in cluster.list("GPUAllocation"))
    uids = {each["metadata"]["uid"] for each in held}
    return {own["gpuslice.dev/request"]: each for own, each in labels if own.get("gpuslice.dev/claim-uid") in uids}


def received(cluster, pod_name, container="main", request="gpu"):
    return cluster.received(pod_name, container, lambda: slices_of(cluster, pod_name)[request])


def memory_of(*arguments):
    return int(received(*arguments)["GPUSLICE_MEMORY_MIB"])


def use_gpu(cluster, pod_name, *steps):
    cluster.in_phase("Pod", pod_name, "Running")
    return cluster.kubectl("exec", pod_name, "--", "use-gpu", *steps).stdout.splitlines()


def waits(cluster, pod_name, saying):
    eventually(lambda: saying in cluster.get("Pod", pod_name)["metadata"]["annotations"]["gpuslice.dev/waiting"])


def names(cluster):
    return {each["metadata"]["name"] for each in cluster.list("Pod") if "deletionTimestamp" not in each["metadata"]}


def test_a_claim_shares_a_card_with_a_resource_request_and_shows_in_every_command(cluster):
    taking = claiming("new", template="small", on=ONE, then=f"use-gpu take=1000 hold & {STAY}")
    cluster.create(claim("small", template=True, memory="10Gi", compute=30), taking, pod("old", on=ONE, mem=4000))

    variables = received(cluster, "new")
    assert (variables["GPUSLICE_MEMORY_MIB"], variables["CUDA_DEVICE_SM_LIMIT"]) == ("10240", "30")
    assert cluster.received("old")["GPUSLICE_DEVICES"] == variables["GPUSLICE_DEVICES"]
    eventually(lambda: slices_of(cluster, "new")["gpu"]["status"]["peakMiB"] >= 1000)
    assert use_gpu(cluster, "new", "take=9500") == ["take=9500: out of memory (CUDA error 2)"]

    assert "/new (claim new-gpu-" in gpuslice(cluster, "top").stdout
    assert "has its slice (holds 10240 MiB" in gpuslice(cluster, "why", "new", "-n", cluster.namespace).stdout
    report = gpuslice(cluster, "usage", kubeconfig=user_with(cluster, "view")).stdout
    assert "for request gpu of ResourceClaimTemplate small, made anew:\n    memory: " in report
    assert condition(cluster.get("GPUNode", ONE), "ClaimsServed")["status"] == "True"
    assert [each for each in findings(cluster)[1] if each["check"] == "dra"] == []


def test_a_class_is_a_named_size_and_no_amounts_mean_whole_devices(cluster):
    size = f"{cluster.namespace}-half"
    cluster.create(device_class(size, memoryPercent=50, compute=20))
    cluster.create(claim("half", of=size), claim("less", of=size, memory="1Gi"), claim("whole", count=2))
    cluster.create(
        claiming("half", named="half", on=ONE), claiming("less", named="less", on=ONE), claiming("whole", named="whole")
    )

    assert [
        (v := received(cluster, e))["GPUSLICE_MEMORY_MIB"] + " " + v["GPUSLICE_COMPUTE"] for e in ("half", "less")
    ] == ["8192 20", "1024 20"]
    assert received(cluster, "whole")["GPUSLICE_MEMORY_MIB"] == "24576,24576"

    cluster.delete("DeviceClass", size)
    cluster.create(claiming("later", named="half"))
    assert memory_of(cluster, "later") == 8192


def test_a_claim_that_pods_name_is_charged_once_has_one_limit_and_is_released_after_the_last(cluster):
    cluster.create(quota(mem=10000), claim("shared", memory="8000Mi"))
    hog = f"use-gpu take=6000 hold & {STAY}"
    cluster.create(*(claiming(name, named="shared", then=hog if name == "b" else STAY) for name in "abc"))

    assert len({received(cluster, name)["GPUSLICE_DEVICES"] for name in "abc"}) == 1
    eventually(lambda: use_gpu(cluster, "c", "take=3000") == ["take=3000: out of memory (CUDA error 2)"])
    (first,) = cluster.list("GPUAllocation")
    node = first["status"]["nodeName"]

    for _ in range(2):
        payer = cluster.list("GPUAllocation")[0]["metadata"]["annotations"]["gpuslice.dev/pod"]
        cluster.delete("Pod", payer)
        eventually(lambda payer=payer: not cluster.get("Pod", payer))
        assert [each["metadata"]["uid"] for each in cluster.list("GPUAllocation")] == [first["metadata"]["uid"]]
        cluster.allocated(node, 8000)
    cluster.create(claiming("late", named="shared"), claiming("foreign", named="shared", spec=FOREIGN))
    assert [memory_of(cluster, name) for name in ("late", "foreign")] == [8000, 8000]

    cluster.delete("Pod")
    cluster.allocated(node, 0)
    other = ONE if node == TWO else TWO
    eventually(lambda: not cluster.list("Pod"))
    cluster.create(claiming("again", named="shared", on=other))
    assert memory_of(cluster, "again") == 8000


@pytest.mark.parametrize("is_compact", [True, False], ids=["protected", "sent-with-spaces"])
def test_a_claim_that_is_deleted_in_use_keeps_its_slice_until_its_last_pod_has_gone(cluster, is_compact):
    (cluster.apply if is_compact else cluster.create)(claim("shared", memory="2Gi"))
    cluster.create(claiming("a", named="shared", on=ONE))
    received(cluster, "a")
    cluster.create(claiming("b", named="shared"))
    received(cluster, "b")

    cluster.delete("ResourceClaim", "shared")
    cluster.delete("Pod", "a")

    eventually(lambda: not cluster.get("Pod", "a"))
    assert bool(cluster.get("ResourceClaim", "shared")) == is_compact
    assert [each["metadata"]["annotations"]["gpuslice.dev/pod"] for each in cluster.list("GPUAllocation")] == ["b"]
    assert use_gpu(cluster, "b", "info") == ["1792 of 2048 MiB free"]
    cluster.delete("Pod", "b")
    eventually(lambda: not (cluster.list("GPUAllocation") or cluster.list("ResourceClaim")))


def test_requests_go_to_their_own_containers_or_together_and_beside_resource_requests(cluster):
    cluster.create(claim("pair", template=True, requests={"small": {"memory": "1Gi"}, "large": {"memory": "2Gi"}}))
    cluster.create(claim("both", requests={"x": {"memory": "13000Mi"}, "y": {"memory": "14000Mi"}}))
    apart = [
        with_claim(container("a"), request="small"),
        with_claim(container("b"), request="large"),
        container("c", mem=500),
        container("none"),
    ]
    cluster.create(
        claiming("apart", *apart, template="pair", on=ONE, inits=[with_claim(init("first"), request="large")])
    )
    cluster.create(claiming("joined", named="both"), claiming("summed", template="pair", on=ONE))

    assert [memory_of(cluster, "apart", *each) for each in (("first", "large"), ("a", "small"), ("b", "large"))] == [
        2048,
        1024,
        2048,
    ]
    assert cluster.memory_of("apart", "c") == 500
    assert cluster.report("apart", "none")[1] == set()
    variables, nodes = cluster.report("joined")
    assert (variables["GPUSLICE_MEMORY_MIB"], variables["CUDA_DEVICE_MEMORY_LIMIT_1"], len(nodes)) == (
        "13000,14000",
        "14000m",
        2,
    )
    assert use_gpu(cluster, "summed", "info") == ["2816 of 3072 MiB free"]
    cluster.allocated(ONE, 2 * 3072 + 500)


@pytest.mark.parametrize("how", [{}, {"nodeName": ONE}, FOREIGN], ids=["ours", "nodeName", "foreign"])
def test_a_waiting_claim_says_why_and_starts_well_before_kubelets_retry(cluster, how):
    cluster.create(pod("full", on=ONE, mem=12000), claim("size", template=True, memory="8Gi"))
    cluster.bound("full")
    cluster.create(claiming("waiter", template="size", on=ONE, spec=how))
    lack = "GPU 0 has 4384 MiB free"
    waits(cluster, "waiter", lack) if how else cluster.unschedulable("waiter", lack)
    if "nodeName" in how:
        cluster.event("waiter", lack)
    for login in (None, user_with(cluster, "view")):
        assert (
            "ask for 4384 MiB instead of 8192 MiB"
            in gpuslice(cluster, "why", "-n", cluster.namespace, kubeconfig=login).stdout
        )

    cluster.delete("Pod", "full")

    eventually(lambda: cluster.get("Pod", "waiter")["status"]["phase"] == "Running", KUBELETS_RETRY_SECONDS / 2)
    assert memory_of(cluster, "waiter") == 8192


def test_pods_that_name_their_node_start_at_once_and_never_get_a_claim_that_is_elsewhere(cluster):
    cluster.create(claim("own", template=True, memory="1Gi"), claim("shared", memory="2Gi"))
    pinned = {"nodeName": ONE}
    cluster.create(
        claiming("own", template="own", spec=pinned), *(claiming(e, named="shared", spec=pinned) for e in "ab")
    )
    eventually(
        lambda: [e["status"]["phase"] for e in cluster.list("Pod")] == ["Running"] * 3, KUBELETS_RETRY_SECONDS * 0.75
    )
    assert [memory_of(cluster, each) for each in ("own", "a", "b")] == [1024, 2048, 2048]

    cluster.create(claiming("astray", named="shared", spec={"nodeName": TWO}))
    waits(cluster, "astray", f"ResourceClaim shared is in use on node {ONE}")
    assert cluster.get("Pod", "astray")["status"]["phase"] == "Pending"


def test_another_scheduler_is_sent_to_a_node_with_room_and_may_turn_one_down(cluster):
    cluster.create(
        claim("size", template=True, memory="1Gi"),
        claiming("first", template="size", spec=FOREIGN, labels={"app": "x"}),
    )
    assert memory_of(cluster, "first") == 1024
    # We do not look at this, and packing would choose the first one's node.
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "x"}}}
    apart = {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}
    cluster.create(claiming("second", template="size", spec=FOREIGN | apart))

    assert memory_of(cluster, "second") == 1024
    assert {each["spec"]["nodeName"] for each in cluster.list("Pod")} == {ONE, TWO}


def test_claims_count_against_the_quota_borrow_and_are_reclaimed_with_all_their_pods(cluster):
    owner = Cluster(cluster.sandbox, has_kubelets=True)
    cluster.create(guarantee(mem=0), quota(mem=12000), claim("shared", memory="10Gi"), claim("over", memory="2Gi"))
    eventually(lambda: metric(cluster.sandbox, "operator", "gpuslice_namespace_limit", namespace=cluster.namespace))
    cluster.create(*(claiming(name, named="shared", on=ONE) for name in "ab"))
    received(cluster, "a"), received(cluster, "b")
    cluster.create(claiming("over", named="over", on=TWO))
    cluster.unschedulable("over", "10240 MiB used, 2048 MiB asked, limit 12000 MiB")
    try:
        owner.create(guarantee(mem=16000), claim("back", memory="15Gi"))
        eventually(
            lambda: metric(cluster.sandbox, "operator", "gpuslice_namespace_guarantee", namespace=owner.namespace)
        )
        owner.create(claiming("back", named="back", on=ONE))

        assert memory_of(owner, "back") == 15360
        cluster.event("a", "borrowed room"), cluster.event("b", "borrowed room")
        assert (memory_of(cluster, "over"), names(cluster)) == (2048, {"over"})
    finally:
        owner.close()


def test_a_shared_claim_is_preempted_only_if_all_its_pods_are_outranked(cluster):
    cluster.create(claim("shared", memory="10Gi"), claim("large", template=True, memory="10Gi"))
    cluster.create(claiming("low", named="shared", on=ONE))
    received(cluster, "low")
    cluster.create(claiming("high", named="shared", spec=cluster.priority(10)))
    received(cluster, "high")

    cluster.create(claiming("middle", template="large", on=ONE, spec=cluster.priority(5)))
    cluster.unschedulable("middle")
    throughout(2, lambda: not cluster.terminating())
    cluster.delete("Pod", "middle")
    cluster.create(pod("top", on=ONE, mem=10240, spec=cluster.priority(20)))
    cluster.received("top")
    assert names(cluster) == {"top"}

    cluster.create(claiming("highest", template="large", on=ONE, spec=cluster.priority(30)))
    assert (memory_of(cluster, "highest"), names(cluster)) == (10240, {"highest"})


@pytest.mark.parametrize("how", [{}, FOREIGN], ids=["ours", "foreign"])
def test_a_gang_of_claims_starts_together_or_not_at_all(cluster, how):
    cluster.create(pod("blocker", on=TWO, mem=20000), claim("big", template=True, memory="20Gi"))
    cluster.bound("blocker")
    cluster.create(*(claiming(name, template="big", annotations=in_gang("g", 2), spec=how) for name in "ab"))
    waits(cluster, "b", "1 of 2 fit") if how else cluster.unschedulable("b", "1 of 2 fit")
    assert not any(cluster.get("Pod", name)["spec"].get("nodeName") for name in "ab")

    cluster.delete("Pod", "blocker")

    assert [memory_of(cluster, name) for name in "ab"] == [20480, 20480]


def test_a_gang_may_share_one_claim(cluster):
    cluster.create(claim("shared", memory="20Gi"))
    cluster.create(*(claiming(name, named="shared", annotations=in_gang("g", 3)) for name in "abc"))

    assert [memory_of(cluster, name) for name in "abc"] == [20480] * 3
    cluster.allocated(TWO, 20480)


def test_a_named_claim_leaves_a_failed_card_with_its_workload(cluster, fault):
    cluster.create(claim("shared", memory="8Gi"), deployment(claiming("web", named="shared", on=TWO), 2))
    eventually(lambda: len(names(cluster)) == 2)
    before = {name: received(cluster, name)["GPUSLICE_DEVICES"] for name in names(cluster)}

    fault(TWO, cluster.list("GPUAllocation")[0]["status"]["devices"][0]["index"], "lost")

    eventually(lambda: len(names(cluster) - before.keys()) == 2)
    assert {received(cluster, name)["GPUSLICE_DEVICES"] for name in names(cluster)}.isdisjoint(before.values())


def test_a_drain_evicts_all_the_pods_on_a_claim_and_none_joins_it_meanwhile(cluster):
    cluster.create(claim("shared", memory="8Gi"), *(claiming(name, named="shared", on=TWO) for name in "ab"))
    card = received(cluster, "a") and received(cluster, "b")["GPUSLICE_DEVICES"]
    planned = gpuslice(cluster, "drain", TWO, f"--device={card}", "--dry-run").stdout
    assert all(f"would evict pod {cluster.namespace}/{name}" in planned for name in "ab")
    cluster.patch("GPUNode", TWO, {"metadata": {"annotations": {"gpuslice.dev/cordon": card}}})
    try:
        eventually(lambda: "cordoned" in condition(cluster.get("GPUNode", TWO))["message"])
        cluster.create(claiming("c", named="shared", on=TWO))
        cluster.unschedulable("c", "takes no new pods")

        assert gpuslice(cluster, "drain", TWO, f"--device={card}").exit_code == 0
        assert received(cluster, "c")["GPUSLICE_DEVICES"] != card
    finally:
        gpuslice(cluster, "drain", TWO, "--undo")


def test_a_pod_with_a_claim_of_its_own_is_moved_to_let_a_large_one_in(cluster):
    spread = claim("spread", template=True, memory="2Gi", devicePolicy="spread")
    cluster.create(spread, deployment(claiming("small", template="spread", on=TWO), 2))
    eventually(lambda: [each["slices"] for each in cluster.get("GPUNode", TWO)["status"]["usage"]] == [1, 1])
    cluster.patch("Node", ONE, {"spec": {"unschedulable": True}})
    try:
        cluster.create(claim("large", memory="23Gi"), claiming("large", named="large"))
        cluster.unschedulable("large")

        assert gpuslice(cluster, "defrag").exit_code == 0
        assert memory_of(cluster, "large") == 23552
        cluster.allocated(TWO, 23552 + 2 * 2048)
    finally:
        cluster.patch("Node", ONE, {"spec": {"unschedulable": None}})


def test_claims_outlast_kubelet_the_agent_and_the_loss_of_their_allocation(cluster):
    again = f"{UNTIL_TOLD}; rm /tmp/go"
    cluster.create(
        claim("shared", memory="10Gi"), *(claiming(name, named="shared", on=ONE, then=again) for name in "ab")
    )
    before = received(cluster, "a") and received(cluster, "b")
    (lost,) = cluster.list("GPUAllocation")

    with parts.killed(cluster, "operator", f"kubelet/{ONE}", f"agent/{ONE}"):
        cluster.patch("GPUAllocation", lost["metadata"]["name"], {"metadata": {"finalizers": None}})
        cluster.delete("GPUAllocation", lost["metadata"]["name"])

    eventually(lambda: cluster.list("GPUAllocation")[0]["status"]["devices"] == lost["status"]["devices"])
    cluster.let_go("b")
    eventually(lambda: cluster.get("Pod", "b")["status"]["containerStatuses"][0]["restartCount"])
    cluster.create(claiming("c", named="shared"))
    for name in "bc":
        assert received(cluster, name)["GPUSLICE_DEVICES"] == before["GPUSLICE_DEVICES"]


def test_a_force_deleted_pods_claim_stays_charged_until_its_processes_exit(cluster):
    slow = claiming(
        "old", named="one", on=ONE, then=f"trap '' TERM; {UNTIL_TOLD}", spec={"terminationGracePeriodSeconds": 8}
    )
    cluster.create(claim("one", memory="10Gi"), claim("two", memory="10Gi"), slow)
    received(cluster, "old")
    cluster.create(claiming("new", named="two", on=ONE))
    cluster.unschedulable("new")

    with parts.paused(cluster, f"kubelet/{ONE}"):
        cluster.delete("Pod", "old", force=True)
        eventually(lambda: slices_of(cluster, "new")["gpu"]["status"]["phase"] == "Bound")
        eventually(lambda: metric(cluster.sandbox, f"agent/{ONE}", "gpuslice_agent_waiting_pods") == 1)
        assert metric(cluster.sandbox, f"agent/{ONE}", "gpuslice_device_slices") == 1

    assert memory_of(cluster, "new") == 10240


def test_other_drivers_never_depend_on_us_and_a_claim_made_while_we_are_down_starts_later(cluster):
    theirs = f"{cluster.namespace}.example.com"
    offered = {"driver": theirs, "allNodes": True, "pool": {"name": "p", "generation": 1, "resourceSliceCount": 1}}
    slice_ = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice", "metadata": {"name": theirs}}
    try:
        with parts.killed(cluster, "operator"):
            assert cluster.apply(slice_ | {"spec": offered | {"devices": [{"name": "d"}]}}).returncode == 0
            cluster.create(device_class(theirs, theirs), claim("theirs", of=theirs), claiming("theirs", named="theirs"))
            cluster.create(claim("ours", memory="1Gi"), claiming("ours", named="ours"))
            eventually(lambda: cluster.get("Pod", "theirs")["spec"]["nodeName"])
        assert memory_of(cluster, "ours") == 1024

        again = cluster.create(claiming("theirs-too", named="theirs"))
        assert again["spec"]["schedulerName"] == "default-scheduler" and "gpuslice" not in json.dumps(again["spec"])
        assert len(cluster.list("GPUAllocation")) == 1
    finally:
        cluster.kubectl("delete", "resourceslice", theirs)
        for name in ("theirs", "theirs-too"):
            cluster.delete("Pod", name, force=True)


def test_uninstall_names_every_pod_on_a_claim(cluster):
    cluster.create(claim("shared", memory="1Gi"), *(claiming(name, named="shared") for name in "ab"))
    received(cluster, "a"), received(cluster, "b")

    refusal = gpuslice(cluster, "uninstall", "--dry-run").stderr

    assert all(f"{cluster.namespace}/{name} on" in refusal for name in "ab")

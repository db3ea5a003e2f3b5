"""Preemption, drain and failover, with containers that really have to exit."""

from tests.support.cluster import eventually, throughout
from tests.support.commands import gpuslice
from tests.support.manifests import UNTIL_TOLD, allocation, container, deployment, pod

NODES = ["one-16g", "two-24g"]
SLOW_TO_DIE = {"terminationGracePeriodSeconds": 120}


def running(cluster, *names):
    return [cluster.in_phase("Pod", name, "Running") for name in names]


def test_a_budget_holds_even_where_each_victim_alone_could_go_and_the_slice_waits_for_their_exit(cluster):
    web = [
        pod(f"web-{n}", container(mem=8000, then=UNTIL_TOLD), on="one-16g", labels={"app": "web"}, spec=SLOW_TO_DIE)
        for n in range(2)
    ]
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}}
    cluster.create(*web, {"kind": "PodDisruptionBudget", "metadata": {"name": "web"}, "spec": budget})
    eventually(lambda: cluster.get("PodDisruptionBudget", "web")["status"]["disruptionsAllowed"] == 1)

    cluster.create(pod("urgent", on="one-16g", mem=16000, spec=cluster.priority(10)))
    eventually(lambda: "may not be evicted now" in cluster.sandbox.part("operator").log.read_text())
    throughout(2, lambda: not cluster.terminating())

    cluster.delete("PodDisruptionBudget", "web")
    eventually(lambda: cluster.terminating() == {"web-0", "web-1"})
    cluster.let_go("web-0")
    eventually(lambda: not cluster.get("Pod", "web-0"))
    assert cluster.allocations_of("urgent") == {}
    cluster.let_go("web-1")
    assert cluster.memory_of("urgent") == 16000


def serving(cluster, **spec):
    """A Deployment on a reservation. Returns its pod's name, and the reservation's status."""
    cluster.create(allocation("kept", memory="10Gi", **spec))
    cluster.create(deployment(pod("web", container(then=UNTIL_TOLD), uses="kept", spec=SLOW_TO_DIE)))
    name = eventually(lambda: cluster.list("Pod", labelSelector="app=web")[0]["metadata"]["name"])
    running(cluster, name)
    return name, cluster.bound(name)


def replacement_runs_elsewhere(cluster, old, before):
    def new_pod():
        return next(
            (
                each["metadata"]["name"]
                for each in cluster.list("Pod", labelSelector="app=web")
                if each["metadata"]["name"] != old
            ),
            None,
        )

    new = eventually(new_pod)
    assert cluster.received(new)["GPUSLICE_DEVICES"] != before["devices"][0]["uuid"]
    assert cluster.terminating() == {old}
    (left,) = cluster.get("GPUAllocation", "kept")["status"]["vacating"]
    assert (left["devices"], left["pods"][0]["name"]) == (before["devices"], old)


def old_slice_is_freed(cluster):
    eventually(lambda: "vacating" not in cluster.get("GPUAllocation", "kept")["status"])


def test_a_reservation_that_loses_its_card_takes_its_deployment_along(cluster, fault):
    old, before = serving(cluster, on="two-24g")
    fault("two-24g", before["devices"][0]["index"], "lost")
    replacement_runs_elsewhere(cluster, old, before)
    cluster.event(old, "has failed, and GPUAllocation kept has moved")
    cluster.allocated("two-24g", 2 * 10240)
    cluster.let_go(old)
    old_slice_is_freed(cluster)


def test_draining_a_card_evicts_only_its_slices_and_a_reservation_follows(cluster):
    old, before = serving(cluster, on="two-24g")
    drained = before["devices"][0]["uuid"]
    cluster.create(pod("beside", on="two-24g", mem=1000, annotations={"nvidia.com/nouse-gpuuuid": drained}))
    cluster.create(pod("plain", on="two-24g"))
    running(cluster, "beside", "plain")
    command = "drain", "two-24g", f"--device={drained}"

    planned = gpuslice(cluster, *command, "--dry-run").stdout.splitlines()
    assert planned[1:] == [f"would evict pod {cluster.namespace}/{old}"]
    assert (cluster.terminating(), cluster.get("GPUNode", "two-24g")["metadata"].get("annotations")) == (set(), None)

    slow = gpuslice(cluster, *command, "--timeout=0")
    assert (slow.exit_code, f"still there after 0 s: {cluster.namespace}/{old}" in slow.stderr) == (1, True)
    replacement_runs_elsewhere(cluster, old, before)
    cluster.let_go(old)
    old_slice_is_freed(cluster)
    assert gpuslice(cluster, *command).exit_code == 0
    assert cluster.get("GPUNode", "two-24g")["spec"] == {}

    cluster.create(pod("back", mem=1000, annotations={"nvidia.com/use-gpuuuid": drained}))
    cluster.unschedulable("back", "is cordoned by an annotation")
    gpuslice(cluster, *command, "--undo")
    assert cluster.received("back")["GPUSLICE_DEVICES"] == drained


def test_defrag_shows_and_makes_the_moves_though_the_chart_does_not(cluster):
    cluster.create(deployment(pod("web", on="two-24g", mem=3000, annotations={"gpuslice.dev/policy": "spread"}), 2))
    eventually(lambda: {each["status"]["devices"][0]["index"] for each in cluster.list("GPUAllocation")} == {0, 1})
    cluster.create(pod("large", on="two-24g", gpu=1))
    cluster.unschedulable("large")

    planned = gpuslice(cluster, "defrag", "--dry-run").stdout.splitlines()
    assert planned[0] == f"Pod {cluster.namespace}/large would get room on node two-24g, by 1 move:"
    assert (planned[1].endswith("(3000 MiB) to node two-24g"), cluster.terminating()) == (True, set())

    assert "has got room" in gpuslice(cluster, "defrag").stdout
    cluster.allocated("two-24g", 24576 + 2 * 3000)
    assert "annotations" not in cluster.get("GPUNode", "two-24g")["metadata"]
    assert gpuslice(cluster, "defrag").stdout.startswith("Nothing waits")


def test_after_a_passing_cordon_a_reservation_returns_to_its_pod(cluster):
    old, before = serving(cluster)
    cluster.kubectl("cordon", before["nodeName"])
    eventually(lambda: cluster.get("GPUAllocation", "kept")["status"]["nodeName"] != before["nodeName"])
    cluster.kubectl("uncordon", before["nodeName"])

    old_slice_is_freed(cluster)
    assert (cluster.bound(old)["devices"], cluster.terminating()) == (before["devices"], set())


def test_a_reservation_leaves_a_dead_node_while_its_pod_is_still_terminating(cluster):
    old, before = serving(cluster)
    # The tolerations that a pod gets by default would have it wait five minutes.
    tolerations = [
        each | {"tolerationSeconds": 0} if "tolerationSeconds" in each else each
        for each in cluster.get("Pod", old)["spec"]["tolerations"]
    ]
    cluster.patch("Pod", old, {"spec": {"tolerations": tolerations}})
    cluster.sandbox.kill(f"node/{before['nodeName']}")

    replacement_runs_elsewhere(cluster, old, before)
    cluster.delete("Pod", old, force=True)
    old_slice_is_freed(cluster)

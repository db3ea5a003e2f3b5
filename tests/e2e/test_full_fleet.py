"""Training, notebooks and inference on one full fleet of four cards: gangs, lending, idleness, rollouts and moves."""

import time
from contextlib import ExitStack, closing
from datetime import datetime

import pytest
import yaml

from tests.support import sandboxes
from tests.support.cluster import Cluster, condition, eventually, throughout
from tests.support.commands import as_json, gpuslice
from tests.support.gitops import argo_health
from tests.support.manifests import (
    FOREIGN,
    STAY,
    allocation,
    container,
    deployment,
    gang,
    guarantee,
    in_gang,
    job,
    pod,
    quota,
)
from tests.support.parts import killed
from tests.support.refusals import refused

CARD = 16384
FLEET = {
    "nodes": [{"name": name, "devices": [{"model": "Tesla V100", "memoryMiB": CARD, "count": 2}]} for name in "ab"]
}
FLEET["nodes"].append({"name": "npu", "devices": [{"vendor": "ascend", "model": "910B4", "memoryMiB": 32768}]})
QUICK = {"terminationGracePeriodSeconds": 1}
POD_GROUPS = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podgroups.scheduling.x-k8s.io
  annotations: {api-approved.kubernetes.io: "unapproved, a test's stand-in"}
spec:
  group: scheduling.x-k8s.io
  scope: Namespaced
  names: {kind: PodGroup, plural: podgroups}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
"""


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    with sandboxes.running(tmp_path_factory.mktemp("full"), FLEET, True, ["placement.defragment=true"]) as running:
        yield running


@pytest.fixture
def other(sandbox):
    """A second team."""
    yield (team := Cluster(sandbox, has_kubelets=True))
    team.close()


def live(cluster, **labels):
    selector = ",".join(f"{key}={value}" for key, value in labels.items())
    return [each for each in cluster.list("Pod", labelSelector=selector) if "deletionTimestamp" not in each["metadata"]]


def running(cluster, **labels):
    return sorted(each["metadata"]["name"] for each in live(cluster, **labels) if each["status"]["phase"] == "Running")


def runs(cluster, count, **labels):
    return eventually(lambda: len(found := running(cluster, **labels)) == count and (found or True))


def unplaced(cluster, **labels):
    return not any("nodeName" in each["spec"] for each in live(cluster, **labels))


def told(cluster, reason):
    return {
        each["involvedObject"]["name"]: each["message"]
        for each in cluster.list("Event", fieldSelector=f"reason={reason}")
    }


def why(cluster, name):
    return as_json(cluster, "why", name, f"--namespace={cluster.namespace}")["items"][0]


def create_in_turn(cluster, *bodies):
    """Each is older than whatever comes next, though the API server counts age in whole seconds."""
    for body in bodies:
        created = datetime.fromisoformat(cluster.create(body)["metadata"]["creationTimestamp"]).timestamp()
        eventually(lambda created=created: time.time() >= created + 1)


def training(size, **spec):
    worker = container(gpu=1, then=STAY.replace("exit 0", "exit 1"))  # A Job counts an exit with 0 as done.
    body = job(pod("train", worker, annotations=in_gang("train", size), spec=spec), parallelism=size)
    body["spec"]["backoffLimit"] = 20
    return body


def test_a_job_of_four_starts_only_whole_and_a_replaced_member_joins_alone(cluster):
    cluster.create(pod("notebook", mem=1000))
    cluster.received("notebook")
    cluster.create(training(4))
    workers = eventually(
        lambda: len(found := live(cluster, app="train")) == 4 and [e["metadata"]["name"] for e in found]
    )
    for name in workers:
        cluster.unschedulable(name, "gang train: 3 of 4 fit; the fourth needs 1 whole GPU")
    assert "3 of 4 fit; the fourth needs 1 whole GPU" in why(cluster, workers[0])["summary"]
    assert (unplaced(cluster, app="train"), len(cluster.list("GPUAllocation"))) == (True, 1)

    cluster.delete("Pod", "notebook")
    assert len({cluster.received(name)["GPUSLICE_DEVICES"] for name in workers}) == 4
    cluster.create(pod("queued", gpu=1))
    cluster.unschedulable("queued")
    cluster.delete("Pod", workers[0])
    eventually(lambda: len(set(runs(cluster, 4, app="train")) - set(workers)) == 1)


def test_coschedulings_spelling_with_a_head_that_has_no_device(cluster):
    label = {"scheduling.x-k8s.io/pod-group": "ray"}
    cluster.create(pod("head", labels=label), pod("worker-0", gpu=2, labels=label))
    cluster.unschedulable("head", "there is no PodGroup.scheduling.x-k8s.io ray")

    assert cluster.apply(yaml.safe_load(POD_GROUPS)).returncode == 0
    group = {"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup", "metadata": {"name": "ray"}}
    eventually(lambda: cluster.create(group | {"spec": {"minMember": 3}}))
    eventually(lambda: "2 of 3 members exist" in why(cluster, "head")["summary"])
    assert unplaced(cluster)
    cluster.create(pod("worker-1", gpu=2, labels=label))
    runs(cluster, 3)
    assert cluster.apply(pod("head", labels=label, spec={"schedulerName": "default-scheduler"})).returncode == 0


def test_two_gangs_take_turns_across_a_restart_and_a_rule_only_the_scheduler_knows_holds_one_back(cluster):
    one, two = gang("one", 3, gpu=1, labels={"g": "one"}), gang("two", 3, gpu=1, labels={"g": "two"})
    cluster.create(*(each for pair in zip(one, two, strict=True) for each in pair))
    with killed(cluster, "operator"):
        pass
    first = runs(cluster, 3)[0].partition("-")[0]
    second = ({"one", "two"} - {first}).pop()
    assert (len(running(cluster, g=first)), unplaced(cluster, g=second)) == (3, True)
    for name in running(cluster):
        cluster.delete("Pod", name)
    runs(cluster, 3, g=second)

    spread = {
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "DoNotSchedule",
        "minDomains": 3,
    }
    rule = {"topologySpreadConstraints": [spread | {"labelSelector": {"matchLabels": {"g": "wide"}}}]}
    cluster.create(*gang("wide", 3, mem=1000, labels={"g": "wide"}, spec=rule))
    eventually(lambda: any("gang wide" in each for each in told(cluster, "FailedScheduling").values()))
    throughout(3, lambda: unplaced(cluster, g="wide"))


def test_a_gang_that_a_restart_finds_half_bound_is_completed_before_an_older_one(cluster):
    older = gang("older", 3, gpu=1, labels={"g": "older"})
    create_in_turn(cluster, older[0])
    with ExitStack() as outage, refused(cluster, "binding", "begun-1", "begun-2") as policy:
        cluster.create(*gang("begun", 3, gpu=1, labels={"g": "begun"}))
        cluster.event("begun-1", policy), cluster.event("begun-2", policy)
        cluster.create(*older[1:])
        cluster.unschedulable("older-2", "1 of 3 fit")
        assert runs(cluster, 1) == ["begun-0"]
        outage.enter_context(killed(cluster, "operator"))

    assert runs(cluster, 3) == ["begun-0", "begun-1", "begun-2"]
    assert unplaced(cluster, g="older")
    for name in running(cluster):
        cluster.delete("Pod", name)
    runs(cluster, 3, g="older")


def test_of_two_stranded_gangs_the_younger_is_evicted_for_the_older(cluster):
    def member(name, at, on):
        return pod(f"{name}-{at}", on=on, gpu=1, annotations=in_gang(name, 2))

    create_in_turn(cluster, member("old", 0, "a"))
    cluster.create(member("old", 1, "b"), member("new", 0, "a"), member("new", 1, "b"))
    runs(cluster, 4)
    cluster.delete("Pod", "old-1")
    cluster.create(member("old", 2, "a"))
    cluster.unschedulable("old-2", "1 of 2 fit")
    throughout(2, lambda: running(cluster) == ["new-0", "new-1", "old-0"])  # The other gang still works.

    cluster.delete("Pod", "new-1")
    cluster.create(member("new", 2, "a"))
    cluster.received("old-2")
    cluster.event("new-0", "in gang new, which had 1 of 2 members and no room for more")
    assert runs(cluster, 2) == ["old-0", "old-2"]


def test_the_eviction_of_a_gang_is_finished_after_a_restart_and_without_its_preemptor(cluster):
    cluster.create(*gang("train", 3, count=2, on="a", gpu=1), pod("head", annotations=in_gang("train", 3)))
    runs(cluster, 3)
    with ExitStack() as outage, refused(cluster, "eviction", "train-0", "train-1"):
        cluster.create(pod("urgent", on="a", gpu=1, spec=cluster.priority(10)))
        assert runs(cluster, 2) == ["train-0", "train-1"]
        outage.enter_context(killed(cluster, "operator"))
        cluster.delete("Pod", "urgent")
    runs(cluster, 0)


def test_the_schedulers_own_preemption_for_cpus_takes_a_lone_pod_and_splits_no_gang(cluster):
    cpus = container(mem=1000, limits={"cpu": cluster.get("Node", "a")["status"]["allocatable"]["cpu"]})
    members = in_gang("train", 2)
    cluster.create(pod("train-0", cpus, on="a", annotations=members), pod("train-1", on="b", annotations=members))
    cluster.create(pod("lone", cpus, on="b"))
    runs(cluster, 3)
    cluster.create(*(pod(f"urgent-{node}", cpus, on=node, spec=cluster.priority(10)) for node in "ab"))
    eventually(lambda: "urgent-b" in running(cluster))
    cluster.unschedulable("urgent-a", "Insufficient cpu")
    assert running(cluster) == ["train-0", "train-1", "urgent-b"]


def test_a_waiting_gang_lets_later_pods_pass_but_not_starve_it(cluster):
    older_spelling = {
        "pod-group.scheduling.sigs.k8s.io/name": "g",
        "pod-group.scheduling.sigs.k8s.io/min-available": "2",
    }
    cluster.create(pod("early", on="a", gpu=1))
    cluster.received("early")
    create_in_turn(cluster, *(pod(f"train-{at}", on="a", gpu=1, labels=older_spelling) for at in range(2)))
    cluster.unschedulable("train-1", "1 of 2 fit")
    cluster.create(pod("late", on="a", gpu=1), pod("later", on="a", gpu=1))
    cluster.received("late")
    cluster.unschedulable("later")

    cluster.delete("Pod", "early")
    eventually(lambda: len(cluster.get("GPUNode", "a")["status"]["earmarked"]) == 2)
    cluster.delete("Pod", "late")
    assert runs(cluster, 2) == ["train-0", "train-1"]


def test_a_job_is_no_gang_and_those_of_kai_and_kueue_stay_theirs(cluster):
    cluster.create(job(pod("plain", on="a", gpu=1), parallelism=3))
    runs(cluster, 2, app="plain")

    unsized = {"scheduling.x-k8s.io/pod-group": "missing"}  # As ours, they would wait for that PodGroup.
    marks = {"kai": {"annotations": {"pod-group-name": "g"}, "labels": unsized, "spec": FOREIGN}}
    marks["kueue"] = {"labels": unsized | {"kueue.x-k8s.io/pod-group-name": "g"}}
    cluster.create(*(pod(f"{name}-{at}", on="b", mem=CARD // 2, **marks[name]) for name in marks for at in range(2)))
    before = runs(cluster, 6)
    cluster.create(pod("urgent", on="b", mem=1000, spec=cluster.priority(10)))
    cluster.unschedulable("urgent")
    throughout(2, lambda: running(cluster) == before)


def test_a_gang_preempts_only_if_all_of_it_fits_and_is_preempted_whole(cluster):
    cluster.create(*(pod(f"notebook-{at}", gpu=1) for at in range(3)), pod("serving", gpu=1, spec=cluster.priority(10)))
    runs(cluster, 4)
    cluster.create(*gang("train", 4, gpu=1, spec=cluster.priority(10), labels={"g": "train"}))
    cluster.unschedulable("train-3", "0 of 4 fit")
    throughout(2, lambda: len(running(cluster)) == 4)

    cluster.delete("Pod", "serving")
    runs(cluster, 4, g="train")
    eventually(lambda: len(told(cluster, "Preempted")) == 3)
    assert f"for gang {cluster.namespace}/train, of priority 10" in told(cluster, "Preempted")["notebook-0"]

    cluster.create(pod("urgent", mem=1000, spec=cluster.priority(20)))
    eventually(lambda: running(cluster) == ["urgent"] and len(told(cluster, "GangEvicted")) == 4)


def test_a_gang_preempts_pods_that_also_have_the_cpus_that_it_needs(cluster):
    cpus = {"cpu": cluster.get("Node", "a")["status"]["allocatable"]["cpu"]}
    cluster.create(*(pod(f"low-{at}", container(gpu=1, limits=cpus)) for at in range(2)))
    runs(cluster, 2)
    members = gang("train", 2, spec=cluster.priority(10), labels={"g": "train"})
    for each in members:
        each["spec"]["containers"] = [container(gpu=1, limits=cpus)]
    cluster.create(members[0])
    cluster.unschedulable("train-0", "Insufficient cpu")
    throughout(2, lambda: len(running(cluster)) == 2)
    cluster.create(members[1])
    runs(cluster, 2, g="train")


def test_idle_room_is_borrowed_shared_in_proportion_and_taken_back(cluster, other):
    other.create(guarantee(mem=4096), quota("ceiling", mem=6 * 8192))
    eventually(lambda: len(as_json(other, "top")["namespaces"]) and "4096" in gpuslice(other, "top").stdout)
    other.create(deployment(pod("batch", mem=8192, spec=other.priority(10)), replicas=7))
    runs(other, 6)
    cluster.create(guarantee(mem=3 * 4096), deployment(pod("train", mem=8192), replicas=8))
    eventually(lambda: (len(running(cluster)), len(running(other))) == (6, 2))
    assert all("4096 MiB guaranteed" in each for each in told(other, "Reclaimed").values()) and told(other, "Reclaimed")
    eventually(lambda: other.get("ResourceQuota", "guarantee")["status"]["used"]["limits.nvidia.com/gpumem"] == "16384")
    waiting = next(each["metadata"]["name"] for each in live(other) if "nodeName" not in each["spec"])
    assert "holds 16384 of limits.nvidia.com/gpumem, with 4096 guaranteed" in why(other, waiting)["summary"]

    owner = Cluster(cluster.sandbox, has_kubelets=True)
    owner.create(quota(mem=8192), pod("owner", mem=8192))
    owner.received("owner")
    assert len(running(cluster)) + len(running(other)) == 7
    owner.close()


def test_room_is_taken_from_the_namespace_furthest_over_and_there_from_the_newest_of_the_lowest(cluster, other):
    cluster.create(guarantee(mem=2048))
    other.create(guarantee(mem=CARD // 4))
    low, high = cluster.priority(5), cluster.priority(9)
    shape = {"on": "a", "mem": CARD // 4}
    create_in_turn(cluster, pod("old", spec=low, **shape), pod("new", spec=low, **shape))
    cluster.create(*(pod(f"newest-{at}", spec=high, **shape) for at in range(2)))
    other.create(*(pod(f"less-over-{at}", **shape) for at in range(4)))
    runs(cluster, 4), runs(other, 4)

    with closing(Cluster(cluster.sandbox, has_kubelets=True)) as owner:
        owner.create(quota(mem=CARD), pod("owner", **shape))
        owner.received("owner")
        assert (running(cluster), len(running(other))) == (["newest-0", "newest-1", "old"], 4)


def test_at_its_quota_a_pod_preempts_its_own_namespaces_pod_on_another_node(cluster):
    cluster.create(quota(mem=8000), pod("low", on="a", mem=8000))
    cluster.received("low")
    cluster.create(pod("urgent", on="b", mem=8000, spec=cluster.priority(10)))
    assert cluster.memory_of("urgent") == 8000
    low = cluster.get("Pod", "low")  # Its quota is free once it has ended, which is just before it goes.
    assert low is None or low["status"]["phase"] in ("Succeeded", "Failed")
    eventually(lambda: cluster.get("Pod", "low") is None)


def test_an_unused_reservation_gives_way_and_binds_again(cluster):
    cluster.create(allocation("spare", on="a", count=2, reclaim="WhenUnused"), allocation("firm", on="b", count=2))
    assert cluster.in_phase("GPUAllocation", "firm", "Bound")["spec"]["reclaim"] == "Never"
    cluster.in_phase("GPUAllocation", "spare", "Bound")
    cluster.create(pod("production", mem=1000, spec=cluster.priority(10)))
    cluster.received("production")
    assert condition(cluster.in_phase("GPUAllocation", "spare", "Pending"))["reason"] == "GaveWay"
    cluster.event("spare", "with its priority of 0, to make room on node a for pod")
    cluster.delete("Pod", "production")
    cluster.in_phase("GPUAllocation", "spare", "Bound")


def test_no_reservation_gives_way_by_default_while_in_use_or_to_an_equal_priority(cluster):
    lent = {"on": "a", "reclaim": "WhenUnused"}
    cluster.create(allocation("firm", on="b", count=2), allocation("used", **lent), pod("user", uses="used"))
    cluster.create(allocation("equal", **lent, **cluster.priority(10)))
    cluster.received("user")
    cluster.allocated("a", 2 * CARD), cluster.allocated("b", 2 * CARD)
    cluster.create(pod("production", mem=1000, spec=cluster.priority(10)))
    assert "room is kept" not in cluster.unschedulable("production")
    throughout(2, lambda: "nodeName" not in cluster.get("Pod", "production")["spec"] and not told(cluster, "GaveWay"))

    cluster.delete("Pod", "user")
    cluster.received("production")
    phases = {each["metadata"]["name"]: each["status"]["phase"] for each in cluster.list("GPUAllocation")}
    assert [phases[name] for name in ("firm", "equal", "used")] == ["Bound", "Bound", "Pending"]


def test_a_pod_that_computes_nothing_is_told_and_evicted_only_when_its_room_is_needed(cluster, other):
    other.patch("Namespace", other.namespace, {"metadata": {"annotations": {"gpuslice.dev/idle-timeout": "2h"}}})
    other.create(pod("hasty", on="b", gpu=1, annotations={"gpuslice.dev/idle-timeout": "10s"}))
    cluster.patch("Namespace", cluster.namespace, {"metadata": {"annotations": {"gpuslice.dev/idle-timeout": "10s"}}})
    longer = {"annotations": {"gpuslice.dev/idle-timeout": "2h"}, "on": "a", "spec": QUICK}
    cluster.create(pod("unmeasured", npu=1))  # Its driver does not say who computes.
    cluster.received("unmeasured")
    cluster.create(pod("busy", container(gpu=1, then="exec use-gpu take=100 bursts=600"), **longer))
    cluster.create(pod("loaded", container(gpu=1, then="exec use-gpu take=100 kernels=1 sleep=600"), **longer))
    cluster.event("loaded", "past its idle timeout of 10s, and may now be evicted")
    other.event("hasty", "past its idle timeout of 10s")
    assert "has computed nothing since" in why(cluster, "loaded")["summary"]
    throughout(3, lambda: len(running(cluster)) == 3 and not told(cluster, "Idle").keys() & {"busy", "unmeasured"})
    cluster.delete("Pod", "unmeasured")

    cluster.create(pod("needs", on="a", gpu=1), pod("too", on="a", gpu=1))
    eventually(
        lambda: (
            len(running(cluster)) == 2 and "loaded" in told(cluster, "EvictedIdle") and not cluster.get("Pod", "loaded")
        )
    )
    assert "busy" in running(cluster)


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_a_rolling_update_keeps_its_room_and_scaling_down_frees_it(cluster, kind):
    body = deployment(pod("web", on="a", gpu=1), replicas=2) | {"kind": kind}
    if kind == "Deployment":
        body["spec"]["strategy"] = {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}
    cluster.create(body)
    runs(cluster, 2)
    cluster.create(pod("queued", on="a", gpu=1))
    cluster.unschedulable("queued")

    cluster.patch(kind, "web", {"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}})
    runs(cluster, 2, version="2")
    assert "nodeName" not in cluster.get("Pod", "queued")["spec"]
    cluster.patch(kind, "web", {"spec": {"replicas": 1}})
    eventually(lambda: "nodeName" in cluster.get("Pod", "queued")["spec"], seconds=25)  # A vacancy lasts for 30.


def test_room_kept_for_a_replacement_goes_to_a_higher_priority_at_once_and_to_others_in_the_end(cluster):
    cluster.create(deployment(pod("web", on="a", gpu=1), replicas=2))
    old = runs(cluster, 2)
    polite = cluster.priority(10, preemptionPolicy="Never")
    cluster.create(pod("queued", on="a", gpu=1), pod("higher", on="a", gpu=1, spec=polite))
    cluster.unschedulable("queued"), cluster.unschedulable("higher")
    cluster.create(quota("no-more-pods") | {"spec": {"hard": {"pods": "0"}}})
    eventually(lambda: cluster.get("ResourceQuota", "no-more-pods")["status"]["used"])

    for name in old:
        cluster.delete("Pod", name)
    cluster.received("higher")
    eventually(lambda: len(cluster.list("Pod")) == 2)
    throughout(2, lambda: running(cluster) in ([], ["higher"]))
    assert [each["replacementIn"] for each in cluster.get("GPUNode", "a")["status"]["earmarked"]] == ["Deployment"]
    cluster.received("queued")


def test_argo_finds_an_edited_reservation_healthy_while_the_edit_waits_for_its_pod(cluster):
    cluster.create(allocation("kept", memory="2Gi"), pod("old", uses="kept"))
    cluster.received("old")
    cluster.patch("GPUAllocation", "kept", {"spec": {"memory": "1Gi"}})
    edited = eventually(
        lambda: (each := cluster.get("GPUAllocation", "kept"))["status"]["observedGeneration"] == 2 and each
    )
    assert (edited["status"]["devices"][0]["memoryMiB"], argo_health(edited)) == (2048, "Healthy")

    cluster.delete("Pod", "old")  # As the next wave would.
    cluster.create(pod("new", uses="kept"))
    assert cluster.memory_of("new") == 1024


def test_an_edited_template_and_why_name_the_pods_with_the_old_shape(cluster):
    cluster.create(allocation("shape", memory="1Gi", sharing="PerPod"), pod("old", uses="shape", gpu=1))
    cluster.received("old")
    cluster.patch("GPUAllocation", "shape", {"spec": {"memory": "2Gi"}})
    eventually(lambda: cluster.get("GPUAllocation", "shape")["status"]["outdatedPods"][0]["name"] == "old")
    cluster.create(pod("new", uses="shape", gpu=1))
    assert cluster.memory_of("new") == 2048
    shown = gpuslice(cluster, "why", "gpualloc/shape", f"--namespace={cluster.namespace}").stdout
    assert ("pod old: 1 GPU with 1024 MiB" in shown, "pod new" in shown) == (True, False)
    assert "old shape" in why(cluster, "old")["summary"]


def test_scattered_room_is_gathered_once_a_budget_allows_it(cluster):
    spread = {"gpuslice.dev/policy": "spread"}
    cluster.create(deployment(pod("web", mem=3000, annotations=spread), replicas=4))
    budget = {"maxUnavailable": 0, "selector": {"matchLabels": {"app": "web"}}}
    cluster.create({"kind": "PodDisruptionBudget", "metadata": {"name": "web"}, "spec": budget})
    before = runs(cluster, 4)
    cluster.create(pod("large", gpu=2))
    eventually(lambda: "may not be evicted now" in cluster.sandbox.part("operator").log.read_text())
    throughout(2, lambda: running(cluster) == before)

    cluster.delete("PodDisruptionBudget", "web")
    cluster.received("large")
    assert len(set(runs(cluster, 4, app="web")) - set(before)) == 2
    assert ["3000 MiB kept for its replacement" in each for each in told(cluster, "Moved").values()] == [True] * 2


def test_a_pod_moves_to_where_another_makes_way_and_nobody_else_gets_either_place(cluster):
    cluster.create(deployment(pod("small", on="b", mem=3000, annotations={"gpuslice.dev/policy": "spread"}), 2))
    runs(cluster, 2)
    cluster.create(deployment(pod("whole", gpu=1)))
    before = runs(cluster, 3)
    create_in_turn(cluster, pod("queued", on="b", gpu=1, spec=cluster.priority(0, preemptionPolicy="Never")))
    cluster.unschedulable("queued")

    cluster.create(pod("large", on="a", gpu=2))
    cluster.received("large")
    after = runs(cluster, 4)
    assert [name.partition("-")[0] for name in after] == ["large", "small", "small", "whole"]
    moved = eventually(lambda: len(found := sorted(told(cluster, "Moved"))) == 2 and found)
    assert ([name.partition("-")[0] for name in moved], moved) == (["small", "whole"], sorted({*before} - {*after}))


def test_the_node_with_the_fewest_pods_to_move_is_emptied(cluster):
    cluster.create(allocation("blocker", on="b", count=2))
    cluster.in_phase("GPUAllocation", "blocker", "Bound")
    cluster.create(deployment(pod("small", mem=1000), replicas=2))
    small = runs(cluster, 2)
    cluster.delete("GPUAllocation", "blocker")
    cluster.allocated("b", 0)
    cluster.create(deployment(pod("one", mem=5000, annotations={"gpuslice.dev/policy": "spread"})))
    cluster.allocated("b", 5000)

    cluster.create(pod("large", gpu=2))
    assert cluster.bound("large")["nodeName"] == "b"
    assert runs(cluster, 4)[-2:] == small


def test_a_gang_gives_up_members_down_to_its_size_and_one_of_volcanos_none(cluster):
    theirs = {
        "annotations": {"scheduling.k8s.io/group-name": "job"},
        "spec": {"nodeName": "b", "schedulerName": "volcano"},
    }
    cluster.create(
        *gang("train", 1, count=2, on="a", gpu=1), *(pod(f"theirs-{at}", gpu=1, **theirs) for at in range(2))
    )
    runs(cluster, 4)
    cluster.create(*(pod(f"urgent-{node}", on=node, gpu=1, spec=cluster.priority(10)) for node in "ab"))
    cluster.received("urgent-a")
    cluster.unschedulable("urgent-b")
    assert [name.partition("-")[0] for name in running(cluster) if name != "urgent-a"] == ["theirs", "theirs", "train"]


def test_no_reservation_borrows_and_nobody_reclaims_without_a_quota_or_below_a_guarantee(cluster, other):
    other.create(guarantee(mem=20000), *(pod(f"p{at}", on="a", gpu=1) for at in range(2)))
    runs(other, 2)
    other.create(allocation("kept", on="b", memory="1Gi"))
    assert condition(other.in_phase("GPUAllocation", "kept", "Pending"))["reason"] == "QuotaExceeded"
    cluster.create(quota(mem=CARD), pod("owner", on="a", gpu=1))
    cluster.unschedulable("owner")
    throughout(2, lambda: len(running(other)) == 2)

    cluster.delete("ResourceQuota", "gpus")
    other.patch("ResourceQuota", "guarantee", {"spec": {"hard": {"limits.nvidia.com/gpumem": str(CARD)}}})
    throughout(2, lambda: len(running(other)) == 2)
    cluster.create(quota(mem=CARD))
    cluster.received("owner")


@pytest.mark.parametrize("how", ["not movable", "of higher priority", "bare", "with no other place"])
def test_such_pods_are_not_moved(cluster, how):
    annotations = {"gpuslice.dev/policy": "spread"} | (
        {"gpuslice.dev/movable": "false"} if how == "not movable" else {}
    )
    options = {"mem": 3000, "annotations": annotations, "spec": cluster.priority(10) if "priority" in how else {}}
    options |= {"cores": 60} if "place" in how else {}
    bare = [pod(f"web-{at}", **options) for at in range(4)]
    cluster.create(*(bare if how == "bare" else [deployment(pod("web", **options), replicas=4)]))
    before = runs(cluster, 4)
    cluster.create(pod("large", gpu=2))
    cluster.unschedulable("large")
    throughout(2, lambda: running(cluster) == before)


def test_at_most_sixteen_move_at_once_and_they_are_not_moved_back(cluster):
    cluster.create(allocation("blocker", on="b", count=2))
    cluster.in_phase("GPUAllocation", "blocker", "Bound")
    cluster.create(deployment(pod("web", mem=100), replicas=17))
    before = runs(cluster, 17)
    cluster.delete("GPUAllocation", "blocker")
    cluster.allocated("b", 0)
    cluster.create(pod("here", on="a", gpu=2))
    cluster.unschedulable("here")
    throughout(2, lambda: running(cluster) == before)

    cluster.patch("Deployment", "web", {"spec": {"replicas": 16}})
    cluster.received("here")
    cluster.delete("Pod", "here")
    moved = eventually(lambda: not cluster.get("Pod", "here") and runs(cluster, 16))
    cluster.create(pod("there", on="b", gpu=2))
    cluster.unschedulable("there")
    throughout(2, lambda: running(cluster) == moved)

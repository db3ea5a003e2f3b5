import copy
import os
import re
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from gpuslice_operator.service.pace import LATE_SECONDS
from tests.support.cluster import condition, eventually, throughout
from tests.support.commands import metric
from tests.support.manifests import allocation, container, pod
from tests.support.parts import killed, paused

NODES = ["one-24g", "two-24g", "eight-80g", "t4"]


@contextmanager
def broken_pod_watch(cluster):
    """The restart cuts the operator's watch and forgets its history; the role keeps it from coming back."""
    rules = cluster.get("ClusterRole", "gpuslice-operator")["rules"]
    blind = copy.deepcopy(rules)
    next(rule for rule in blind if rule["resources"] == ["pods"])["verbs"] = ["get", "patch"]
    cluster.patch("ClusterRole", "gpuslice-operator", {"rules": blind})
    # The scheduler in its pod has the same account.
    subjects = cluster.get("ClusterRoleBinding", "gpuslice-scheduler")["subjects"]
    cluster.patch("ClusterRoleBinding", "gpuslice-scheduler", {"subjects": []})
    try:
        restart(cluster, "apiserver")
        yield
    finally:
        cluster.patch("ClusterRole", "gpuslice-operator", {"rules": rules})
        cluster.patch("ClusterRoleBinding", "gpuslice-scheduler", {"subjects": subjects})


def restart(cluster, part):
    cluster.sandbox.kill(part)
    cluster.sandbox.start(part)


def container_id(cluster, name):
    return cluster.in_phase("Pod", name, "Running")["status"]["containerStatuses"][0]["containerID"]


def agents_present(cluster):
    return metric(cluster.sandbox, "operator", "gpuslice_operator_agents_present")


def wait_for_agent(cluster, node, ready):
    eventually(lambda: condition(cluster.get("GPUNode", node))["status"] == str(ready))


def test_a_deletion_missed_by_the_watch_leaks_nothing(cluster):
    cluster.create(pod("train", on="eight-80g", gpu=8), pod("unnoticed", on="t4", gpu=1))
    cluster.received("train"), cluster.received("unnoticed")

    with broken_pod_watch(cluster):
        cluster.delete("Pod")
        eventually(lambda: cluster.list("Pod") == [])
        assert len(cluster.list("GPUAllocation")) == 2, "the operator was meant to miss the deletions"
        successor = cluster.create(pod("train", on="eight-80g", gpu=8))
        restart(cluster, "apiserver")  # Now no watch can replay the deletions either.

    assert len(cluster.received("train")["GPUSLICE_DEVICES"].split(",")) == 8
    eventually(lambda: len(cluster.list("GPUAllocation")) == 1)
    (only,) = cluster.list("GPUAllocation")
    assert only["metadata"]["labels"]["gpuslice.dev/pod-uid"] == successor["metadata"]["uid"]


def test_a_restarted_operator_remembers_what_is_held_and_who_waits(cluster):
    cluster.create(allocation("kept", on="one-24g", memory="4Gi"), pod("hog", on="one-24g", mem=20000))
    cluster.received("hog")
    cluster.create(pod("waiter", on="one-24g", mem=4000))
    cluster.unschedulable("waiter")
    before = cluster.list("GPUAllocation")

    restart(cluster, "operator")
    cluster.create(pod("newcomer", on="one-24g", mem=1000))
    cluster.unschedulable("newcomer", "480 MiB free")
    assert cluster.list("GPUAllocation") == before

    cluster.delete("Pod", "newcomer")
    cluster.delete("GPUAllocation", "kept")
    assert cluster.memory_of("waiter") == 4000


@pytest.mark.parametrize("part", ["agent/two-24g", "kubelet/two-24g"])
def test_a_restart_on_the_node_disturbs_no_container(cluster, part):
    cluster.create(pod("steady", on="two-24g", mem=20000))
    running = container_id(cluster, "steady")
    log = cluster.sandbox.part("agent/two-24g").log
    registrations = log.read_text().count("registered")

    restart(cluster, part)
    eventually(lambda: log.read_text().count("registered") >= registrations + 2)
    cluster.create(pod("after", on="two-24g", mem=20000))

    assert cluster.received("after")["GPUSLICE_DEVICES"] != cluster.received("steady")["GPUSLICE_DEVICES"]
    assert container_id(cluster, "steady") == running


def test_a_node_whose_agent_has_stopped_takes_no_pods_until_it_is_back(cluster):
    its_pod = ["understudy/t4", "agent/t4"]
    for part in its_pod:
        os.killpg(cluster.sandbox.part(part).pid, signal.SIGTERM)
    try:
        wait_for_agent(cluster, "t4", ready=False)
        assert condition(cluster.get("GPUNode", "t4"), "AgentReady")["reason"] == "Stopped"
        cluster.create(pod("patient", on="t4", mem=1000))
        cluster.unschedulable("patient", saying="")
        eventually(lambda: not list(cluster.sandbox.layout.node("t4").glob("lib/kubelet/device-plugins/gpuslice*")))
    finally:
        for part in its_pod:
            cluster.sandbox.start(part)

    assert cluster.memory_of("patient") == 1000


def test_a_node_whose_agent_has_died_takes_no_pods_before_its_kubelet_says_so(cluster):
    wait_for_agent(cluster, "t4", ready=True)
    eventually(lambda: agents_present(cluster) == len(cluster.list("GPUNode")))
    try:
        with paused(cluster, "kubelet/t4"):
            cluster.sandbox.kill("agent/t4")
            cluster.create(pod("patient", on="t4", mem=1000))
            cluster.unschedulable("patient", "no agent connected")
            assert cluster.get("Node", "t4")["status"]["allocatable"]["gpuslice.dev/slot"] == "256"
    finally:
        cluster.sandbox.start("agent/t4")

    assert cluster.memory_of("patient") == 1000


def stood_in(cluster, node):
    """How often the understudy has taken up a handle. It first waits until that has seen the agent."""
    log = cluster.sandbox.part(f"understudy/{node}").log
    eventually(lambda: "nvidia.com/gpu" in log.read_text().rpartition("standing by for")[2])
    return len(re.findall("(registered|connection for) nvidia.com/gpu", log.read_text()))


def test_a_pod_that_arrives_while_the_agent_is_dead_waits_for_it(cluster):
    before = stood_in(cluster, "eight-80g")
    with killed(cluster, "agent/eight-80g"):
        eventually(lambda: stood_in(cluster, "eight-80g") > before)
        cluster.create(pod("pinned", mem=1000, spec={"nodeName": "eight-80g"}))
        cluster.event("pinned", "the node's agent is away")

    assert cluster.memory_of("pinned") == 1000


def unread_on_understudys_copies(cluster, node):
    """The bytes that wait on each of kubelet's connections to the agent, if the understudy has it open too."""
    leader = cluster.sandbox.part(f"understudy/{node}").pid
    (pid,) = Path(f"/proc/{leader}/task/{leader}/children").read_text().split()
    listing = subprocess.run(["ss", "--unix", "--processes"], capture_output=True, text=True, check=True).stdout
    return [int(line.split()[2]) for line in listing.splitlines() if f"pid={pid}," in line and "s/gpuslice-" in line]


def test_a_pod_survives_the_agents_death_in_the_middle_of_its_admission(cluster):
    node, kubelet = "one-24g", cluster.sandbox.part("kubelet/one-24g")
    eventually(lambda: len(unread_on_understudys_copies(cluster, node)) == 3)
    streams_ended = kubelet.log.read_text().count("atch ended unexpectedly")

    with paused(cluster, f"agent/{node}"):
        cluster.create(pod("pinned", mem=1000, spec={"nodeName": node}))
        eventually(lambda: any(unread_on_understudys_copies(cluster, node)))
        with killed(cluster, f"agent/{node}"):
            cluster.event("pinned", "the node's agent is away")
            assert kubelet.log.read_text().count("atch ended unexpectedly") == streams_ended

    assert cluster.memory_of("pinned") == 1000


def test_a_restarted_kubelet_fails_no_pod_while_the_agent_hangs(cluster):
    """Kubelet admits anew each device container that is not running, such as a finished init container."""
    first = container("first", then="true", mem=1000)
    cluster.create(pod("steady", container(mem=2000), inits=[first], on="two-24g"))
    running, before = container_id(cluster, "steady"), stood_in(cluster, "two-24g")

    with paused(cluster, "agent/two-24g"):
        restart(cluster, "kubelet/two-24g")
        eventually(lambda: stood_in(cluster, "two-24g") > before)
        cluster.create(pod("plain", spec={"nodeName": "two-24g"}))
        cluster.in_phase("Pod", "plain", "Running")  # So kubelet has been through the older pod.

    cluster.create(pod("after", on="two-24g", mem=3000))
    assert cluster.memory_of("after") == 3000
    assert container_id(cluster, "steady") == running


def test_pods_do_not_pile_up_before_a_kubelet_that_is_behind(cluster):
    with paused(cluster, "kubelet/one-24g"):
        cluster.create(pod("first", on="one-24g", mem=1000))
        cluster.bound("first")
        throughout(LATE_SECONDS, lambda: "startTime" not in cluster.get("Pod", "first")["status"])
        cluster.create(pod("second", on="one-24g", mem=1000))
        cluster.event("second", "kubelet on one-24g has not taken up a pod that was bound")
        assert "nodeName" not in cluster.get("Pod", "second")["spec"]

    assert (cluster.memory_of("first"), cluster.memory_of("second")) == (1000, 1000)

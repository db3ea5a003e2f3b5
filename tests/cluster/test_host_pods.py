"""A cluster that lets gpuslice place the pods that ask for no device."""

import pytest
import yaml

from tests.support import sandboxes
from tests.support.cluster import eventually
from tests.support.manifests import container, pod
from tests.support.parts import killed

FLEET = """
nodes:
  - {name: gpu, replicas: 4, kubelet: false, devices: [{model: NVIDIA A10, memoryMiB: 24576}]}
  - {name: cpu, kubelet: false, labels: {gpuslice.dev/managed: false}}
"""
OURS, DEFAULT = "gpuslice-host-scheduler", "default-scheduler"
LABEL = "gpuslice.dev/host-pods"


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    folder = tmp_path_factory.mktemp("host-pods")
    with sandboxes.running(folder, yaml.safe_load(FLEET), False, ["scope.hostPods=true"]) as running:
        yield running


def using(name, cpus, **amounts):
    return pod(name, container(limits={"cpu": cpus}, **amounts))


def node_of(cluster, name):
    return eventually(lambda: cluster.get("Pod", name)["spec"].get("nodeName"))


def scheduler_of(cluster, body):
    return yaml.safe_load(cluster.apply(body, dry_run=True).stdout)["spec"]["schedulerName"]


def test_they_fill_nodes_without_gpus_first_and_then_strand_no_card(cluster):
    for number in range(12):  # The policy learns that a card comes with most of a node's CPUs.
        cluster.create(using(f"earlier-{number}", 60, gpu=1))
        eventually(lambda number=number: cluster.get("Pod", f"earlier-{number}")["status"].get("conditions"))
    cluster.empty()

    cluster.create(using("first", 90))
    assert node_of(cluster, "first") == "cpu"
    cluster.create(*(using(f"more-{number}", 40) for number in range(2)))
    assert node_of(cluster, "more-0") == node_of(cluster, "more-1") != "cpu"  # Spread, they would strand two.

    cluster.create(*(using(f"train-{number}", 60, gpu=1) for number in range(3)))
    for number in range(3):
        cluster.bound(f"train-{number}")


def test_labels_and_the_kind_of_pod_say_which_move(cluster):
    owned = pod("p")
    owned["metadata"]["ownerReferences"] = [{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "1"}]
    staying = [
        pod("p", labels={LABEL: "false"}),
        pod("p", labels={"gpuslice.dev/managed": "false"}),
        pod("p", spec={"nodeName": "cpu"}),
        pod("p", spec={"priorityClassName": "system-node-critical"}),
        pod("p", gpu=1, labels={"gpuslice.dev/managed": "false", LABEL: "true"}),
        owned,
    ]
    assert {scheduler_of(cluster, each) for each in staying} == {DEFAULT}
    assert scheduler_of(cluster, pod("p")) == OURS
    assert scheduler_of(cluster, pod("p", gpu=1)) == "gpuslice-scheduler"
    assert scheduler_of(cluster, pod("p", spec={"schedulerName": "theirs"})) == "theirs"

    cluster.patch("Namespace", cluster.namespace, {"metadata": {"labels": {LABEL: "false"}}})
    eventually(lambda: scheduler_of(cluster, pod("p")) == DEFAULT)
    assert scheduler_of(cluster, pod("p", labels={LABEL: "true"})) == OURS
    cluster.patch("Namespace", cluster.namespace, {"metadata": {"labels": {LABEL: "true"}}})
    eventually(lambda: scheduler_of(cluster, pod("p")) == OURS)


def test_the_same_manifest_can_be_applied_again(cluster):
    manifest = pod("p", spec={"schedulerName": DEFAULT})
    assert [cluster.apply(manifest).returncode for _ in range(2)] == [0, 0]
    assert cluster.get("Pod", "p")["spec"]["schedulerName"] == OURS


def test_with_no_operator_they_are_admitted_and_placed_as_ever(cluster):
    with killed(cluster, "operator"):
        assert cluster.create(pod("p"))["spec"]["schedulerName"] == DEFAULT
        assert node_of(cluster, "p")

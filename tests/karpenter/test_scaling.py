"""The advice of docs/autoscaling.md, under the real Karpenter. Each test starts with no GPU node."""

import json

from gpuslice_crds import names
from tests.karpenter.karpenter import described, printed
from tests.karpenter.machines import CARD_MIB, LARGE, MODEL, SMALL, UNCOUNTED, Stage
from tests.support.cluster import condition, eventually
from tests.support.commands import findings
from tests.support.manifests import pod

NO_TYPE = "no instance type"
OVER_LIMIT = "exceed limits"


def place(cluster, name, **amounts):
    cluster.create(pod(name, **amounts))
    return cluster.bound(name)["nodeName"]


def test_a_whole_card_and_a_slice_that_wait_together_get_a_node_each(cluster, karpenter):
    """It comes first, since the operator remembers every size of card that it has seen."""
    cluster.create(pod("whole", gpu=1), pod("slice", gpu=1, mem=4000))
    cluster.unschedulable("whole", ""), cluster.unschedulable("slice", "")
    assert "gpuslice.dev/memory" not in cluster.get("Pod", "whole")["spec"]["containers"][0]["resources"]["limits"]

    karpenter.add_pool(UNCOUNTED)

    assert cluster.bound("whole")["nodeName"] != cluster.bound("slice")["nodeName"]
    assert karpenter.launched() == 2


def test_no_node_comes_until_the_overlay_is_applied(cluster, karpenter):
    karpenter.add_pool(SMALL, overlay=False)
    cluster.create(pod("whole", gpu=1), pod("slice", gpu=1, mem=4000))
    cluster.event("whole", NO_TYPE), cluster.event("slice", NO_TYPE)
    assert karpenter.launched() == 0

    karpenter.apply_overlays(printed(*described(SMALL)))

    assert cluster.bound("whole")["devices"][0]["whole"]
    assert cluster.bound("slice")["devices"][0]["memoryMiB"] == 4000


def test_a_slice_gets_one_node_the_next_share_it_and_a_full_node_brings_another(cluster, karpenter, machines):
    machines.up_to = Stage.CREATED
    karpenter.add_pool(SMALL)
    cluster.create(pod("first", gpu=1, mem=4000))
    (node,) = eventually(karpenter.nodes)
    for stage in (Stage.KUBELET_READY, Stage.CARDS_PUBLISHED):
        machines.up_to = stage
        eventually(lambda: machines.stages[node] == machines.up_to)
        karpenter.reconsiders()
        assert (karpenter.launched(), cluster.get("Pod", "first")["spec"].get("nodeName")) == (1, None)
    machines.up_to = Stage.HANDLES_REGISTERED
    assert cluster.bound("first")["nodeName"] == node

    assert place(cluster, "second", gpu=1, mem=4000) == node
    assert place(cluster, "third", vgpu=1, vmem=4000) == node
    assert karpenter.launched() == 1

    assert place(cluster, "fourth", gpu=1, mem=4000) != node
    assert karpenter.launched() == 2


def test_slices_that_wait_together_get_only_the_nodes_that_they_need(cluster, karpenter):
    waiting = [f"slice-{number}" for number in range(6)]
    cluster.create(*(pod(name, gpu=1, mem=4000) for name in waiting))
    for name in waiting:
        cluster.unschedulable(name, "")

    karpenter.add_pool(UNCOUNTED, taints=[{"key": names.MANAGED, "effect": "NoSchedule"}])

    assert len({cluster.bound(name)["nodeName"] for name in waiting}) == karpenter.launched() == 2


def test_a_provider_that_ignores_the_overlay_while_a_node_starts_buys_one_for_each_slice(cluster, karpenter, machines):
    machines.up_to = Stage.KUBELET_READY
    karpenter.add_pool(SMALL)

    cluster.create(*(pod(name, gpu=1, mem=4000) for name in "abc"))

    eventually(lambda: len(machines.stages) == 3)
    assert {each["status"]["allocatable"][names.NVIDIA_GPU] for each in cluster.list("NodeClaim")} == {"1"}


def test_a_plain_gpu_pod_gets_a_node_though_another_has_255_handles_left(cluster, karpenter):
    karpenter.add_pool(SMALL)
    first = place(cluster, "first", gpu=1)
    karpenter.initialized(1)

    assert place(cluster, "second", gpu=1) != first
    assert karpenter.launched() == 2
    live = printed(f"--kubeconfig={cluster.sandbox.layout.kubeconfig}")
    assert live.partition("---")[2] == printed(*described(SMALL)).partition("---")[2] != ""


def test_an_overlay_with_no_instance_type_needs_the_labels_that_come_with_it(cluster, karpenter):
    flags = [f"--model={MODEL}", f"--memory-mib={CARD_MIB}"]
    (node_type,) = json.loads(printed(*flags, "--output=json"))["nodeTypes"]
    karpenter.add_pool(SMALL, overlay=False)
    karpenter.apply_overlays(printed(*flags))
    cluster.create(pod("slice", gpu=1, mem=4000))
    cluster.event("slice", NO_TYPE)

    karpenter.change_pool(template={"metadata": {"labels": node_type["karpenter"]["nodePoolLabels"]}})

    assert {cluster.bound("slice")["nodeName"]} == karpenter.nodes()


def test_when_empty_takes_no_busy_node_where_the_default_policy_does(cluster, karpenter):
    """The two busy slices seem to fit on one node, whose card has the memory for both but not the compute."""
    karpenter.add_pool(SMALL)
    busy = set()
    for name in "ab":
        busy.add(place(cluster, name, gpu=1, mem=4000, cores=60))
        assert place(cluster, f"filler-{name}", gpu=1, mem=CARD_MIB - 4000) in busy
    idle = place(cluster, "brief", gpu=1, mem=4000)
    karpenter.initialized(3)
    for name in ("filler-a", "filler-b", "brief"):
        cluster.delete("Pod", name)

    karpenter.change_pool(disruption={"consolidateAfter": "0s"})
    eventually(lambda: idle not in karpenter.nodes())
    karpenter.looks_for_savings()
    assert karpenter.nodes() == busy
    assert {cluster.get("Pod", name)["spec"]["nodeName"] for name in "ab"} == busy

    karpenter.change_pool(disruption={"consolidationPolicy": "WhenEmptyOrUnderutilized"})
    eventually(lambda: len(karpenter.nodes()) == 1)
    assert len(cluster.list("Pod", fieldSelector="status.phase=Running")) == 1


def test_a_slice_that_lacks_only_compute_gets_no_node(cluster, karpenter):
    karpenter.add_pool(SMALL)
    node = place(cluster, "first", gpu=1, mem=4000, cores=60)
    karpenter.initialized(1)

    cluster.create(pod("second", gpu=1, mem=4000, cores=60))

    assert node in cluster.event("second", "Pod should schedule on")
    karpenter.reconsiders()
    assert (karpenter.launched(), condition(cluster.get("Pod", "second"), "PodScheduled")["status"]) == (1, "False")


def test_a_limit_of_16_gpus_allows_no_node_and_doctors_limit_allows_16_cards(cluster, karpenter):
    def warnings():
        return [each["remedy"] for each in findings(cluster)[1] if each["check"] == "karpenter"]

    karpenter.add_pool(LARGE, limits={names.NVIDIA_GPU: 16})
    cluster.create(pod("a", gpu=8))
    cluster.event("a", OVER_LIMIT)
    assert karpenter.launched() == 0
    (remedy,) = warnings()
    assert "gpuslice.dev/share: 16000" in remedy

    karpenter.change_pool(limits={names.NVIDIA_GPU: None, names.TOTAL_SHARE: 16000})
    assert cluster.bound("a")["nodeName"] != place(cluster, "b", gpu=8)
    karpenter.initialized(2)
    cluster.create(pod("c", gpu=1))
    cluster.event("c", OVER_LIMIT)
    assert (karpenter.launched(), warnings()) == (2, [])


def test_without_the_overlay_a_limit_of_16_gpus_is_used_up_by_one_card(cluster, karpenter):
    """Only a pod that asks for no GPU can bring that node."""
    karpenter.add_pool(SMALL, overlay=False, limits={names.NVIDIA_GPU: 16})
    large = {"limits": {"cpu": 10}, "spec": {"nodeSelector": {names.MANAGED: "true"}}}
    cluster.create(pod("a", **large))
    eventually(lambda: cluster.get("NodePool", "gpus")["status"]["resources"][names.NVIDIA_GPU] == "256")
    eventually(lambda: cluster.get("Pod", "a")["spec"]["nodeName"])

    cluster.create(pod("b", **large))

    cluster.event("b", OVER_LIMIT)
    assert karpenter.launched() == 1


def test_overlays_for_unlike_nodes_are_accepted_and_do_not_conflict(cluster, karpenter):
    karpenter.add_pool(SMALL)
    others = [described(LARGE), ["--model=910B3", "--cards=8"], ["--model=A", "--memory-mib=999", "--instance-type=1"]]

    karpenter.apply_overlays("".join(printed(*flags) for flags in others))

    assert len(cluster.list("NodeOverlay")) == 4

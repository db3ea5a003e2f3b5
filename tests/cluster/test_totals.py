"""What a scheduler or an autoscaler that only adds integers makes of our nodes."""

import pytest
import yaml

from tests.support import sandboxes
from tests.support.cluster import eventually
from tests.support.manifests import FOREIGN, allocation, pod

FLEET = """
nodes:
  - {name: large, kubelet: false, devices: [{model: NVIDIA A100-SXM4-80GB, memoryMiB: 81920, count: 2}]}
  - {name: small, kubelet: false, devices: [{model: Tesla T4, memoryMiB: 15360, count: 2}]}
"""


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    with sandboxes.running(tmp_path_factory.mktemp("totals"), yaml.safe_load(FLEET), kubelets=False) as running:
        yield running


def fill(cluster, node, **amounts):
    for name in "ab":
        cluster.create(pod(name, on=node, **amounts))
        cluster.bound(name)


@pytest.mark.parametrize(("node", "mib"), [("large", 80000), ("small", 15000)])
@pytest.mark.parametrize("by_whole_cards", [True, False])
def test_a_node_that_is_full_one_way_looks_full_the_other_way(cluster, node, mib, by_whole_cards):
    whole = {"gpu": 1}
    fill(cluster, node, **(whole if by_whole_cards else {"mem": mib}))

    cluster.create(pod("more", on=node, spec=FOREIGN, **({"mem": 1000} if by_whole_cards else whole)))
    cluster.unschedulable("more", "Insufficient gpuslice.dev/")


def test_pods_of_a_template_are_counted_under_our_scheduler_too(cluster):
    cluster.create(allocation("shape", memory="15000Mi", sharing="PerPod"))
    eventually(lambda: cluster.apply(pod("probe", uses="shape"), dry_run=True).stderr == "")
    fill(cluster, "small", uses="shape")

    cluster.create(pod("more", on="small", mem=1000, spec=FOREIGN))
    cluster.unschedulable("more", "Insufficient gpuslice.dev/memory")


def test_a_pod_starts_once_its_template_no_longer_asks_for_too_much(cluster):
    cluster.create(allocation("shape", memory="800Gi", sharing="PerPod"))
    eventually(lambda: "will wait" in cluster.apply(pod("probe", uses="shape"), dry_run=True).stderr)
    cluster.create(pod("p", uses="shape"))
    cluster.unschedulable("p")

    cluster.patch("GPUAllocation", "shape", {"spec": {"memory": "8Gi"}})
    assert cluster.bound("p")["devices"][0]["memoryMiB"] == 8192


def test_overcommit_makes_room_beside_pods_that_were_counted_before_it(cluster):
    """It comes last, since the operator remembers every size of card that it has seen."""
    fill(cluster, "large", mem=81920)
    cluster.patch("GPUNode", "large", {"spec": {"memoryOvercommit": 2}})
    eventually(lambda: cluster.get("Node", "large")["status"]["capacity"]["gpuslice.dev/memory"] == "327680")

    cluster.create(pod("fixed", on="large", mem=81920), *(pod(name, on="large", percent=50) for name in "xy"))
    cluster.allocated("large", 4 * 81920)
    cluster.delete("Pod")
    eventually(lambda: cluster.get("Node", "large")["status"]["capacity"]["gpuslice.dev/share"] == "2k")

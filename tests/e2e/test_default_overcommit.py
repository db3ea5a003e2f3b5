"""The chart's placement.memoryOvercommit, from Helm's command line to the containers."""

import pytest

from tests.support import sandboxes
from tests.support.cluster import Cluster, eventually
from tests.support.manifests import pod

FLEET = {"nodes": [{"name": "t4", "devices": [{"model": "Tesla T4", "memoryMiB": 15360}]}]}


@pytest.fixture
def cluster(tmp_path):
    """Without the usual audit, which knows only a node's own setting."""
    with sandboxes.running(tmp_path, FLEET, kubelets=True, settings=["placement.memoryOvercommit=1.5"]) as sandbox:
        yield Cluster(sandbox, has_kubelets=True)


def test_operator_and_agent_follow_the_default_unless_the_node_has_its_own(cluster):
    def offers(mib):
        eventually(lambda: cluster.get("Node", "t4")["status"]["capacity"]["gpuslice.dev/memory"] == str(mib))

    offers(23040)
    cluster.patch("GPUNode", "t4", {"spec": {"memoryOvercommit": 1}})
    offers(15360)
    cluster.create(pod("first", mem=11000))
    assert cluster.memory_of("first") == 11000
    cluster.create(pod("second", mem=11000))
    cluster.unschedulable("second")

    cluster.patch("GPUNode", "t4", {"spec": {"memoryOvercommit": None}})

    assert cluster.memory_of("second") == 11000
    cluster.create(pod("third", mem=2000))
    cluster.unschedulable("third")

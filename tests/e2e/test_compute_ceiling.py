"""The chart's agent.computeMode=ceiling, from Helm's command line to the containers."""

import pytest

from tests.e2e.test_limits import says, share_settles, tenant
from tests.support import sandboxes
from tests.support.cluster import Cluster
from tests.support.manifests import allocation

FLEET = {"nodes": [{"name": "t4", "devices": [{"model": "Tesla T4", "memoryMiB": 15360}]}]}


@pytest.fixture
def cluster(tmp_path):
    with sandboxes.running(tmp_path, FLEET, kubelets=True, settings=["agent.computeMode=ceiling"]) as sandbox:
        cluster = Cluster(sandbox, has_kubelets=True)
        yield cluster
        cluster.close()


def test_compute_is_held_to_its_share_only_while_others_want_the_device(cluster):
    cluster.create(*(allocation(f"c{share}", memory="1Gi", compute=share) for share in (30, 0)))
    cluster.create(tenant("booked", "exec use-gpu graphs=600", on="t4", uses="c30", gpu=1))
    says(cluster, "booked", "kernels after")
    share_settles(cluster, "booked", 80, 100, over=3)

    cluster.create(tenant("neighbour", "exec use-gpu kernels=600", on="t4", uses="c0", gpu=1))
    share_settles(cluster, "booked", 26, 34)

    cluster.patch("GPUAllocation", "c30", {"spec": {"compute": 42}})
    share_settles(cluster, "booked", 38, 46)

    cluster.delete("Pod", "neighbour")
    share_settles(cluster, "booked", 80, 100, over=3)

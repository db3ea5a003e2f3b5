"""GPUSLICE_IDLE_SECONDS=600 stays idle for longer than the operator's slowest timer."""

import os

import pytest

from tests.support import sandboxes
from tests.support.cluster import Cluster, eventually, throughout
from tests.support.commands import metric
from tests.support.manifests import allocation, pod

NODES = 200
IDLE_SECONDS = int(os.environ.get("GPUSLICE_IDLE_SECONDS", 70))
CARDS = [{"model": "NVIDIA A10", "memoryMiB": 24576, "count": 8}]


@pytest.mark.timeout(IDLE_SECONDS + 300)
def test_a_full_fleet_gets_no_writes_while_idle_and_its_last_card_is_found(tmp_path):
    def versions():
        return [each["metadata"]["resourceVersion"] for kind in ("Node", "GPUNode") for each in cluster.list(kind)]

    def writes():
        return metric(sandbox, "operator", "gpuslice_operator_write_seconds_count")

    fleet = {"nodes": [{"name": "n", "kubelet": False, "replicas": NODES, "devices": CARDS}]}
    with sandboxes.running(tmp_path, fleet, kubelets=False) as sandbox:
        cluster = Cluster(sandbox, has_kubelets=False)
        cluster.create(*(allocation(f"full-{n}", count=8) for n in range(NODES - 1)), allocation("rest", count=7))
        eventually(lambda: sum(each["status"]["slices"] for each in cluster.list("GPUNode")) == 8 * NODES - 1)

        before, written = versions(), writes()
        throughout(IDLE_SECONDS, lambda: writes() == written)
        assert versions() == before

        cluster.create(pod("last", mem=8000))
        assert cluster.bound("last")["nodeName"] == cluster.get("GPUAllocation", "rest")["status"]["nodeName"]

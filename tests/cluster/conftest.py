"""A real API server, scheduler and operator, on nodes with no kubelet. These tests need no root."""

import pytest
import yaml

from tests.support import sandboxes, sharing
from tests.support.cluster import Cluster

FLEET = """
nodes:
  - name: a100
    kubelet: false
    labels: {zone: a}
    devices: [{model: NVIDIA A100-SXM4-80GB, memoryMiB: 81920, count: 2}]
  - {name: a10, kubelet: false, labels: {zone: b}, devices: [{model: NVIDIA A10, memoryMiB: 24576}]}
  - {name: t4, kubelet: false, labels: {zone: b}, devices: [{model: Tesla T4, memoryMiB: 15360, reservedMiB: 450}]}
  - {name: cpu, kubelet: false}
"""


@pytest.fixture(scope="module")
def sandbox(request, tmp_path_factory):
    def start():
        return sandboxes.running(tmp_path_factory.mktemp("cluster"), yaml.safe_load(FLEET), kubelets=False)

    with sharing.sandbox_of(request, start) as running:
        yield running


@pytest.fixture
def cluster(sandbox):
    cluster = Cluster(sandbox, has_kubelets=False)
    yield cluster
    cluster.close()

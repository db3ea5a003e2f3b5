"""Tests that need Kueue's manager: `make test-kueue KUEUE=PROGRAM KUEUE_MANIFESTS=FILE`."""

import os
from pathlib import Path

import pytest

from tests.kueue.kueue import Kueue, start
from tests.support import sandboxes
from tests.support.cluster import Cluster

# The cards that the files in manifests/kueue are written for.
FLEET = {"nodes": [{"name": "gpus", "devices": [{"model": "NVIDIA A10", "memoryMiB": 24576, "count": 4}]}]}


@pytest.fixture(scope="session")
def release():
    program = Path(os.environ.get("GPUSLICE_KUEUE", "")).resolve()
    manifests = Path(os.environ.get("GPUSLICE_KUEUE_MANIFESTS", "")).resolve()
    if not (program.is_file() and os.access(program, os.X_OK)):
        pytest.exit("set KUEUE to the program that Kueue's folder cmd/kueue builds", 1)
    if not (manifests.is_file() and "name: kueue-manager-config" in manifests.read_text()):
        pytest.exit(
            "set KUEUE_MANIFESTS to a file with the output of `kubectl kustomize` for Kueue's config/default", 1
        )
    if os.geteuid():
        pytest.exit("run this as root, which a kubelet needs", 1)
    return program, manifests


@pytest.fixture(scope="module")
def sandbox(release, tmp_path_factory):
    with sandboxes.running(tmp_path_factory.mktemp("kueue"), FLEET, kubelets=True) as running:
        start(running, *release)
        yield running


@pytest.fixture
def cluster(sandbox):
    cluster = Cluster(sandbox, has_kubelets=True)
    yield cluster
    cluster.close()
    Kueue(cluster).emptied()


@pytest.fixture
def kueue(cluster):
    kueue = Kueue(cluster)
    kueue.apply("local-queues.yaml")
    return kueue

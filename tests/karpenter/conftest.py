"""Tests that need Karpenter's kwok provider: `make test-karpenter KARPENTER=PROGRAM KARPENTER_CRDS=FOLDER`."""

import asyncio
import os
from pathlib import Path

import pytest

from gpuslice_sandbox import binaries
from gpuslice_sandbox.shell import run
from tests.karpenter.karpenter import Karpenter, start
from tests.karpenter.machines import Machines
from tests.support import sandboxes
from tests.support.cluster import Cluster
from tests.support.network import own_network

FLEET = {"nodes": [{"name": "cpu", "kubelet": False}]}


@pytest.fixture(scope="session")
def release():
    program = Path(os.environ.get("GPUSLICE_KARPENTER", "")).resolve()
    crds = Path(os.environ.get("GPUSLICE_KARPENTER_CRDS", "")).resolve()
    if not (program.is_file() and os.access(program, os.X_OK)):
        pytest.exit("set KARPENTER to the program that Karpenter's folder kwok builds", 1)
    if not all(any(crds.glob(f"*_{plural}.yaml")) for plural in ("nodepools", "nodeoverlays", "kwoknodeclasses")):
        pytest.exit("set KARPENTER_CRDS to Karpenter's folder kwok/charts/crds", 1)
    if os.geteuid():
        pytest.exit("run this as root, which a network namespace needs", 1)
    return program, crds


@pytest.fixture(scope="module")
def sandbox(release, tmp_path_factory):
    asyncio.run(binaries.kubernetes(print))  # While there is still a network to download from.
    with own_network():  # Karpenter listens on all addresses, and has no flag against it.
        run("ip", "link", "set", "lo", "up")
        with sandboxes.running(tmp_path_factory.mktemp("karpenter"), FLEET, kubelets=False) as running:
            start(running, *release)
            yield running


@pytest.fixture
def machines(sandbox):
    with Machines().running(sandbox.layout.kubeconfig) as playing:
        yield playing


@pytest.fixture
def cluster(sandbox, machines):
    cluster = Cluster(sandbox, has_kubelets=False)
    yield cluster
    try:
        cluster.close()
    finally:
        Karpenter(cluster).clear()


@pytest.fixture
def karpenter(cluster):
    return Karpenter(cluster)

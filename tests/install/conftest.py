"""A sandbox with no gpuslice of its own, in a network namespace of its own, and the images to install into it."""

import asyncio
import os

import pytest

from gpuslice_sandbox import binaries, machine
from gpuslice_sandbox.errors import SandboxError
from gpuslice_sandbox.fleet import Fleet
from gpuslice_sandbox.sandbox import Sandbox
from gpuslice_sandbox.shell import run
from tests.install import images
from tests.support import sandboxes
from tests.support.cluster import Cluster
from tests.support.commands import kubectl
from tests.support.network import own_network

DISTRIBUTIONS = ("kubeadm", "k3s", "k0s", "microk8s")


def _install_driver(sandbox, node):
    """Where NVIDIA's GPU Operator has it, so that the agent must find it from inside its pod."""
    folder = f"/run/nvidia/driver/usr/lib/{os.uname().machine}-linux-gnu"
    script = f'mkdir -p {folder} /run/cards && cp "$0"/libnvidia-ml.so.1 {folder} && mount --bind "$1" /run/cards'
    cards = sandbox.layout.node(node) / "hardware/driver"
    run(sandbox.layout.node(node) / "enter", "sh", "-c", script, sandbox.layout.drivers, cards)


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    try:
        machine.check_host()
        binaries.containerd(print)
    except SandboxError as error:
        sandboxes.without_kubelet(str(error))
    programs = asyncio.run(binaries.kubernetes(print))
    with images.building(tmp_path_factory.mktemp("images")) as builder:
        archives = [builder.product(), builder.scheduler(programs / "kube-scheduler")]

    card = {"model": "Tesla V100-SXM2-16GB", "memoryMiB": 16384}
    labels = {name: {machine.DISTRIBUTION: name, "gpuslice.dev/managed": "false"} for name in DISTRIBUTIONS}
    fleet = {"nodes": [{"name": name, "labels": labels[name], "devices": [card]} for name in DISTRIBUTIONS]}
    sandbox = Sandbox(tmp_path_factory.mktemp("install"))
    with own_network():
        run("sh", "-c", "echo 1 > /proc/sys/net/ipv4/ip_forward")  # This network's own, so that pods reach each other.
        assert sandbox.up(Fleet.model_validate(fleet), print, empty=True)
        try:
            for archive in archives:
                sandbox.load_image(archive)
                archive.unlink()
            for node in DISTRIBUTIONS:
                _install_driver(sandbox, node)
            yield sandbox
        finally:
            sandbox.down()


@pytest.fixture(scope="module")
def cluster(sandbox):
    cluster = Cluster(sandbox, has_kubelets=True)
    assert kubectl(cluster, "label", "nodes", "--all", "gpuslice.dev/managed-").returncode == 0
    return cluster

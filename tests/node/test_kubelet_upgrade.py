import asyncio

from gpuslice_sandbox import binaries
from tests.node.agents import agent_says, container_id
from tests.support.cluster import eventually
from tests.support.manifests import pod

NODES = ["one-16g"]
NODE = NODES[0]
OLDEST = "1.31"


def test_a_slice_outlives_an_upgrade_from_the_oldest_kubelet(cluster, monkeypatch):
    def run_kubelet(command, version):
        kubelet.kill()
        kubelet.define(command, env).start()
        eventually(lambda: cluster.get("Node", NODE)["status"]["nodeInfo"]["kubeletVersion"].startswith(f"v{version}"))
        eventually(lambda: cluster.get("Node", NODE)["status"]["allocatable"]["nvidia.com/gpu"] == "256")
        agent_says(cluster, NODE, "Serving")

    kubelet, newest = cluster.sandbox.part(f"kubelet/{NODE}"), binaries.kubernetes_version()
    argv, env = kubelet.command()
    monkeypatch.setenv("GPUSLICE_KUBERNETES", OLDEST)
    run_kubelet([argv[0], asyncio.run(binaries.kubernetes(print)) / "kubelet", *argv[2:]], OLDEST)
    cluster.create(pod("first", mem=4096))
    running = container_id(cluster, "first")

    run_kubelet(argv, newest)
    cluster.create(pod("second", mem=4096))
    assert (cluster.memory_of("second"), container_id(cluster, "first")) == (4096, running)
    cluster.allocated(NODE, 8192)

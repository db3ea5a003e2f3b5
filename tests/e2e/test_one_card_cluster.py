"""A cluster of its own, driven through the command line: one card, much of it held by host processes."""

import subprocess
import sys
from pathlib import Path

import pytest

from gpuslice_sandbox.sandbox import Sandbox
from tests.support import sandboxes
from tests.support.cluster import condition, eventually
from tests.support.manifests import deployment, pod

FLEET = """
nodes:
  - name: gpu
    devices: [{model: NVIDIA H100 PCIe, memoryMiB: 81559, reservedMiB: 551, unmanagedMiB: 54668}]
  - {name: cpu, kubelet: false, replicas: 3}
"""


def gpuslice(folder, command, *arguments):
    argv = [sys.executable, "-m", "gpuslice_cli", "sandbox", command, f"--dir={folder}", *arguments]
    return subprocess.run(argv, capture_output=True, text=True, timeout=280)


def traces(folder):
    """The processes, mounts and cgroups that a sandbox has on the host."""
    listed = [line for path in folder.glob("state/nodes/*/cgroups") for line in path.read_text().splitlines()]
    processes = subprocess.run(["pgrep", "--full", str(folder)], capture_output=True, text=True).stdout.split()
    mounts = [line for line in Path("/proc/mounts").read_text().splitlines() if str(folder) in line]
    return processes, mounts, [path for path in listed if Path(path).exists()]


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    folder = tmp_path_factory.mktemp("one-card")
    (folder / "fleet.yaml").write_text(FLEET)
    up = gpuslice(folder, "up", f"--fleet={folder}/fleet.yaml")
    assert up.returncode == 0, up.stderr
    try:
        if "no kubelet" in up.stderr:
            sandboxes.without_kubelet(up.stderr)
        processes, _, cgroups = traces(folder)
        assert processes
        assert cgroups
        yield Sandbox(folder)
    finally:
        assert gpuslice(folder, "down").returncode == 0
    assert traces(folder) == ([], [], [])


def test_two_slices_for_one_card_are_explained_and_can_be_colocated(cluster):
    applied = cluster.apply(pod("two", gpu=2, mem=3000, cores=30))
    explanation = (
        "needs 2 distinct GPUs with 3000 MiB and 30% compute each, but the largest node has 1; "
        'with the pod annotation gpuslice.dev/colocate: "true", its slices may share a GPU'
    )
    assert applied.returncode == 0
    assert "Warning: " in applied.stderr
    assert explanation in applied.stderr
    cluster.unschedulable("two", explanation.replace("%", " percent"))

    assert cluster.kubectl("annotate", "pod", "two", "gpuslice.dev/colocate=true").returncode == 0
    variables = cluster.received("two")
    assert (variables["GPUSLICE_MEMORY_MIB"], variables["GPUSLICE_COMPUTE"]) == ("6000", "60")


def test_what_the_host_processes_leave_can_be_had_and_no_more(cluster):
    cluster.create(pod("too-much", gpu=1, mem=30000))
    cluster.unschedulable("too-much", "26340 MiB free (81008 allocatable, 0 allocated, 54668 unmanaged)")

    cluster.create(pod("fits", gpu=1, mem=26000))
    assert cluster.memory_of("fits") == 26000


def test_mistaken_commands_say_what_would_work(sandbox):
    folder = sandbox.layout.root
    assert (folder / "bin/helm").exists()
    for arguments, remedy in [
        (["up"], "gpuslice sandbox down --dir"),
        (["kill", "agent/nowhere"], "agent/gpu"),
        (["fault", "gpu", "3", "lost"], "the node has 1"),
        (["fault", "gpu", "0", "melted"], "use lost, hung, failing, xid=N"),
    ]:
        done = gpuslice(folder, *arguments)
        assert (done.returncode, "Traceback" in done.stderr) == (1, False)
        assert remedy in done.stderr


def test_after_a_power_cut_a_replica_runs_again_with_its_slice(cluster):
    folder = cluster.sandbox.layout.root
    cluster.create(deployment(pod("web", gpu=1, mem=4000)))

    def running():
        (replica,) = [each for each in cluster.list("Pod") if each["status"]["phase"] != "Failed"] or [None]
        status = replica["status"]["containerStatuses"][0]
        return status["ready"] and (replica["metadata"]["name"], status["containerID"])

    before = eventually(running)
    assert gpuslice(folder, "kill", "node/gpu").returncode == 0
    assert traces(folder)[2] == []
    assert gpuslice(folder, "start", "node/gpu").returncode == 0

    name, _ = eventually(lambda: running() != before and running())
    assert cluster.memory_of(name) == 4000
    cluster.allocated("gpu", 4000)
    eventually(lambda: condition(cluster.get("GPUNode", "gpu"))["status"] == "True")
    # Kubelet fails the pods that it finds before the agent has registered, and no plugin can prevent that.
    cluster.kubectl("delete", "pods", "--field-selector=status.phase=Failed")

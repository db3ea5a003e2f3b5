from tests.limiter.rig import CONTEXT_MIB
from tests.support.cluster import eventually


def test_nvml_and_cuda_agree_on_the_card(nvidia, rig):
    device = nvidia.read()[0].device
    cudas_total = int(rig.unlimited("info").finish()[0].split()[2])

    assert (device.healthy, device.uuid[:4]) == (True, "GPU-")
    assert device.minor is not None
    assert 0 < device.allocatable_mib <= device.memory_mib
    assert abs(device.allocatable_mib - cudas_total) <= 64


def test_a_process_shows_with_its_pid_memory_and_activity(nvidia, rig):
    program = rig.unlimited("take=1024", "kernels=60")
    program.line()
    pid = program.process.pid

    held = eventually(lambda: nvidia.read()[0].processes[pid], seconds=10)
    print(f"A context takes {held - 1024} MiB here; the agent's --context-mib is {CONTEXT_MIB} by default")
    assert 1024 < held < 3072
    eventually(lambda: nvidia.activity(rig.uuid).busy[pid] > 0.8, seconds=20)

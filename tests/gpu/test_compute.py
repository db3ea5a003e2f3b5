"""The agent's own reader and governor, steering real processes."""

import time

import pytest

from gpuslice_agent.usage.compute import Governor
from tests.limiter.rig import kernels_per_second

SECONDS, SETTLING = 30, 5


def governed(rig, nvidia, *tenants):
    """Each tenant is its percent and its step of use-gpu. Returns their kernels per second."""
    slices = {str(at): rig.slice(2048) for at in range(len(tenants))}
    percents = {str(at): percent for at, (percent, _) in enumerate(tenants)}
    programs = {str(at): slices[str(at)].use_gpu(f"{step}={SECONDS}") for at, (_, step) in enumerate(tenants)}
    names, governor = {program.process.pid: name for name, program in programs.items()}, Governor(time.monotonic())
    while all(program.process.poll() is None for program in programs.values()):
        time.sleep(0.2)
        sample = nvidia.activity(rig.uuid)
        busy = {names.get(pid): part for pid, part in sample.busy.items()}
        for name, pause in governor.step(busy, sample.seconds, percents, time.monotonic()).items():
            slices[name].budget.pause(rig.uuid, min(pause, 2))
    return [kernels_per_second(program.finish(), SETTLING) for program in programs.values()]


def alone(rig, step):
    return kernels_per_second(rig.unlimited(f"{step}={SECONDS}").finish(), SETTLING)


@pytest.mark.parametrize("step", ["kernels", "graphs"])
def test_two_processes_get_30_and_70_percent(rig, nvidia, step):
    full = alone(rig, step)
    shares = [100 * rate / full for rate in governed(rig, nvidia, (30, step), (70, step))]
    print(f"Shares of the throughput of one process alone: {shares[0]:.1f} and {shares[1]:.1f} percent")
    assert shares == [pytest.approx(30, abs=5), pytest.approx(70, abs=10)]


def test_a_busy_process_gets_30_percent_beside_a_light_one_too(rig, nvidia):
    share = 100 * governed(rig, nvidia, (30, "kernels"), (70, "bursts"))[0] / alone(rig, "kernels")
    print(f"Beside a process that wants a tenth of the time, it got {share:.1f} percent")
    assert share == pytest.approx(30, abs=5)


def test_alone_on_the_card_the_limiter_costs_under_one_percent(rig, nvidia):
    ratio = governed(rig, nvidia, (30, "kernels"))[0] / alone(rig, "kernels")
    print(f"Throughput with the limiter is {ratio:.4f} of that without")
    assert ratio > 0.99

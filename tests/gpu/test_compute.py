"""The agent's own monitor and meter, steering real processes."""

import time

import pytest

from gpuslice_crds.compute_mode import ComputeMode
from tests.limiter.agent import Agent
from tests.limiter.rig import kernels_per_second
from tests.support.cluster import eventually

SECONDS, SETTLING = 68, 8


@pytest.fixture
def shares(rig, nvidia, tmp_path):
    def alone(step):
        """Anew for each test, since a card's speed drifts as it warms up."""
        return kernels_per_second(rig.unlimited(f"{step}={SECONDS // 2}").finish(), SETTLING)

    def play(mode, *tenants, seconds=SECONDS):
        """Each tenant is its percent and its step of use-gpu. Returns their percents of the throughput of one alone."""
        full = alone("graphs" if tenants[0][1] == "graphs" else "kernels")
        agent = Agent(rig, nvidia, tmp_path, mode)
        programs = [agent.tenant(percent).use_gpu(f"{step}={seconds}") for percent, step in tenants]
        got = [100 * kernels_per_second(each.finish(), SETTLING) / full for each in programs]
        print(f"Under the {mode}, {tenants} got {', '.join(f'{each:.1f}' for each in got)} percent")
        return got

    return play


def test_a_slice_of_70_gets_its_booking_beside_an_unbooked_hog(shares):
    booked, hog = shares(ComputeMode.GUARANTEE, (70, "kernels"), (0, "kernels"))
    assert booked >= 63
    assert hog >= 10


def test_two_busy_slices_of_30_leave_nothing_idle(shares):
    got = shares(ComputeMode.GUARANTEE, (30, "kernels"), (30, "kernels"))
    assert sum(got) >= 90
    assert min(got) >= 30


def test_a_booking_that_is_not_used_is_not_kept_idle(shares):
    assert sum(shares(ComputeMode.GUARANTEE, (70, "bursts"), (0, "kernels"))) >= 90


@pytest.mark.parametrize("mode", ComputeMode)
@pytest.mark.parametrize("step", ["kernels", "graphs"])
def test_two_processes_get_30_and_70_percent(shares, step, mode):
    """For longer, since over a minute the samples' chance alone can move a share by 5 points."""
    got = shares(mode, (30, step), (70, step), seconds=3 * SECONDS)
    assert got == [pytest.approx(30, abs=5), pytest.approx(70, abs=10)]


def test_under_the_ceiling_a_busy_process_gets_30_percent_beside_a_light_one_too(shares):
    assert shares(ComputeMode.CEILING, (30, "kernels"), (70, "bursts"))[0] == pytest.approx(30, abs=5)


def test_alone_on_the_card_the_limiter_costs_under_one_percent(shares):
    assert shares(ComputeMode.GUARANTEE, (30, "kernels"))[0] > 99


def test_the_time_of_a_light_process_is_counted_in_full(rig, nvidia, tmp_path):
    agent = Agent(rig, nvidia, tmp_path)
    light = agent.tenant(0)
    light.use_gpu(f"bursts={2 * SECONDS}").finish()
    seconds = agent.ask(lambda: agent.meter.busy_seconds)[light.ticket, rig.uuid]
    print(f"A process that computed for a tenth of {2 * SECONDS} s was counted {seconds:.1f} s")
    assert seconds == pytest.approx(2 * SECONDS / 10, abs=4)


def test_beside_a_hog_an_idle_process_is_told_from_one_that_barely_computes(rig, nvidia, tmp_path):
    agent = Agent(rig, nvidia, tmp_path)
    hog, light, idle = (agent.tenant(0) for _ in range(3))
    hog.use_gpu("kernels=600"), light.use_gpu("rest=95", "kernels=600"), idle.use_gpu("hold")

    def quiet():
        seconds = agent.ask(lambda: agent.meter.quiet.seconds_by_pod(time.monotonic()))
        return seconds[idle.ticket] > 20 and seconds

    assert eventually(quiet)[light.ticket] < 10

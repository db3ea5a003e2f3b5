"""The agent's own monitor and meter, with the limiter, on the simulated driver."""

import time

import pytest

from gpuslice_agent.usage import device_time
from gpuslice_crds.compute_mode import ComputeMode
from gpuslice_sandbox.hardware import Hardware
from tests.limiter.agent import Agent
from tests.limiter.rig import kernels_per_second
from tests.support.cluster import eventually


@pytest.fixture
def agent(rig, reader, tmp_path, request):
    return Agent(rig, reader, tmp_path, getattr(request, "param", ComputeMode.GUARANTEE))


@pytest.fixture
def rig(reader, rig):
    """So that the agent has stopped before the reader lets go of the driver."""
    return rig


def share_settles(tenant, neighbour, low, high):
    """Its part of what the two get done in about six seconds, which does not depend on the machine's speed."""

    def check():
        own, others = (
            kernels_per_second([each.programs[0].line() for _ in range(7)], 0) for each in (tenant, neighbour)
        )
        assert low <= 100 * own / (own + others) <= high
        return True

    eventually(check)


@pytest.mark.parametrize(
    ("agent", "percent", "low", "high"),
    [(ComputeMode.GUARANTEE, 70, 70, 90), (ComputeMode.CEILING, 20, 14, 26)],
    indirect=["agent"],
)
def test_a_booking_holds_beside_a_hog(agent, percent, low, high):
    booked, hog = agent.tenant(percent), agent.tenant(0)
    booked.use_gpu("kernels=600"), hog.use_gpu("graphs=600")
    share_settles(booked, hog, low, high)


def test_used_time_is_counted_for_as_long_as_the_delivery_lasts(rig, agent):
    worker, sleeper = agent.tenant(30), agent.tenant(30)
    sleeper.use_gpu("hold")
    lines = worker.use_gpu("kernels=6", "info", "hold")
    while "kernels" in (line := lines.line()):
        done = int(line.split()[0])

    def totals():
        return agent.ask(lambda: agent.meter.busy_seconds)

    # A simulated kernel takes a millisecond, and the last second's are not printed.
    eventually(lambda: done / 1000 - 0.5 < totals()[worker.ticket, rig.uuid] < 7)
    assert totals()[sleeper.ticket, rig.uuid] == 0

    agent.ask(lambda: agent.deliveries.pop(worker.ticket))
    assert list(totals()) == [(sleeper.ticket, rig.uuid)]


def test_a_slice_that_barely_computes_beside_a_hog_is_not_idle(agent):
    hog, light, idle = (agent.tenant(0) for _ in range(3))
    hog.use_gpu("kernels=600"), light.use_gpu("rest=98", "kernels=600"), idle.use_gpu("hold")

    def quiet():
        seconds = agent.ask(lambda: agent.meter.quiet.seconds_by_pod(time.monotonic()))
        return seconds[idle.ticket] > 10 and seconds

    assert eventually(quiet)[light.ticket] < 6


def test_a_process_that_comes_and_goes_between_two_readings_is_work(agent):
    def quiet():
        return agent.ask(lambda: agent.meter.quiet.seconds_by_pod(time.monotonic()))[brief.ticket]

    brief = agent.tenant(0)
    eventually(lambda: quiet() > 5)
    brief.use_gpu("info").finish()
    eventually(lambda: quiet() < 3)


@pytest.mark.parametrize(
    ("fault", "problem"),
    [
        ("unsupported", "Not Supported"),
        ("failing", "Unknown Error"),
        ("garbage", "garbage"),
        ("frozen", "stopped sampling"),
        ("nameless", "names no process"),
    ],
)
def test_where_sampling_fails_the_agent_says_why_and_nothing_is_idle(rig, agent, tmp_path, monkeypatch, fault, problem):
    monkeypatch.setattr(device_time, "_PATIENCE_SECONDS", 3)
    meter, busy, idle = agent.meter, agent.tenant(30), agent.tenant(30)
    busy.use_gpu("kernels=600"), idle.use_gpu("hold")
    eventually(lambda: agent.ask(lambda: meter.busy(rig.uuid))[busy.ticket] > 0)

    Hardware(tmp_path).inject(0, f"samples={fault}")
    eventually(lambda: problem in agent.ask(lambda: meter.unmeasured)[rig.uuid])
    assert agent.ask(lambda: meter.busy_seconds) == {}
    assert agent.ask(lambda: meter.quiet.seconds_by_pod(time.monotonic()))[idle.ticket] < 3

    Hardware(tmp_path).inject(0, "clear")
    eventually(lambda: agent.ask(lambda: not meter.unmeasured and meter.busy_seconds))


def test_a_booking_holds_on_a_driver_that_samples_only_processes(agent, tmp_path):
    Hardware(tmp_path).inject(0, "samples=processes-only")
    booked, hog = agent.tenant(70), agent.tenant(0)
    booked.use_gpu("kernels=600"), hog.use_gpu("kernels=600")
    share_settles(booked, hog, 65, 90)

"""What the agent tells the limiter as it runs: pauses, and memory that no hook saw. Both lapse by themselves."""

import select
import time

import pytest

from gpuslice_agent.limits import budget
from tests.limiter import headers
from tests.limiter.client import fill, free_all, start
from tests.support.cluster import eventually

LAUNCHES = [hook.name for hook in headers.hooks() if "Launch" in hook.name]


def launch_all_ways(names):
    """Starts each in a thread of its own, and notes there when it has returned."""
    import ctypes
    import threading

    global returned
    returned, libcuda, graph = set(), ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    libcuda.cuGraphCreate(ctypes.byref(graph), 0)

    def launch(name):
        start()
        assert getattr(libcuda, name)(graph, *[None] * 10) == 0
        returned.add(name)

    for name in names:
        threading.Thread(target=launch, args=[name]).start()


def which_returned():
    return sorted(returned)


def test_every_kind_of_launch_waits_out_a_pause(rig):
    paused = rig.slice(4000)
    gpu = paused.python()
    paused.budget.pause(rig.uuid, 25)
    gpu(launch_all_ways, LAUNCHES)
    time.sleep(0.5)
    waiting = paused.budget.launches()
    eventually(lambda: paused.budget.launches() != waiting, seconds=15)
    assert gpu(which_returned) == []

    paused.budget.pause(rig.uuid, 0)
    eventually(lambda: gpu(which_returned) == sorted(LAUNCHES), seconds=15)


@pytest.mark.parametrize(
    ("device", "seconds"), [(0, 0.5), (0, 3600), (1, 25)], ids=["lapsed", "clock-set-back", "other"]
)
def test_a_pause_that_is_over_absurd_or_another_devices_holds_nothing(rig, device, seconds):
    paused = rig.slice(4000, 4000)
    paused.budget.pause(rig.machine.uuids[device], seconds)
    program = paused.use_gpu("kernels=1")
    assert select.select([program.process.stdout], [], [], 20)[0]
    program.finish()


def test_unseen_memory_counts_against_the_budget_until_it_lapses(rig, monkeypatch):
    shared = rig.slice(4000)
    gpu = shared.python()
    shared.budget.charge_unseen(rig.uuid, 1024)
    assert gpu(fill, "linear") == 10

    monkeypatch.setattr(budget, "_UNSEEN_LASTS_SECONDS", 0.2)
    shared.budget.charge_unseen(rig.uuid, 1024)
    eventually(lambda: gpu(free_all) or gpu(fill, "linear") == 14, seconds=15)


def test_the_agent_reads_the_ledger_without_the_dead_and_whatever_it_holds(rig):
    shared = rig.slice(4000)
    living, dead = shared.use_gpu("take=512", "hold"), shared.use_gpu("take=1024", "hold")
    living.line(), dead.line()
    assert shared.budget.booked_mib(rig.uuid) == 2048
    dead.kill()
    assert shared.budget.booked_mib(rig.uuid) == 768

    living.kill()
    for content in (b"", b"\xff" * 100, b"\xff" * 100_000):
        (shared.budget.folder / "ledger").write_bytes(content)
        assert shared.budget.booked_mib(rig.uuid) == 0


@pytest.mark.parametrize("name", LAUNCHES)
def test_the_agent_sees_every_kind_of_launch_and_none_is_taken_for_memory(rig, name):
    counted = rig.slice(4000)
    assert counted.budget.launches() is None
    gpu = counted.python()
    before = counted.budget.launches()
    assert (gpu(fill, "linear"), gpu(free_all), counted.budget.launches()) == (14, None, before)

    gpu(launch_all_ways, [name])
    eventually(lambda: gpu(which_returned), seconds=15)
    assert (counted.budget.launches() - before, counted.budget.booked_mib(rig.uuid)) == (1, 256)

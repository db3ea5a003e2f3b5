"""Many processes on one budget. The card is exactly as large as the budget, so the driver itself sees any excess."""

import random
import re
import signal
import time

import pytest

from tests.limiter import rig as rigs
from tests.limiter.client import MIB, cu, free_mib, is_refused, ok, start

LIMIT = 8 * rigs.CONTEXT_MIB + 1024
FULL = "the card is full"


@pytest.fixture
def rig(tmp_path, drivers, build):
    with rigs.Rig(tmp_path, rigs.simulated(tmp_path, drivers, memory_mib=LIMIT), build) as running:
        yield running


def test_the_driver_notices_an_excess(rig):
    program = rig.slice(LIMIT + 2).use_gpu(f"take={LIMIT - rigs.CONTEXT_MIB + 2}")
    program.finish()
    assert FULL in program.errors


def test_eight_racing_processes_never_exceed_the_budget(rig):
    shared = rig.slice(LIMIT)
    racers = [shared.use_gpu("info", "sleep=2", "churn=3") for _ in range(8)]
    for racer in racers:
        granted, refused = map(int, re.findall(r"\d+", racer.finish()[-1]))
        assert granted > 0
        assert FULL not in racer.errors
    assert refused > 0


def test_killing_racers_at_any_moment_leaks_nothing(rig):
    shared, chance = rig.slice(LIMIT), random.Random(1)
    everyone = [shared.use_gpu("churn=100") for _ in range(8)]
    racers = everyone.copy()
    for _ in range(120):
        time.sleep(chance.uniform(0, 0.04))  # Some die as they start, and the rest as they allocate or free.
        at = chance.randrange(8)
        racers[at].kill()
        racers[at] = shared.use_gpu("churn=100")
        everyone.append(racers[at])
    for racer in racers:
        racer.kill()

    assert sum("churning" in each.process.stdout.read() for each in everyone) > 8
    assert not any(FULL in each.errors for each in everyone)
    room = LIMIT - rigs.CONTEXT_MIB
    assert shared.use_gpu(f"take={room}", "info").finish() == [f"take={room}: ok", f"0 of {LIMIT} MiB free"]


def test_threads_racing_on_every_kind_of_record_leak_nothing(rig):
    def there():
        import threading

        def churn():
            start()
            for size in range(1, 300):
                is_refused(lambda size=size: ok(cu.cuMemFree(ok(cu.cuMemAlloc(size * 4 * MIB)))))
                is_refused(lambda size=size: ok(cu.cuMemFreeAsync(ok(cu.cuMemAllocAsync(size * 3 * MIB, 0)), 0)))

        threads = [threading.Thread(target=churn) for _ in range(8)]
        for step in (threading.Thread.start, threading.Thread.join):
            for thread in threads:
                step(thread)
        ok(cu.cuCtxSynchronize())
        return free_mib()

    gpu = rig.slice(LIMIT).python()
    assert gpu(there) == LIMIT - rigs.CONTEXT_MIB
    assert gpu.errors == ""


def test_a_child_forked_amid_another_threads_call_gets_an_error_and_does_not_hang(rig):
    def there():
        import fcntl
        import os
        import signal
        import threading
        import time

        # The simulated driver's own lock, so that the thread stays inside the driver with one of ours held.
        fcntl.lockf(os.open(f"{os.environ['SIMULATED_DRIVER']}/usage", os.O_RDWR), fcntl.LOCK_EX, 1, 512)
        threading.Thread(target=lambda: (start(), cu.cuMemAllocAsync(MIB, 0)), daemon=True).start()
        time.sleep(0.5)
        if (child := os.fork()) == 0:
            signal.alarm(10)
            os._exit(cu.cuCtxSynchronize()[0] == cu.CUresult.CUDA_SUCCESS)
        return os.waitpid(child, 0)[1]

    assert rig.slice(LIMIT).python()(there) == 0


def test_a_stopped_process_keeps_its_part_and_holds_nobody_up(rig):
    shared = rig.slice(LIMIT)
    stopped = shared.use_gpu("take=1024", "hold")
    stopped.line()
    stopped.process.send_signal(signal.SIGSTOP)
    assert shared.use_gpu("fill=256").finish() == ["fill=256: 6 blocks"]

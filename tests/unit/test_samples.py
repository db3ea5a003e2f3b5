"""What the agent makes of NVML's samples, sound or not, and what it says where there are none."""

import pytest

from gpuslice_agent.delivery.records import Delivery
from gpuslice_agent.usage.device_time import DeviceTime
from gpuslice_agent.usage.enforcement import unenforced
from gpuslice_agent.usage.memory import Process
from gpuslice_agent.usage.quiet import Quiet
from gpuslice_agent.vendors.nvidia_samples import Entry, Sampler, Tick
from gpuslice_crds.allocation import DeviceSlice, GPUAllocation
from gpuslice_crds.node import GPUNode, NodeStatus
from gpuslice_operator.reconcilers import statuses

SECOND = 1_000_000
TICK = SECOND // 5
START = 1000 * SECOND


def used_seconds(ticks):
    """Of PID 7. Each tick is the card's percent, and that which NVML gives the process."""
    sampler, total = Sampler(START), 0
    for number, (card, process) in enumerate(ticks, 1):
        now = START + number * TICK
        sample = sampler.take([Tick(now, card)], [Entry(now, process, 7)] if process else [], now, True)
        total += sample.busy.get(7, 0) * sample.seconds
    return total


def test_a_light_process_is_given_the_work_in_which_nobody_was_seen():
    assert used_seconds([*[(10, 0)] * 9, (10, 10)] * 500) == pytest.approx(100, abs=2)


def test_a_driver_that_is_exact_is_believed():
    assert used_seconds([(10, 10)] * 5000) == pytest.approx(100, abs=2.1)


def test_ticks_that_the_driver_has_dropped_are_not_billed():
    now = START + 3600 * SECOND
    ticks = [Tick(now - back * TICK, 100) for back in range(72)]
    sample = Sampler(START).take(ticks, [Entry(now, 100, 7)], now, True)
    assert (sample.seconds, sample.busy) == (pytest.approx(14.4), {7: 1})


def test_garbage_is_no_measurement_and_hides_no_later_sample():
    sampler, now = Sampler(START), START + TICK
    garbage = [Entry(2**62, 7, 1), Entry(now, 40000, 1), Entry(0, 0, 0)]
    assert sampler.take([Tick(now, 100)], garbage, now, True).is_blind
    assert sampler.take([Tick(now, 100)], [*garbage, Entry(now, 100, 7)], now, True).busy == {7: 1}
    assert sampler.since(now) == now


def test_a_clock_that_is_set_back_hides_no_sample():
    sampler, then = Sampler(START), START - 500 * SECOND
    assert sampler.since(then) == then
    assert sampler.take([Tick(then + TICK, 100)], [Entry(then + TICK, 100, 7)], then + TICK, True).busy == {7: 1}


@pytest.mark.parametrize(("in_use", "is_blind"), [(True, True), (False, False)])
def test_a_card_that_stops_ticking_is_unmeasured_unless_nobody_has_it_open(in_use, is_blind):
    sampler = Sampler(START)
    answers = [sampler.take([], [], START + seconds * SECOND, in_use).is_blind for seconds in (2, 4, 6)]
    assert answers == [False, False, is_blind]


def test_a_busy_card_that_names_nobody_is_unmeasured_until_it_does():
    sampler, times = Sampler(START), [START + number * TICK for number in range(1, 32)]
    answers = [sampler.take([Tick(now, 100)], [], now, True).is_blind for now in times[:-1]]
    assert answers == [False] * 19 + [True] * 11
    assert not sampler.take([Tick(times[-1], 100)], [Entry(times[-1], 100, 7)], times[-1], True).is_blind


def test_without_samples_of_the_card_those_of_processes_are_taken_as_they_are():
    sample = Sampler(START).take(None, [Entry(START + TICK, 40, 7)], START + TICK, True)
    assert (sample.seconds, sample.busy, sample.device_busy) == (0.2, {7: 0.4}, None)


def test_time_adds_up_by_ticket_and_recent_use_is_averaged():
    time = DeviceTime()
    for now, ticket in enumerate(["a", "a", "b", None]):
        time.note("GPU-0", 1, {ticket: 1}, ["a", "b", "idle"], now)
    assert time.totals(3) == {("a", "GPU-0"): 2, ("b", "GPU-0"): 1, ("idle", "GPU-0"): 0}
    assert (time.recent("GPU-0", 3), time.recent("GPU-0", 9)) == ({"a": 0.5, "b": 0.25, None: 0.25}, {})

    time.note("GPU-0", 1, {}, ["b"], 4)
    assert time.totals(4) == {("b", "GPU-0"): 1}


def test_only_a_lasting_failure_is_told_and_totals_go_on_after_it():
    time, told = DeviceTime(), []
    time.note("GPU-0", 1, {"a": 1}, ["a"], 0)
    for now in (4, 8, 12):
        time.note_failure("GPU-0", "no", now)
        told.append((time.unmeasured(now), bool(time.totals(now))))
    assert told == [({}, True), ({}, True), ({"GPU-0": "no"}, False)]

    time.note("GPU-0", 1, {"a": 1}, ["a"], 13)
    assert (time.unmeasured(13), time.totals(13)) == ({}, {("a", "GPU-0"): 2})


def test_a_device_that_gives_no_samples_has_no_total():
    time = DeviceTime()
    time.note("NPU", 0, {}, ["a"], 0)
    assert (time.totals(0), time.unmeasured(0)) == ({}, {})


def delivery(ticket, compute=30, whole=False, uuid="GPU-0"):
    held = DeviceSlice(uuid=uuid, index=3, memory_mib=1000, compute=compute, whole=whole)
    names = dict.fromkeys(("ticket", "pod_uid", "pod", "container"), ticket)
    return Delivery(role="app", order=0, allocation="r", allocation_uid="r", reserved=True, devices=(held,), **names)


def test_only_slices_with_a_share_of_an_unmeasured_card_are_reported():
    each = [delivery("a"), delivery("none", 0), delivery("all", 100), delivery("whole", 50, True)]
    deliveries = {one.ticket: one for one in [*each, delivery("elsewhere", uuid="GPU-1"), delivery("musl")]}
    found = unenforced(deliveries, {"musl", "gone"}, {"GPU-0": "no"})
    assert [(one.pod, one.unmeasured) for one in found] == [("a", "GPU 3: no"), ("musl", None)]


@pytest.mark.parametrize(("without_limiter", "reason"), [((), "ComputeUnmeasured"), (("b",), "LimiterNotLoaded")])
def test_the_allocation_says_once_why_its_compute_is_not_enforced(without_limiter, reason):
    reports = unenforced({name: delivery(name) for name in "abc"}, without_limiter, {"GPU-0": "NVML has stopped"})
    node = GPUNode(metadata={"name": "n"}, status=NodeStatus(unenforced=reports))
    allocation = GPUAllocation.model_validate({"metadata": {"name": "r", "uid": "r"}, "spec": {}})
    (enforced,) = statuses.with_complaints(allocation.status, allocation, node, 0).conditions

    assert (enforced.type, enforced.holds, enforced.reason) == ("Enforced", False, reason)
    assert enforced.message.count("its compute is not enforced, as the agent cannot measure GPU 3: NVML has") == 1


@pytest.mark.parametrize(
    ("launched", "device_worked", "quiet"),
    [
        ({"counted": False}, True, {"counted", "no process"}),
        ({"counted": True}, False, {"uncounted", "no process", "whole"}),
        ({"counted": False}, False, {"counted", "uncounted", "no process", "whole"}),
    ],
    ids=["work that no sample gives it", "a launch that no sample shows", "nothing"],
)
def test_a_slice_that_samples_may_have_missed_is_not_quiet(launched, device_worked, quiet):
    slices = [*map(delivery, ("counted", "uncounted", "no process")), delivery("whole", whole=True)]
    watch = Quiet({each.ticket: each for each in slices})
    watch.note_reading({"GPU-0": [Process(1, "counted", 1), Process(2, "uncounted", 1)]}, 0)
    watch.note_launches("GPU-0", launched, device_worked, 5)
    assert {pod for pod, seconds in watch.seconds_by_pod(6).items() if seconds == 6} == quiet

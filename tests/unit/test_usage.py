import pytest

from gpuslice_agent.delivery.records import Delivery
from gpuslice_agent.usage.compute import Governor
from gpuslice_agent.usage.memory import Memory, Process, Unseen
from gpuslice_crds.allocation import DeviceSlice
from gpuslice_crds.node import Device

CARD = Device(uuid="GPU-a", index=0, vendor="nvidia", model="A10", memory_mib=8000, allocatable_mib=8000, healthy=True)


def delivered(*tickets, mib=1000, whole=False):
    held = DeviceSlice(uuid="GPU-a", index=0, memory_mib=mib, compute=0, whole=whole)
    same = {"container": "main", "role": "app", "order": 0, "allocation": "r", "allocation_uid": "r", "reserved": True}
    return {ticket: Delivery(ticket=ticket, pod_uid=ticket, devices=(held,), **same) for ticket in tickets}


def shown_after_each(readings, deliveries=None, seconds_apart=2):
    memory = Memory()
    for number, by_ticket in enumerate(readings):
        processes = [Process(1, ticket, mib) for ticket, mib in by_ticket.items()]
        memory.update({"GPU-a": processes}, deliveries or {}, number * seconds_apart)
        yield memory.shown_on(CARD), list(memory.overuse.values())


def test_unmanaged_use_is_shown_without_its_jitter():
    shown = shown_after_each({None: mib} for mib in (0, 1000, 1010, 990, 1100, 0))
    assert [card.unmanaged_mib for card, _ in shown] == [0, 1000, 1000, 1000, 1100, 0]


def test_use_is_shown_at_most_every_ten_seconds_and_in_steps():
    shown = shown_after_each(({"t": mib} for mib in (500, 900, 900, 1000, 1000, 0)), delivered("t"), seconds_apart=5)
    assert [card.used_mib for card, _ in shown] == [500, 500, 900, 900, 900, 0]


def test_a_ticket_that_we_do_not_know_is_unmanaged():
    ((card, _),) = shown_after_each([{"t": 600, "forgotten": 300}], delivered("t"))
    assert card.unmanaged_mib == 300


def test_containers_on_one_budget_add_up_and_only_a_lasting_excess_is_reported():
    over, under = {"t1": 700, "t2": 800}, {"t1": 200, "t2": 800}
    shown = list(shown_after_each([over, over, under, over, over, over, under], delivered("t1", "t2")))

    assert [card.unmanaged_mib for card, _ in shown] == [500, 500, 0, 500, 500, 500, 0]
    assert [[each.used_mib for each in overuse] for _, overuse in shown] == [[]] * 5 + [[1500], []]


def test_a_whole_device_cannot_be_overused():
    *_, (card, overuse) = shown_after_each([{"t": 1500}] * 5, delivered("t", whole=True))
    assert (card.unmanaged_mib, overuse) == (0, [])


def test_only_what_stays_beyond_the_ledger_is_unseen():
    unseen, share = Unseen(), ("r", "GPU-a")
    gaps = [unseen.update({share: mib}, lambda _: 1000).get(share) for mib in (1300, 5000, 1300, 1300, 900)]
    assert gaps == [None, None, 300, 300, 0]
    assert unseen.update({}, lambda _: 0) == {}


def shares(percents, appetites, batch=0.02, period=0.2, seconds=120):
    """Plays tenants on a device that serves all equally. Each launches `batch` seconds of work whenever it may.

    An appetite is the part of the device that the tenant would use alone.
    """
    step, governor = 0.005, Governor(0)
    queued, paused_until, used, lately = (dict.fromkeys(appetites, 0.0) for _ in range(4))
    for tick in range(1, round(seconds / step) + 1):
        now = tick * step
        for name, appetite in appetites.items():
            if queued[name] <= 0 and paused_until[name] <= now and used[name] < appetite * now:
                queued[name] = batch
        busy = [name for name in queued if queued[name] > 0]
        for name in busy:
            for book, sign in ((queued, -1), (used, 1), (lately, 1)):
                book[name] += sign * step / len(busy)
        if tick % round(period / step) == 0:
            pauses = governor.step({name: each / period for name, each in lately.items()}, period, percents, now)
            paused_until |= {name: now + pause for name, pause in pauses.items()}
            lately = dict.fromkeys(lately, 0.0)
    return [100 * each / seconds for each in used.values()]


@pytest.mark.parametrize(("batch", "period"), [(0.02, 0.2), (0.02, 1), (2, 0.2)])
@pytest.mark.parametrize(
    ("percents", "appetites", "expected"),
    [
        ({"a": 30}, {"a": 1}, [100]),
        ({"a": 30, "b": 70}, {"a": 1, "b": 0}, [100, 0]),
        ({"a": 30, "b": 70}, {"a": 1, "b": 1}, [30, 70]),
        ({"a": 30, "b": 30}, {"a": 1, "b": 1}, [30, 30]),
        ({"a": 30, "b": 0}, {"a": 1, "b": 1}, [30, 70]),
        ({"a": 10}, {"a": 1, None: 1}, [10, 90]),
        ({"a": 0, "b": 0}, {"a": 1, "b": 1}, [50, 50]),
    ],
)
def test_each_tenant_averages_its_share_however_it_works_and_is_sampled(percents, appetites, expected, batch, period):
    assert shares(percents, appetites, batch, period) == pytest.approx(expected, abs=3)


def test_a_neighbour_that_barely_uses_the_device_slows_nobody():
    assert shares({"a": 30}, {"a": 1, None: 0.02}, batch=0.005)[0] > 95

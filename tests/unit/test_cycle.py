"""The cycle and its trial decide without changing anything, and do a bounded amount of work."""

import itertools

import pytest

from gpuslice_kube import kinds
from gpuslice_operator.ledger.keys import AllocationKey, PodKey
from gpuslice_operator.ledger.trial import Trial
from gpuslice_operator.placement import search
from gpuslice_operator.placement.place import Placer
from gpuslice_operator.placement.table import FREE_CPU
from gpuslice_operator.scheduling import effort, preemption, wants
from gpuslice_operator.scheduling.broker import HOLD_SECONDS, Broker
from gpuslice_operator.scheduling.cycle import cycle
from gpuslice_operator.scheduling.effort import Deadline
from gpuslice_operator.scheduling.queue import Due, entry_of
from gpuslice_operator.scheduling.verdicts import Place, Wait, enact
from tests.support.manifests import allocation, container, pod, quota
from tests.support.world import World


def ticking(seconds):
    """A clock that has gone on by so much each time that it is read."""
    return itertools.count(0, seconds).__next__


def sums(snapshot):
    views = [snapshot.view(node) for node in snapshot.gpu_nodes]
    table = snapshot.fleet()
    arrays = table.cells.tolist(), table.nodes.tolist()
    return views, arrays, +snapshot.quota_use("team"), dict(snapshot.holds), dict(snapshot.earmarks)


def key_of(world, name):
    return PodKey("team", world.pods[name]["metadata"]["uid"])


def unjudged(world, *sizes):
    """Reservations that the ledger knows and no cycle has seen."""
    world.create(*(allocation(f"r{at}", memory=f"{mib}Mi") for at, mib in enumerate(sizes)))
    world.relist()
    keys = [AllocationKey("team", f"r{at}") for at in range(len(sizes))]
    return [Due(entry_of(world.ledger, key, wants.of(world.ledger, key, None)), everywhere=True) for key in keys]


def catch_up(world):
    for _ in range(50):
        world.broker.catch_up(world.now)
        world.run_until_quiet()


@pytest.fixture
def world():
    world = World(n1=[8000], n2=[8000])
    world.create(quota(mem=14000), pod("tenant", on="n1", mem=3000))
    world.run_until_quiet()
    return world


def test_each_is_judged_against_what_those_before_it_took_and_the_ledger_stays_as_it_was(world):
    queue = unjudged(world, 6000, 6000, 4000, 1500)
    before = sums(world.ledger)

    plan = cycle(world.ledger, queue, Placer())

    assert [type(each) for each in plan.verdicts] == [Place, Wait, Place, Wait]  # The last is beyond the quota.
    assert sums(world.ledger) == before
    assert cycle(world.ledger, queue, Placer()).verdicts == plan.verdicts


def test_a_trial_has_the_sums_that_the_ledger_would_have_and_rolls_back(world):
    verdicts = cycle(world.ledger, unjudged(world, 6000, 4000), Placer()).verdicts
    before, outer = sums(world.ledger), Trial(world.ledger)
    enact(verdicts[0], outer)
    with_one, inner = sums(outer), Trial(outer)
    enact(verdicts[1], inner)
    with_both = sums(inner)

    inner.roll_back()
    assert (sums(inner), sums(outer), sums(world.ledger)) == (with_one, with_one, before)
    for verdict, expected in zip(verdicts, (with_one, with_both), strict=True):
        enact(verdict, world.ledger)
        assert sums(world.ledger) == expected != before


def test_the_cpus_of_a_pod_with_no_device_count_for_as_long_as_its_hold_lasts(world):
    def free_cpu():
        return world.ledger.fleet().nodes[FREE_CPU].sum()

    before = free_cpu()
    world.create(pod("plain", container(limits={"cpu": 3}), spec={"schedulerName": "gpuslice-host-scheduler"}))
    world.consider(world.pods["plain"], ["n1", "n2"])
    assert free_cpu() == before - 3000

    world.tick(HOLD_SECONDS + 1)
    assert free_cpu() == before


def test_a_holder_that_a_trial_removes_frees_what_its_end_would(world):
    trial = Trial(world.ledger)
    trial.remove(key_of(world, "tenant"))
    tried = sums(trial)
    assert tried != sums(world.ledger)

    world.api.remove(kinds.PODS, "tenant")
    world.run_until_quiet()
    assert tried == sums(world.ledger)


def test_what_a_cycle_has_no_time_for_is_left_over(world):
    queue = unjudged(world, 1000, 1000, 1000)

    plan = cycle(world.ledger, queue, Placer(), Deadline(ticking(1), 0.5))

    assert ([each.holder for each in plan.verdicts], plan.left_over) == ([each.holder for each in queue[:2]], queue[2:])


def test_a_backlog_is_worked_off_and_nothing_is_written_for_it_meanwhile(world):
    world.broker = Broker(world.ledger, Placer(), ticking(2 * effort.TURN_SECONDS))
    keys = [due.holder for due in unjudged(world, *[1000] * 5)]

    world.run_until_quiet()
    assert [bool(world.allocations[key.name]["status"]) for key in keys] == [True] + [False] * 4

    catch_up(world)
    assert {world.allocations[key.name]["status"]["phase"] for key in keys} == {"Bound"}


def test_one_namespaces_backlog_lets_anothers_request_pass():
    world = World(n1=[8000])
    world.broker = Broker(world.ledger, Placer(), ticking(2 * effort.TURN_SECONDS))
    unjudged(world, *range(9000, 9200))
    last = allocation("last", memory="1Gi")
    world.api.put(kinds.ALLOCATIONS, last | {"metadata": {"name": "last", "namespace": "other"}, "status": {}})
    world.relist()

    for _ in range(20):
        assert world.broker.catch_up(world.now)
    assert AllocationKey("other", "last") in world.ledger.holds


def test_a_search_for_victims_that_runs_out_of_time_goes_on_where_it_was():
    world = World(**{f"n{at}": [8000] for at in range(6)}, large=[16000])
    world.create(*(pod(f"low-{node}", on=node, gpu=1) for node in world.gpu_nodes))
    world.run_until_quiet()
    world.broker = Broker(world.ledger, Placer(), ticking(2 * effort.STEP_SECONDS))
    world.create(pod("urgent", mem=12000, spec={"priority": 1}))
    world.run_until_quiet()
    assert world.leaving() == []

    catch_up(world)
    assert world.leaving() == ["low-large"]


def test_a_large_preemptor_that_is_out_of_time_searches_once_and_still_spares_whom_it_can(monkeypatch):
    world, searches, fit = World(n1=[81920] * 8), [], preemption.fit
    world.create(*(pod(f"low-{at}", mem=8000) for at in range(80)))
    world.run_until_quiet()
    world.create(pod("huge", *(container(f"c{at}", mem=9000 + 13 * at) for at in range(32)), spec={"priority": 1}))
    world.relist()
    monkeypatch.setattr(preemption, "fit", lambda *arguments: searches.append(1) or fit(*arguments))
    request = wants.of(world.ledger, key_of(world, "huge"), ["n1"])

    earmark = preemption.plan_on(world.ledger, request, "n1", deadline=Deadline(ticking(1), 0))

    assert (len(searches), len(earmark.grants)) == (1, 32)
    assert len(earmark.victims) <= 40  # Each slice is larger than a tenant's, so at least 32 must go.
    trial = Trial(world.ledger)
    for victim in earmark.victims:
        trial.remove(victim)
    assert fit(request.demand, trial.view("n1"))


def test_a_preemptor_gets_the_room_that_was_made_for_it_even_if_no_search_finds_it_again(monkeypatch):
    world = World(n1=[8000, 8000])
    world.create(pod("a", gpu=1), pod("b", gpu=1))
    world.run_until_quiet()
    world.create(pod("urgent", container("x", mem=5000), container("y", mem=5000), spec={"priority": 1}))
    world.run_until_quiet()
    for module in (preemption, search):
        monkeypatch.setattr(module, "fit", lambda *arguments: None)

    for name in world.leaving():
        world.api.remove(kinds.PODS, name)
        world.run_until_quiet(schedule=False)

    assert len(world.ledger.holds[key_of(world, "urgent")].grants) == 2
    world.run_until_quiet()
    assert [each["status"]["phase"] for each in world.held_by("urgent")] == ["Bound"] * 2

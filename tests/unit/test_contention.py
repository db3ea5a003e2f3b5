"""Requests that compete for a full fleet."""

import pytest

from gpuslice_kube import kinds
from tests.support.manifests import allocation, pod
from tests.support.world import World

URGENT = {"priority": 1000}


def then(world, *bodies, ending=None, schedule=True):
    world.api.remove(kinds.PODS, ending) if ending else world.create(*bodies)
    world.run_until_quiet(schedule=schedule)


@pytest.mark.parametrize(
    "polite",
    [{"spec": URGENT | {"preemptionPolicy": "Never"}}, {"spec": URGENT, "labels": {"kueue.x-k8s.io/managed": "true"}}],
    ids=["never", "kueue"],
)
def test_a_pod_that_may_not_preempt_does_not_stop_one_like_it_that_may(polite):
    world = World(n1=[16384])
    then(world, pod("low", mem=12000))
    then(world, pod("polite", mem=12000, **polite))
    world.tick(1)
    then(world, pod("urgent", mem=12000, spec=URGENT))

    assert world.leaving() == ["low"]


def after_an_eviction():
    """The victim has gone and a low pod waits, while the scheduler is away."""
    world = World(n1=[16384, 16384])
    then(world, pod("a", mem=12000), pod("b", mem=12000))
    then(world, pod("urgent", mem=12000, spec=URGENT))
    then(world, pod("pinned", mem=12000, spec={"nodeName": "n1"}), schedule=False)
    then(world, ending=world.leaving()[0], schedule=False)
    return world


@pytest.mark.parametrize("restarts", [False, True])
def test_a_preemptor_keeps_its_room_through_an_outage_of_the_scheduler(restarts):
    world = after_an_eviction()
    if restarts:
        world.restart()
    for _ in range(5):
        world.tick(25)
        world.run_until_quiet(schedule=False)
    world.run_until_quiet()

    assert (world.node_of("urgent"), len(world.api.evicted)) == ("n1", 1)


def test_a_preemptor_gives_its_room_up_once_the_scheduler_has_refused_it_for_another_reason():
    world = after_an_eviction()
    refused = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "Insufficient cpu"}
    world.api.edit(kinds.PODS, "urgent", {"status": {"conditions": [refused]}})
    world.run_until_quiet(schedule=False)
    world.tick(25)
    world.run_until_quiet(schedule=False)

    assert world.held_by("pinned")[0]["status"]["phase"] == "Bound"


@pytest.mark.parametrize(("is_deleted", "winner"), [(False, "urgent"), (True, "plain")])
def test_a_reservation_follows_a_priority_class_that_comes_or_goes_later(is_deleted, winner):
    world = World(n1=[16384])
    then(world, pod("tenant", gpu=1))
    then(world, allocation("plain", memory="12Gi"))
    classes = world.ledger.versions[kinds.PRIORITY_CLASSES]
    high = {"metadata": {"name": "high", "uid": "1", "resourceVersion": "1"}, "value": 1000}
    if is_deleted:
        classes.observe(high)
    then(world, allocation("urgent", memory="12Gi", priorityClassName="high"))
    classes.sweep((), 1) if is_deleted else classes.observe(high)
    then(world, ending="tenant")

    assert [name for name, each in world.allocations.items() if each["status"]["phase"] == "Bound"] == [winner]


def test_a_long_queue_is_not_rewritten_whenever_something_is_placed():
    def message(name):
        return world.allocations[name]["status"]["conditions"][0]["message"]

    def pass_time():
        for _ in range(10):
            world.tick(1)
            world.run_until_quiet()

    world = World(n1=[16384])
    then(world, pod("tenant", mem=14000))
    then(world, *(allocation(f"r{at}", memory=f"{5000 + at}Mi") for at in range(100)))
    pass_time()
    before = world.api.writes

    then(world, pod("small", mem=500))
    pass_time()
    assert world.api.writes - before < 15
    assert "1884 MiB free" in message("r0")

    world.api.edit(kinds.GPU_NODES, "n1", {"spec": {"unschedulable": True}})
    pass_time()
    assert "is cordoned" in message("r99")


def test_a_pod_behind_an_earmark_is_told_so_on_a_node_of_many_cards():
    world = World(n1=[16384] * 8)
    then(world, *(pod(f"full-{at}", mem=15000, spec=URGENT) for at in range(7)))
    then(world, pod("low", mem=6000))
    then(world, pod("large", mem=16000, spec=URGENT))
    then(world, pod("small", mem=6000))

    assert "is kept for a request that is ahead" in world.refusals["small"].message
    (kept,) = world.gpu_nodes["n1"]["status"]["earmarked"]
    assert (kept["name"], [each["memoryMiB"] for each in kept["devices"]]) == ("large", [16000])

"""Defragmentation moves the fewest pods, only those that may move, and only to places that are kept for them."""

import pytest

from gpuslice_cli.admin import defrag
from gpuslice_kube import kinds
from gpuslice_operator.ledger.rules import MOST_MOVES_AT_ONCE, Rules
from gpuslice_operator.scheduling.moves import NEWCOMER_SECONDS
from tests.support.manifests import allocation, container, gang, pod

ON = Rules(defragment=True)


def spread(world, **options):
    """A pod of 3000 MiB on each card."""
    options["annotations"] = {"gpuslice.dev/policy": "spread"} | options.get("annotations", {})
    cards = sum(len(node["status"]["devices"]) for node in world.gpu_nodes.values())
    world.deploy(pod("web", mem=3000, **options), replicas=cards)
    world.run()
    return world


def waits(world, *bodies):
    """For as long as a request for one device must. Nothing exits yet."""
    world.step(*bodies)
    world.tick(NEWCOMER_SECONDS)
    world.step()


def test_a_request_for_one_device_first_waits_for_room_to_come_by_itself(make_world):
    world = spread(make_world(rules=ON, a=[8000], b=[8000]))
    world.run(pod("large", gpu=1))
    assert world.evicted() == []
    waits(world)
    assert len(world.evicted()) == 1


def test_for_several_devices_a_pod_may_move_to_where_another_makes_way(make_world):
    world = make_world(rules=ON, a=[8000, 8000], b=[8000], c=[8000])
    world.create(pod("blocker", on="a", gpu=2))
    spread_out = {"gpuslice.dev/policy": "spread"}
    world.deploy(pod("small", mem=3000, annotations=spread_out), replicas=2)
    world.run()
    world.end("blocker")
    world.deploy(pod("whole", gpu=1))
    world.run()
    world.run(pod("large", gpu=2))
    assert (len(world.running()), sorted(each[:5] for each in world.evicted())) == (4, ["small", "whole"])


def test_one_that_makes_way_does_not_keep_the_cpus_that_the_other_needs(make_world):
    world = make_world(rules=ON, a=[8000] * 3, b=[8000] * 2)
    world.create(pod("blocker", on="a", gpu=3))
    small = pod("small", container(mem=3000, limits={"cpu": 5}), on="b", annotations={"gpuslice.dev/policy": "spread"})
    world.deploy(small, replicas=2)
    world.run()
    world.end("blocker")
    world.deploy(pod("whole", container(gpu=1, limits={"cpu": 8})))
    world.run()
    world.run(pod("large", gpu=3))
    assert world.evicted() == []


def test_a_pod_moves_to_a_place_that_nobody_else_gets(make_world):
    world = spread(make_world(rules=ON, a=[8000], b=[8000]))
    waits(world, pod("large", gpu=1), pod("queued", mem=5000, spec={"schedulingGates": [{"name": "later"}]}))
    (mover,) = world.evicted()
    assert "Moved: evicted: to make room on node" in world.events_on(mover)[0]
    assert "3000 MiB kept for its replacement" in world.events_on(mover)[0]

    world.api.edit(kinds.PODS, "queued", {"spec": {"schedulingGates": None}})
    world.end(mover)
    world.step()
    world.run()
    assert (world.running(), world.evicted()) == ({"large", *world.replicas_of("web")}, [mover])
    assert world.ledger.vacancies_of.groups() == []


def test_it_takes_the_node_with_the_fewest_to_move(make_world):
    world = make_world(rules=ON, a=[8000], b=[8000])
    world.create(pod("blocker", on="b", gpu=1))
    world.deploy(pod("small", mem=1000), replicas=2)
    world.run()
    world.end("blocker")
    world.deploy(pod("one", mem=5000, annotations={"gpuslice.dev/policy": "spread"}))
    world.run()
    waits(world, pod("large", gpu=1))
    world.run()
    assert (world.evicted(), "large" in world.running()) == (["one-2"], True)


@pytest.mark.parametrize(
    "how",
    [
        "switched off",
        "not movable",
        "higher priority",
        "shielded",
        "tied by a volume",
        "no other place",
        "may not preempt",
    ],
)
def test_nobody_moves(make_world, how):
    options = {
        "not movable": {"annotations": {"gpuslice.dev/movable": "false"}},
        "higher priority": {"spec": {"priority": 1}},
        "tied by a volume": {"spec": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}},
        "no other place": {"cores": 60},
    }.get(how, {})
    world = spread(make_world(rules=Rules() if how == "switched off" else ON, a=[8000], b=[8000]), **options)
    world.api.shielded.update(world.running() if how == "shielded" else ())
    waits(world, pod("large", gpu=1, spec={"preemptionPolicy": "Never"} if how == "may not preempt" else {}))
    assert (world.evicted(), dict(world.ledger.earmarks)) == ([], {})


def test_a_pod_with_no_controller_stays(make_world):
    world = make_world(rules=ON, a=[8000, 8000])
    world.run(*(pod(name, mem=3000, annotations={"gpuslice.dev/policy": "spread"}) for name in "xy"))
    waits(world, pod("large", gpu=1))
    assert world.evicted() == []


def test_a_pod_that_is_tied_to_its_node_moves_between_its_cards(make_world):
    world = spread(make_world(rules=ON, a=[8000, 8000]), spec={"volumes": [{"name": "d", "hostPath": {"path": "/d"}}]})
    waits(world, allocation("large"))
    world.run()
    assert (world.allocations["large"]["status"]["phase"], len(world.running())) == ("Bound", 2)


def test_moving_comes_before_evicting(make_world):
    world = spread(make_world(rules=ON, a=[8000], b=[8000]))
    world.run(pod("urgent", gpu=1, spec={"priority": 5}))
    assert len(world.running()) == 3


def test_it_also_frees_the_cpus_for_which_the_scheduler_offers_no_node(make_world):
    world = make_world(rules=ON, a=[8000], b=[8000])
    world.deploy(pod("web", container(mem=3000, limits={"cpu": 6}), annotations={"gpuslice.dev/policy": "spread"}), 2)
    world.run()
    waits(world, pod("large", container(gpu=1, limits={"cpu": 14})))
    world.run()
    assert (len(world.running()), len(world.evicted())) == (3, 1)


def test_a_gang_has_pods_moved_only_if_all_of_it_then_fits(make_world):
    world = spread(make_world(rules=ON, a=[8000, 8000], b=[8000, 8000]))
    world.run(*gang("three", 3, gpu=1))
    assert world.evicted() == []
    world.run(*gang("two", 2, gpu=1))
    assert (len(world.running()), len(world.evicted())) == (6, 2)


def test_a_pod_that_has_just_moved_is_left_alone_for_a_while(make_world):
    world = make_world(rules=ON, a=[8000], b=[8000])
    world.deploy(pod("web", mem=3000))
    world.run()
    first, second = world.node_of("web-0"), ({"a", "b"} - {world.node_of("web-0")}).pop()
    waits(world, pod("here", on=first, gpu=1))
    world.run()
    world.end("here")
    waits(world, pod("there", on=second, gpu=1))
    assert world.evicted() == ["web-0"]
    world.tick(600)
    world.run()
    assert (world.evicted(), "there" in world.running()) == (["web-0", "web-1"], True)


def test_moves_are_rate_limited(make_world):
    world = spread(make_world(rules=ON, **{f"n{at}": [8000] * 8 for at in range(5)}))
    waits(world, *(pod(f"large-{at}", gpu=1) for at in range(20)))
    assert len(world.evicted()) == MOST_MOVES_AT_ONCE
    world.run()
    world.tick(60)
    world.run()
    assert (len(world.evicted()), len(world.running())) == (20, 60)


def test_the_command_plans_what_the_operator_does_when_asked(make_world):
    world = spread(make_world(a=[8000], b=[8000]))
    world.run(pod("large", gpu=1), pod("unasked", gpu=1))
    world.ledger.rules = ON
    (admission,) = defrag.plan(world.ledger)
    world.ledger.rules = Rules()

    world.api.edit(
        kinds.GPU_NODES, admission.node, {"metadata": {"annotations": {"gpuslice.dev/defragment-for": admission.uid}}}
    )
    world.run()
    assert (admission.name, world.node_of("large")) == ("large", admission.node)
    assert world.evicted() == [each.pod for each in admission.moves]

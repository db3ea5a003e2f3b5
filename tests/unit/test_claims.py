"""Orderings that are hard to stage on a live cluster."""

import pytest

from gpuslice_kube import kinds
from gpuslice_operator.claims.broker import HOLD_SECONDS
from gpuslice_operator.placement import search
from tests.support.manifests import allocation, container, pod
from tests.support.world import World


def test_a_replayed_deletion_does_not_touch_the_successor_of_the_same_name():
    world = World(n1=[81559] * 8)
    world.create(pod("train", gpu=8))
    world.run_until_quiet()

    world.api.remove(kinds.PODS, "train")
    deletion = world.api.events.pop()
    world.create(pod("train", gpu=8))
    world.run_until_quiet()
    world.deliver(deletion)
    world.run_until_quiet()

    assert list(world.allocations.values()) == world.held_by("train")
    assert len(world.held_by("train")[0]["status"]["devices"]) == 8


def test_a_pod_that_the_ledger_has_not_heard_of_is_not_taken_for_gone():
    world = World(n1=[8000])
    world.create(pod("p", mem=8000))
    world.run_until_quiet()
    held, body = world.held_by("p"), world.pods.pop("p")
    world.restart()
    world.pods["p"] = body

    world.run_until_quiet()
    assert world.held_by("p") == held


def test_a_hold_that_no_binding_follows_expires_and_goes_to_the_next():
    world = World(n1=[8000])
    world.create(pod("abandoned", mem=8000), pod("next", mem=8000))
    world.filter(world.pods["abandoned"])
    world.run_until_quiet(schedule=False)
    world.filter(world.pods["next"])
    assert "0 MiB free" in world.refusals["next"].message

    world.tick(HOLD_SECONDS + 1)
    world.run_until_quiet()  # The first pod's binding comes now, too late.
    assert (world.node_of("abandoned"), world.node_of("next")) == (None, "n1")


def test_room_stays_kept_between_a_tenants_end_and_its_release():
    world = World(n1=[24000])

    def then(*pods, ending=None):
        world.api.remove(kinds.PODS, ending) if ending else world.create(*pods)
        world.run_until_quiet()

    then(pod("first", mem=8000))
    then(pod("large", mem=20000))
    then(pod("a", mem=8000), pod("b", mem=8000))
    then(ending="first")
    then(pod("small", mem=8000))
    then(ending="a")
    then(ending="b")
    assert (world.node_of("large"), world.node_of("small")) == ("n1", None)


def test_a_victim_that_has_just_gone_costs_no_second_one():
    world = World(n1=[8000, 8000])
    world.create(pod("a", gpu=1), pod("b", gpu=1))
    world.run_until_quiet()
    world.create(pod("urgent", gpu=1, spec={"priority": 1}))
    world.run_until_quiet()

    (victim,) = world.leaving()
    world.api.remove(kinds.PODS, victim)
    world.run_until_quiet()
    assert (world.node_of("urgent"), len(world.api.evicted)) == ("n1", 1)


def test_a_newcomer_cannot_take_room_that_a_waiter_fits():
    world = World(n1=[8000])
    world.create(pod("holder", mem=8000), pod("waiter", mem=8000))
    world.run_until_quiet()

    world.api.remove(kinds.PODS, "holder")
    world.run_until_quiet(schedule=False)
    world.create(pod("newcomer", mem=1000))
    world.filter(world.pods["newcomer"])
    world.run_until_quiet()
    assert (world.node_of("waiter"), world.node_of("newcomer")) == ("n1", None)


def test_what_the_agent_refuses_is_placed_anew_as_a_whole():
    world = World(n1=[8000, 8000])
    world.create(pod("p", container("a", mem=1000), container("b", mem=1000)))
    world.run_until_quiet()

    devices = world.gpu_nodes["n1"]["status"]["devices"]
    refused = [
        {key: each["metadata"][key] for key in ("uid", "resourceVersion")} | {"message": "sick"}
        for each in world.held_by("p")
    ]
    sick = [devices[0] | {"healthy": False, "reason": "Xid 79"}, devices[1]]
    world.api.edit(kinds.GPU_NODES, "n1", {"status": {"refused": refused, "devices": sick}})
    world.run_until_quiet()

    assert [each["status"]["devices"][0]["index"] for each in world.held_by("p")] == [1, 1]


def test_editing_a_template_leaves_running_pods_alone():
    world = World(n1=[8000])
    world.create(allocation("shape", memory="1Gi", sharing="PerPod"), pod("before", uses="shape"))
    world.run_until_quiet()
    world.api.edit(kinds.ALLOCATIONS, "shape", {"spec": {"memory": "2Gi"}})
    world.create(pod("after", uses="shape"))
    world.run_until_quiet()

    assert [world.held_by(name)[0]["status"]["devices"][0]["memoryMiB"] for name in ("before", "after")] == [1024, 2048]


def test_editing_a_running_pods_annotation_changes_nothing():
    world = World(n1=[8000, 8000])
    world.create(allocation("mine", memory="1Gi"), allocation("other", memory="1Gi"), pod("p", uses="mine", gpu=1))
    world.run_until_quiet()

    for name in ("other", None):
        world.api.edit(kinds.PODS, "p", {"metadata": {"annotations": {"gpuslice.dev/allocation": name}}})
        world.run_until_quiet()
        assert [each["metadata"]["name"] for each in world.held_by("p")] == ["mine"]


@pytest.mark.parametrize("amounts", [{"gpu": 1}, {"mem": 9000}, {"mem": 100, "cores": 60}], ids=str)
def test_containers_that_fit_alone_and_not_together_are_not_searched_for_on_every_node(amounts, monkeypatch):
    world, searched, fit = World(**{f"n{number}": [16000] * 8 for number in range(100)}), set(), search.fit
    monkeypatch.setattr(search, "fit", lambda demand, node, *more: searched.add(node.name) or fit(demand, node, *more))
    world.create(pod("nine", *(container(f"c{at}", **amounts) for at in range(9))))
    world.run_until_quiet()
    assert (world.refusals["nine"].reason, len(searched)) == ("TooLarge", 1)

    world.create(pod("eight", *(container(f"c{at}", **amounts) for at in range(8))))
    world.run_until_quiet()
    assert len({each["status"]["devices"][0]["uuid"] for each in world.held_by("eight")}) == 8

"""Quotas that lend, and preemption within a namespace that is at its quota."""

import pytest

from gpuslice_kube import kinds
from tests.support.manifests import allocation, gang, guarantee, pod, quota

HIGH = {"priority": 10}


def cards(count):
    return {"a": [8000] * count}


def whole(world, namespace, count, **options):
    world.run(*(pod(f"p{at}", mem=8000, **options) for at in range(count)), namespace=namespace)


def held(world, namespace):
    return sum(name.startswith(f"{namespace}/") for name in world.running())


def test_it_goes_beyond_its_guarantee_up_to_its_ceiling(make_world):
    world = make_world(**cards(4))
    world.create(guarantee(mem=8000), quota("ceiling", mem=24000), namespace="b")
    whole(world, "b", 4)
    assert (held(world, "b"), "ResourceQuota ceiling" in world.refusals["b/p3"].message) == (3, True)


def test_a_reservation_never_borrows(make_world):
    world = make_world(**cards(4))
    world.run(guarantee(mem=8000), allocation("one", memory="6Gi"), allocation("two", memory="6Gi"))
    assert [world.allocations[name]["status"]["phase"] for name in ("one", "two")] == ["Bound", "Pending"]


@pytest.mark.parametrize("own", [quota, guarantee])
def test_a_request_within_its_quota_takes_the_newest_pod_of_the_lowest_priority_whatever_its_own(make_world, own):
    world = make_world(**cards(3))
    world.create(guarantee(mem=8000), namespace="b")
    for name, priority in {"old": 5, "new": 5, "newest": 9}.items():
        world.run(pod(name, mem=8000, spec={"priority": priority}), namespace="b")
    world.run(own(mem=8000), pod("owner", mem=8000))

    assert (world.evicted(), "owner" in world.running()) == (["b/new"], True)
    assert world.events_on("new") == [
        "Reclaimed: evicted: to make room on node a for pod team/owner; it was on borrowed room, "
        "with 24000 MiB of limits.nvidia.com/gpumem held in its namespace and 8000 MiB guaranteed"
    ]


def test_a_reservation_takes_borrowed_room_back_too(make_world):
    world = make_world(**cards(2))
    world.create(guarantee(mem=8000), namespace="b")
    whole(world, "b", 2)
    world.run(quota(mem=8000), allocation("kept", memory="6Gi"))
    assert (world.evicted(), world.allocations["kept"]["status"]["phase"]) == (["b/p1"], "Bound")


def test_the_namespace_furthest_over_gives_first(make_world):
    world = make_world(**{f"n{at}": [8000] for at in range(6)})
    for name, mib in {"far": 8000, "near": 16000}.items():
        world.create(guarantee(mem=mib), namespace=name)
        whole(world, name, 3)
    world.run(quota(mem=8000), pod("owner", mem=8000))
    assert world.evicted() == ["far/p2"]


def test_a_borrower_is_never_pushed_below_its_guarantee(make_world):
    world = make_world(**cards(2))
    world.create(guarantee(mem=10000), namespace="b")
    whole(world, "b", 2)
    world.run(quota(mem=8000), pod("owner", mem=8000))
    assert world.evicted() == []


def test_of_what_may_be_taken_it_finds_the_part_that_helps(make_world):
    world = make_world(a=[8000], b=[8000])
    world.create(guarantee(mem=9000), namespace="b")
    for name, node, mib in [("helps", "a", 3000), ("large", "a", 3000), ("new", "b", 4000), ("newer", "b", 2000)]:
        world.run(pod(name, on=node, mem=mib, spec={"priority": int(name == "large")}), namespace="b")
    world.run(quota(mem=8000), pod("owner", mem=5000))
    assert world.evicted() == ["b/helps"]


def test_with_no_quota_or_one_of_another_kind_it_reclaims_nothing(make_world):
    world = make_world(**cards(2))
    world.create(guarantee(mem=8000), namespace="b")
    whole(world, "b", 2)
    world.run(pod("plain", mem=8000))
    world.run(quota(cores=100), pod("uncounted", mem=8000), namespace="c")
    assert world.evicted() == []


def test_a_borrowers_priority_counts_neither_against_others_nor_for_the_room_it_has_just_lost(make_world):
    world = make_world(**cards(3))
    world.run(pod("bystander", mem=8000))
    world.create(guarantee(mem=8000), namespace="b")
    world.deploy(pod("web", mem=8000, spec=HIGH), replicas=3, namespace="b")
    world.run()
    world.run(quota(mem=8000), pod("owner", mem=8000), namespace="c")
    assert (len(world.evicted()), held(world, "b"), {"bystander", "c/owner"} <= world.running()) == (1, 1, True)


def test_priority_takes_what_is_borrowed_and_not_what_is_guaranteed(make_world):
    world = make_world(**cards(2))
    world.create(guarantee(mem=10000), namespace="b")
    whole(world, "b", 2)
    world.run(pod("one", mem=8000, spec=HIGH), pod("two", mem=8000, spec=HIGH))
    assert (held(world, "b"), world.running() & {"one", "two"}) == (1, {"one"})


def test_borrowers_come_to_shares_in_proportion_to_their_guarantees(make_world):
    world = make_world(a=[8000] * 4, b=[8000] * 5)
    for name, mib in {"small": 8000, "large": 16000}.items():
        world.create(guarantee(mem=mib), namespace=name)
        world.deploy(pod("work", mem=8000), replicas=9, namespace=name, kind="Job")
        world.run()
    assert (held(world, "small"), held(world, "large"), len(world.evicted())) == (3, 6, 6)


def test_freed_room_goes_to_the_least_served_borrower_with_no_eviction(make_world):
    world = make_world(**cards(6))
    world.run(pod("blocker", gpu=6))
    for name, mib in {"small": 8000, "large": 16000}.items():
        world.create(guarantee(mem=mib), namespace=name)
        whole(world, name, 6)
    world.end("blocker")
    world.run()
    assert (held(world, "small"), held(world, "large"), world.evicted()) == (2, 4, [])


def test_a_gang_reclaims_only_if_all_of_it_is_within_the_guarantee(make_world):
    world = make_world(**cards(4))
    world.create(guarantee(mem=16000), namespace="b")
    whole(world, "b", 4)
    world.run(guarantee(mem=8000), *gang("train", 2, mem=8000))
    assert world.evicted() == []
    world.api.edit(kinds.QUOTAS, "guarantee", {"spec": {"hard": {"limits.nvidia.com/gpumem": "16000"}}})
    world.tried.clear()
    world.run()
    assert {"train-0", "train-1"} <= world.running()


def test_at_its_quota_a_pod_preempts_in_its_own_namespace_wherever_the_victims_are(make_world):
    world = make_world(a=[8000], b=[8000], c=[8000])
    world.run(pod("lower", on="c", mem=1000, spec={"priority": -5}), namespace="other")
    world.create(quota(mem=8000))
    world.deploy(pod("low", on="a", mem=4000), replicas=2)
    world.run()
    world.step(pod("urgent", on="b", mem=8000, spec=HIGH))
    assert sorted(world.evicted()) == ["low-0", "low-1"]

    world.replace_pods()
    world.end("low-0")  # Its replacement must not take the quota back before the other has gone too.
    world.step()
    world.run()
    assert (world.running(), len(world.evicted())) == ({"other/lower", "urgent"}, 2)


@pytest.mark.parametrize(
    ("body", "saying"),
    [(guarantee(mem=1), "'yes' is no boolean"), (guarantee(), "has no effect on these keys; write the guarantee as")],
)
def test_an_annotation_that_lends_nothing_is_told(make_world, body, saying):
    world = make_world(**cards(1))
    body["metadata"]["annotations"]["gpuslice.dev/borrow"] = "yes" if body["spec"]["hard"] else "true"
    world.run(body)
    assert saying in world.events_on("guarantee")[0]

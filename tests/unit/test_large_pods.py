"""The work that the largest pods cause is counted, not timed; and no count refuses a pod that fits."""

from collections import Counter
from dataclasses import replace
from itertools import combinations, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuslice_crds import charging
from gpuslice_crds.charging import Grant, Load
from gpuslice_crds.pods import Role
from gpuslice_operator.placement import allowance, room, search
from gpuslice_operator.placement.allowance import GPU_MEMORY, Allowance
from gpuslice_operator.placement.demand import Ask, Demand
from gpuslice_operator.placement.place import Placer
from gpuslice_operator.placement.table import FleetTable
from tests.unit.test_placement import ask, card, node


def crowded(free_mib, name="n1"):
    """8 cards with 80 tenants, no two alike."""
    loads = (Load(81920 - free_mib - at, 0, 10) for at in range(8))
    cards = (replace(card(81920, max_slices=64, numa_node=at // 4), load=load) for at, load in enumerate(loads))
    return node(*cards, name=name)


def containers(number, mib, **spec):
    return tuple(ask(mib + at, f"c{at}", order=at, **spec) for at in range(number))


def quota(mib):
    return (Allowance("q", GPU_MEMORY, mib, 0),)


def counting(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(arguments) or real(*arguments))
    return calls


@pytest.mark.parametrize(("free_mib", "fits"), [(37000, True), (36050, False)])
def test_a_search_for_32_containers_builds_slices_only_for_its_answer(monkeypatch, free_mib, fits):
    demand = Demand(containers(32, 9000))
    slices, preferences = counting(monkeypatch, Ask, "slice_of"), Counter()

    placement = search.fit(demand, crowded(free_mib), lambda each: preferences.update([each.container]) or [0] * 8)

    assert (bool(placement), len(slices)) == (fits, 32 * fits)
    assert max(preferences.values()) == 1


@pytest.mark.parametrize(
    ("hopeless", "just_fits"),
    [
        (Demand(containers(1, 4600, count=64), True), Demand(containers(1, 4500, count=64), True)),
        (
            Demand(containers(1, 100, count=64, compute=13), True),
            Demand(containers(1, 100, count=64, compute=12), True),
        ),
        (
            Demand(containers(1, 100, count=25, compute=25), True),
            Demand(containers(1, 100, count=24, compute=25), True),
        ),
        (Demand(containers(1, 100, count=5, same_numa=True)), Demand(containers(1, 100, count=4, same_numa=True))),
        (
            Demand(containers(1, 100, count=4), allowances=quota(399)),
            Demand(containers(1, 100, count=4), allowances=quota(400)),
        ),
        (Demand(containers(3, 100), allowances=quota(302)), Demand(containers(3, 100), allowances=quota(303))),
        (Demand(containers(2, 18004, count=5)), Demand(containers(2, 18004, count=4))),
        (
            Demand((ask(9000, "a", count=5), ask(28000, "b", count=4))),
            Demand((ask(8000, "a", count=5), ask(28000, "b", count=4))),
        ),
    ],
    ids=[
        "memory",
        "compute",
        "all the compute",
        "NUMA",
        "quota of one",
        "quota of several",
        "one a card",
        "never both",
    ],
)
def test_a_hopeless_pod_is_searched_for_on_no_node(monkeypatch, hopeless, just_fits):
    table = FleetTable(crowded(36000, f"n{at}") for at in range(20))
    searches = counting(monkeypatch, search, "fit")

    assert (Placer("binpack").place(hopeless, table), len(searches)) == (None, 0)
    assert Placer("binpack").place(just_fits, table)


def test_room_that_no_container_could_use_does_not_count(monkeypatch):
    table = FleetTable([node(card(16000, held=4000), card(16000, held=12000))])
    searches = counting(monkeypatch, search, "fit")
    assert (Placer("binpack").place(Demand((ask(9000, "a"), ask(5000, "b"))), table), len(searches)) == (None, 0)


def is_legal(demand, view, grants):
    devices = {device.uuid: device for device in view.devices}
    loads = [item for moment in charging.moments(grants) for item in moment.items()]
    counted = allowance.counted(view.devices, charging.charge(grants))
    crowds = any(room.device_obstacle(devices[uuid], load) for uuid, load in loads)
    return not crowds and not allowance.exceeded(demand.allowances, counted)


def ways(one, view):
    for chosen in combinations(view.devices, one.spec.count):
        if not one.spec.same_numa or len({device.numa_node for device in chosen}) == 1:
            held = map(one.slice_of, chosen)
            yield Grant(one.container, one.stage, tuple(held))


@settings(max_examples=300)
@given(
    st.lists(st.tuples(st.integers(0, 8), st.sampled_from([0, 0, 50]), st.integers(0, 1)), min_size=1, max_size=3),
    st.lists(
        st.tuples(
            st.integers(1, 6), st.sampled_from([0, 0, 25, 50]), st.integers(1, 2), st.sampled_from(Role), st.booleans()
        ),
        min_size=1,
        max_size=3,
    ),
    st.booleans(),
    st.none() | st.integers(1, 16),
)
def test_a_pod_is_placed_exactly_when_trying_every_assignment_finds_one(held, wanted, colocate, quota_gib):
    view = node(
        *(
            card(12288, held=gib * 1024, compute=cores * bool(gib), max_slices=3, numa_node=numa)
            for gib, cores, numa in held
        )
    )
    asks = tuple(
        ask(gib * 1024, f"c{at}", role, at, compute=compute, count=count, same_numa=same_numa)
        for at, (gib, compute, count, role, same_numa) in enumerate(wanted)
    )
    demand = Demand(asks, colocate, allowances=quota(quota_gib * 1024) if quota_gib else ())

    placement = Placer("binpack").place(demand, FleetTable([view]))

    assert bool(placement) == bool(search.fit(demand, view))
    if placement:
        assert is_legal(demand, view, placement.grants)
        assert sum(len(grant.devices) > 0 for grant in placement.grants) == len(asks)
    elif not colocate:  # Colocated slices are tried only spread evenly and packed tightly.
        assert not any(is_legal(demand, view, grants) for grants in product(*(ways(one, view) for one in asks)))

"""The arrays agree with the exact search, and least-waste does what it is for."""

from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from gpuslice_crds import charging
from gpuslice_crds.allocation import AllocationSpec
from gpuslice_crds.charging import Load
from gpuslice_operator.placement import search, victims
from gpuslice_operator.placement.demand import Ask, Demand
from gpuslice_operator.placement.fleet import DeviceView, Host
from gpuslice_operator.placement.place import Placer, nodes_with_room
from gpuslice_operator.placement.table import FleetTable
from gpuslice_operator.placement.victims import Tenant
from tests.unit.test_placement import ask, card, node

LOADS = st.just(Load()) | st.builds(
    Load,
    st.sampled_from([4096, 8192, 30000]),
    st.sampled_from([0, 50, 75, 100]),
    st.sampled_from([1, 10]),
    st.booleans(),
    st.sampled_from([5, 15]),
    st.sampled_from([1, 6]),
)
DEVICES = st.builds(
    lambda kind, load, unmanaged, closed: DeviceView("", 0, *kind, unmanaged, closed=closed, load=load),
    st.sampled_from(
        [("nvidia", "T4", 15000, 15000), ("nvidia", "A10", 24000, 36000), ("ascend", "910B4", 32768, 32768)]
    ),
    LOADS,
    st.sampled_from([0, 0, 200, 9000]),
    st.sampled_from([None, None, None, "is cordoned"]),
)
SPECS = st.builds(
    lambda amounts, fields: AllocationSpec(**amounts, **fields),
    st.sampled_from([{}, {"memory": "4Gi"}, {"memory": "9Gi"}, {"memory": "30Gi"}, {"memory_percent": 50}]),
    st.fixed_dictionaries(
        {"vendor": st.sampled_from(["nvidia", "nvidia", "ascend"]), "count": st.sampled_from([1, 1, 2])},
        optional={
            "compute": st.sampled_from([30, 100]),
            "models": st.just(("A10",)),
            "exclude_uuids": st.just(("n0-0",)),
        },
    ),
)


@given(
    st.lists(st.lists(DEVICES, min_size=1, max_size=4), min_size=1, max_size=4),
    st.lists(SPECS, min_size=1, max_size=2),
    st.booleans(),
    st.sampled_from(["least-waste", "binpack", "spread"]),
)
def test_the_table_finds_room_exactly_where_the_exact_search_does(fleet, specs, colocate, policy):
    nodes = [node(*cards, name=f"n{at}") for at, cards in enumerate(fleet)]
    demand = Demand(tuple(Ask(spec, f"c{at}") for at, spec in enumerate(specs)), colocate)
    with_room = [each.name for each in nodes if search.fit(demand, each)]

    assert nodes_with_room(demand, FleetTable(nodes)) == with_room
    placement = Placer(policy).place(demand, FleetTable(nodes))
    assert placement.node in with_room if placement else not with_room


def after(seen, nodes, request):
    """Where least-waste puts the request, once it has seen the others."""
    placer = Placer("least-waste")
    for demand in seen * 20:
        placer.learn(demand)
    placement = placer.place(request, FleetTable(nodes))
    return placement.node, placement.grants[0].devices[0].index


def wants(*arguments, cpus=0, **spec):
    return Demand((ask(*arguments, **spec),), host=Host(cpus * 1000, 0))


def test_it_leaves_holes_that_the_requests_it_has_seen_would_fill():
    nodes = [node(card(24576, held=14336), card(24576, held=12288))]
    assert after([wants(8192)], nodes, wants(4096)) == ("n1", 1)  # 8 and 10 GiB left, not 6 and 12.
    assert after([wants(6144)], nodes, wants(4096)) == ("n1", 0)


def test_it_spares_the_large_cards_for_requests_that_fit_no_other():
    nodes = [node(card(81920, model="A100"), name="a"), node(*[card(15360, model="T4")] * 2, name="b")]
    assert after([wants(60000), wants(10000)], nodes, wants(10000))[0] == "b"


def test_it_does_not_strand_devices_for_lack_of_cpus():
    few, many = (
        node(*[card(16000)] * 2, name=name, host=Host(cpus * 1000, 0)) for name, cpus in [("a", 16), ("b", 64)]
    )
    assert after([wants(cpus=8)], [few, many], wants(cpus=8))[0] == "a"
    assert after([wants(cpus=8)], [few, many], wants(cpus=16))[0] == "b"


@given(
    st.lists(
        st.tuples(st.integers(0, 2), st.integers(1, 4), st.sets(st.integers(0, 3), min_size=1, max_size=2)), max_size=8
    ),
    st.lists(st.tuples(st.integers(1, 10), st.integers(1, 3)), min_size=1, max_size=2),
)
def test_victims_suffice_none_could_be_spared_and_no_lower_priority_would_do(rows, wanted):
    tenants = [
        Tenant(at, priority, {f"n1-{index}": Load(gib * 1024, 0, 1) for index in cards})
        for at, (priority, gib, cards) in enumerate(rows)
    ]
    empty = node(*[card(8192)] * 4)
    demand = Demand(tuple(ask(gib * 1024, f"c{at}", count=count) for at, (gib, count) in enumerate(wanted)))

    def fits_without(keys):
        loads = charging.total(each.loads for each in tenants if each.key not in keys)
        devices = tuple(replace(each, load=loads.get(each.uuid, Load())) for each in empty.devices)
        return search.fit(demand, replace(empty, devices=devices)) is not None

    chosen = victims.choose(tenants, fits_without)
    if chosen is None:
        assert not fits_without({each.key for each in tenants})
        return
    keys = {each.key for each in chosen}
    assert fits_without(keys)
    assert not any(fits_without(keys - {key}) for key in keys)
    if chosen:
        highest = max(each.priority for each in chosen)
        assert not fits_without({each.key for each in tenants if each.priority < highest})
        if len(chosen) > 1 and len(wanted) == wanted[0][1] == 1:
            assert not any(fits_without({each.key}) for each in tenants if each.priority <= highest)

from dataclasses import replace
from itertools import combinations, product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuslice_crds.allocation import AllocationSpec, Toleration
from gpuslice_crds.charging import Load
from gpuslice_crds.pods import Role, Stage
from gpuslice_operator.placement import shortlist
from gpuslice_operator.placement.demand import Ask, Demand
from gpuslice_operator.placement.explain import explain
from gpuslice_operator.placement.fleet import DeviceView, NodeView, Taint, Why
from gpuslice_operator.placement.place import Placer
from gpuslice_operator.placement.table import FleetTable


def card(size, held=0, compute=0, model="NVIDIA A10", **fields):
    load = Load(held, compute, int(bool(held)))
    return DeviceView("", 0, "nvidia", model, size, size, load=load, **fields)


def node(*cards, name="n1", **fields):
    return NodeView(
        name, tuple(replace(each, uuid=f"{name}-{at}", index=at) for at, each in enumerate(cards)), **fields
    )


def ask(mib=None, name="main", role=Role.APP, order=0, **spec):
    return Ask(AllocationSpec(memory=mib and f"{mib}Mi", **spec), name, Stage(role, order))


def best(nodes, *asks, policy="binpack", **demand):
    """The node, and the MiB by device index for each container; or why there are none."""
    wanted, table = Demand(asks, **demand), FleetTable(nodes)
    placement = Placer(policy).place(wanted, table)
    if placement is None:
        return explain(wanted, *shortlist.closest(wanted, table, None))
    grants = {g.container: {d.index: d.memory_mib for d in g.devices} for g in placement.grants}
    return placement.node, grants


def test_the_tightest_card_is_chosen():
    nodes = [node(card(24000), card(24000, held=20000)), node(card(24000, held=21000), name="n2")]
    assert best(nodes, ask(3500)) == ("n1", {"main": {1: 3500}})
    assert best(nodes, ask(3000)) == ("n2", {"main": {0: 3000}})


def test_a_whole_request_takes_the_smallest_idle_card_despite_a_display_server():
    cards = card(8000, held=100), card(80000), card(16000, unmanaged_mib=200), card(12000, unmanaged_mib=4000)
    assert best([node(*cards)], ask()) == ("n1", {"main": {2: 16000}})


def test_a_percentage_is_of_each_cards_own_size():
    assert best([node(card(2002), card(11175))], ask(memory_percent=50, count=2))[1] == {"main": {0: 1001, 1: 5587}}


def test_an_init_container_reuses_the_room_of_the_app():
    asks = ask(name="init", role=Role.INIT), ask(6000, order=1), ask(6000, name="b", order=2)
    assert best([node(card(16000))], *asks)[1] == {"init": {0: 16000}, "main": {0: 6000}, "b": {0: 6000}}


def test_colocated_slices_share_a_card_only_when_they_must():
    two = ask(3000, count=2, compute=30)
    assert best([node(card(6000)), node(card(9000), card(9000), name="n2")], two, colocate=True)[0] == "n2"
    assert best([node(card(6000))], two, colocate=True)[1] == {"main": {0: 6000}}


@pytest.mark.parametrize(
    ("filters", "index"),
    [
        ({"models": ("a100",)}, 1),
        ({"models": ("A100 sxm4",)}, 1),
        ({"exclude_models": ("A10",)}, 1),
        ({"uuids": ("n1-1",)}, 1),
        ({"exclude_uuids": ("n1-0",)}, 1),
        ({"models": ("A10", "T4")}, 0),
    ],
)
def test_models_match_by_whole_words(filters, index):
    nodes = [node(card(24000), card(80000, model="NVIDIA A100-SXM4-80GB"))]
    assert best(nodes, ask(1000, **filters))[1] == {"main": {index: 1000}}


def test_a_reservation_minds_taints_but_not_ours():
    nodes = [
        node(card(8000), taints=(Taint("gpuslice.dev/managed", "", "NoSchedule"), Taint("gpu", "yes", "NoSchedule")))
    ]
    assert "has the taint gpu:NoSchedule" in best(nodes, ask(1000), tolerations=()).message
    assert best(nodes, ask(1000), tolerations=(Toleration(key="gpu", value="yes"),))[0] == "n1"
    assert best(nodes, ask(1000))[0] == "n1"


@pytest.mark.parametrize(
    ("nodes", "asks", "reason", "message"),
    [
        (
            [node(card(8000), card(8000))],
            [ask(12000)],
            "TooLarge",
            "12000 MiB, but the largest has 8000 MiB allocatable",
        ),
        ([node(card(8000))], [ask(count=2)], "TooFewDevices", "needs 2 whole GPUs, but the largest node has 1"),
        (
            [node(card(8000))],
            [ask(models=("A1",))],
            "NoMatchingDevice",
            "models [A1]; the models on offer are NVIDIA A10",
        ),
        ([node(card(8000))], [ask(node_selector={"zone": "x"})], "NoMatchingNode", "no GPU node has the labels zone=x"),
        ([], [ask(1000)], "NoMatchingDevice", "no node that it can use has nvidia devices"),
        ([node(card(8000))], [ask(5000), ask(5000, "b")], "TooLarge", "do not fit together on any node"),
        ([node(card(8000, 2000))], [ask(4000), ask(4000, "b")], "NoRoom", "GPU 0 has 6000 MiB and 100% compute free"),
        ([node(card(8000, 1000, 80))], [ask(1000, compute=30)], "NoRoom", "GPU 0 has 20% compute free"),
        ([node(card(8000, 1000, 100))], [ask(1000)], "NoRoom", "GPU 0 has 0% compute free"),
        ([node(card(8000, 1000))], [ask(1000, compute=100)], "NoRoom", "100% compute needs it alone"),
        ([node(card(8000, 1000))], [ask()], "NoRoom", "GPU 0 carries 1 slice of 1000 MiB in all"),
        (
            [node(card(8000, 7000), card(8000))],
            [ask(2000, count=2)],
            "NoRoom",
            "room for 1 of the 2; GPU 0 has 1000 MiB",
        ),
        (
            [node(card(8000, 7000)), node(card(8000, 5000), name="n2"), node(card(3500), name="n3")],
            [ask(4000)],
            "NoRoom",
            "on node n2 (the closest of 3 nodes), GPU 0 has 3000 MiB free",
        ),
        (
            [node(card(8000), withdrawn=Why("X", "is not Ready"))],
            [ask(1000)],
            "NodeUnavailable",
            "node n1 is not Ready",
        ),
    ],
)
def test_a_refusal_tells_never_from_not_now_and_gives_amounts(nodes, asks, reason, message):
    why = best(nodes, *asks)
    assert why.reason == reason
    assert message in why.message


def test_kubelets_sum_over_the_totals_is_repeated():
    nodes = [node(card(8000), spare_totals={"gpuslice.dev/memory": 500})]
    assert "has 500 of gpuslice.dev/memory left" in best(nodes, ask(1000), totals={"gpuslice.dev/memory": 1000}).message


@pytest.mark.parametrize(
    ("filters", "indexes"),
    [
        ({"models": ("a10",), "model_match": "Substring"}, {0, 1}),
        ({"models": ("NVIDIA-Tesla",), "model_match": "Substring"}, {2}),
        ({"uuids": ("N1-2",)}, {2}),
    ],
)
def test_hamis_lists_match_substrings_in_any_case(filters, indexes):
    nodes = [node(card(8000), card(8000, model="NVIDIA A100"), card(8000, model="Tesla T4"))]
    assert best(nodes, ask(1000, count=len(indexes), **filters))[1]["main"].keys() == indexes
    assert isinstance(best(nodes, ask(1000, count=len(indexes) + 1, **filters)), Why)


def test_a_gpushare_pod_goes_on_one_card_or_waits():
    asks = [replace(ask(3000, name), pods_device=True) for name in "ab"]
    assert best([node(card(3000), card(8000))], *asks)[1] == {"a": {1: 3000}, "b": {1: 3000}}
    assert "together on one GPU" in best([node(card(4000), card(4000))], *asks).message


def test_several_devices_come_from_linked_ones_and_then_from_one_numa_node():
    numa = [card(8000, numa_node=at) for at in (0, 1, 0, 1)]
    assert best([node(*numa)], ask(count=2))[1]["main"].keys() == {0, 2}
    linked = [replace(each, links={1: (2,), 2: (1,)}.get(at, ())) for at, each in enumerate(numa)]
    assert best([node(*numa, name="a"), node(*linked, name="b")], ask(count=2)) == ("b", {"main": {1: 8000, 2: 8000}})
    assert len(best([node(*numa)], ask(count=3))[1]["main"]) == 3
    assert "3 whole GPUs of one NUMA node, but" in best([node(*numa)], ask(count=3, same_numa=True)).message


@pytest.mark.parametrize(
    ("policies", "where"),
    [
        ({"node_policy": "binpack", "device_policy": "spread"}, ("full", 1)),
        ({"node_policy": "binpack", "device_policy": "binpack"}, ("full", 0)),
        ({"node_policy": "spread", "device_policy": "binpack"}, ("empty", 1)),
    ],
)
def test_a_request_chooses_its_policies_for_nodes_and_devices(policies, where):
    nodes = [node(card(8000, 6000), card(8000, 3000), name="full"), node(card(8000), card(8000, 7000), name="empty")]
    assert best(nodes, ask(1000, **policies)) == (where[0], {"main": {where[1]: 1000}})


def npu(model="910B4", size=32768, **load):
    return DeviceView("", 0, "ascend", model, size, size, load=Load(**load))


def test_ai_cores_and_ai_cpus_run_out_like_memory():
    vnpu = ask(9000, vendor="ascend")
    assert best([node(npu())], vnpu)[1] == {"main": {0: 16384}}
    assert "has 5 AI cores free" in best([node(npu(slices=1, ai_cores=15))], vnpu).message
    assert "has 2 AI CPUs free" in best([node(npu(slices=1, ai_cpus=5))], vnpu).message
    assert "AI CPUs free" in best([node(npu("310P3", 24576, slices=2, ai_cpus=4))], ask(7000, vendor="ascend")).message


def test_an_npu_is_given_whole_above_its_largest_template_and_by_its_exact_name():
    nodes = [node(npu("910B4-1", 65536), npu("310P3", 21527), npu())]
    assert best(nodes, ask(24000, vendor="ascend", models=("310p3",)))[1] == {"main": {1: 21527}}
    exact = {"vendor": "ascend", "models": ("Ascend910B4",), "model_match": "Exact"}
    assert best(nodes, ask(count=2, **exact)).reason == "TooFewDevices"


def test_several_910cs_come_in_complete_modules():
    nodes = [node(npu("Ascend910", slices=1), *[npu("Ascend910")] * 4)]
    assert best(nodes, ask(vendor="ascend", count=2))[1]["main"].keys() == {2, 3}
    assert "complete modules" in best(nodes, ask(vendor="ascend", count=4)).message


@given(
    st.lists(st.integers(1, 12), min_size=1, max_size=4),
    st.lists(st.tuples(st.integers(1, 8), st.integers(1, 2)), min_size=1, max_size=3),
)
def test_a_pod_is_placed_exactly_when_some_assignment_fits(free_gib, wanted):
    def fits(assignment):
        taken = [
            sum(gib for (gib, _), cards in zip(wanted, assignment, strict=True) if at in cards)
            for at in range(len(free_gib))
        ]
        return all(used <= free for used, free in zip(taken, free_gib, strict=True))

    asks = [ask(gib * 1024, f"c{at}", count=count) for at, (gib, count) in enumerate(wanted)]
    answer = best([node(*(card(12288, held=12288 - gib * 1024) for gib in free_gib))], *asks)

    if any(map(fits, product(*(combinations(range(len(free_gib)), count) for _, count in wanted)))):
        assignment = [answer[1][each.container] for each in asks]
        assert fits(assignment)
        assert [len(cards) for cards in assignment] == [count for _, count in wanted]
    else:
        assert isinstance(answer, Why)

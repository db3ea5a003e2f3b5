"""A slice's use, from the driver's readings to its allocation's status."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuslice_agent.usage.memory import Memory, Process
from gpuslice_agent.usage.peaks import stepped
from gpuslice_crds import charging
from gpuslice_crds.allocation import AllocationStatus, DeviceSlice, GPUAllocation, Phase
from gpuslice_crds.base import Metadata
from gpuslice_crds.charging import Grant
from gpuslice_crds.node import GPUNode, NodeStatus, SliceUse
from gpuslice_crds.pods import Role, Stage
from gpuslice_operator.reconcilers.use import with_use
from tests.unit.test_usage import CARD, delivered


def reports(readings, mib=8000, seconds_apart=2):
    """What the GPUNode shows of one slice after each reading. None stands for a reading with no process."""
    memory, deliveries = Memory(), delivered("t", mib=mib)
    for number, amount in enumerate(readings):
        memory.update(
            {"GPU-a": [] if amount is None else [Process(1, "t", amount)]}, deliveries, number * seconds_apart
        )
        use = memory.shown_on(CARD).use_of("r", deliveries["t"].devices[0])
        yield use.used_mib, use.peak_mib


def test_the_peak_rises_at_once_in_steps_and_never_falls():
    assert [peak for _, peak in reports([None, 1000, 1010, 1030, 300, None])] == [0, 1024, 1024, 1088, 1088, 1088]


@given(st.integers(1, 2**22), st.integers(100, 2**22))
def test_a_peak_is_never_understated_and_is_close(mib, limit):
    assert mib <= stepped(mib, limit) <= mib + max(64, mib / 32)
    assert (stepped(mib, limit) > limit) == (mib > limit)


def test_a_slice_that_jitters_changes_nothing():
    assert len(set(reports([3000, 2990, 2900, 3005, 2800] * 50))) == 1


def test_a_restless_slice_is_written_ever_more_seldom():
    shown = list(reports([4000, 500] * 900 + [500] * 150))

    assert 5 < sum(before != after for before, after in pairwise(shown)) < 25
    assert shown[-1] == (500, 4032)


def test_processes_of_which_the_driver_gives_no_amounts_are_not_taken_for_no_use():
    assert list(reports([0, 0, 0, 700])) == [(0, 0), (0, 0), (None, 0), (700, 704)]


def held(uuid="GPU-a", mib=4000, **fields):
    return DeviceSlice(uuid=uuid, index=0, memory_mib=mib, compute=0, **fields)


def node_with(**uses):
    """By the end of each device's UUID: what it reports of the slice."""
    devices = [
        CARD.changed(uuid=f"GPU-{name}", slice_use=use and (SliceUse(uid="u", used_mib=use[0], peak_mib=use[1]),))
        for name, use in uses.items()
    ]
    return GPUNode(metadata=Metadata(name="n"), status=NodeStatus(devices=devices))


def carried(nodes, *devices):
    status = AllocationStatus(phase=Phase.BOUND, node_name="n", devices=devices or (held(),))
    allocation = GPUAllocation(metadata=Metadata(name="a", uid="u"), status=status)
    for now, node in enumerate(nodes):
        allocation = allocation.changed(status=with_use(status, allocation, node, now))
    return allocation.status.used_mib, allocation.status.peak_mib, allocation.status.measured_since


def test_the_status_keeps_the_peak_that_a_new_agent_does_not_know():
    nodes = [node_with(a=(3000, 3008)), node_with(a=None), None, node_with(a=(500, 512))]
    assert carried(nodes) == (500, 3008, "1970-01-01T00:00:00Z")
    assert carried(nodes[:2])[:2] == (None, 3008)


def test_of_several_devices_the_fullest_counts():
    assert carried([node_with(a=(900, 1024), b=(100, 2048))], held(), held("GPU-b"))[:2] == (900, 2048)


@pytest.mark.parametrize(
    ("use", "slice_", "expected"), [(None, held(), None), ((), held(template="vir05"), None), ((), held(), 0)]
)
def test_only_a_slice_that_is_measured_has_a_peak(use, slice_, expected):
    assert carried([node_with(a=use)], slice_)[1] == expected


@given(st.lists(st.tuples(st.sampled_from(Role), st.sampled_from("ab"), st.integers(1, 9)), min_size=1, max_size=5))
def test_the_portions_of_a_pods_containers_add_up_to_its_charge(containers):
    grants = [Grant(str(at), Stage(role, at), (held(uuid, mib),)) for at, (role, uuid, mib) in enumerate(containers)]
    portions = charging.portions(grants)

    assert {u: e.memory_mib for u, e in charging.total(portions).items()} == {
        uuid: load.memory_mib for uuid, load in charging.charge(grants).items()
    }
    for (role, uuid, mib), portion in zip(containers, portions, strict=True):
        assert portion[uuid].memory_mib == mib or role is not Role.APP

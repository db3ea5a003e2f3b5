"""The agent's NVML reader, on the simulated library."""

import pytest

from gpuslice_agent.vendors.vendor import Reading
from gpuslice_sandbox.hardware import Hardware
from tests.limiter import rig as rigs
from tests.support.cluster import eventually


@pytest.mark.parametrize(
    ("wiring", "links"),
    [
        ("none", [None] * 4),
        ("pairs", [(1,), (0,), (3,), (2,)]),
        ("switch", [(1, 2, 3), (0, 2, 3), (0, 1, 3), (0, 1, 2)]),
    ],
)
def test_nvlink_peers_are_found_directly_and_behind_a_switch(tmp_path, drivers, reader, wiring, links):
    rigs.simulated(tmp_path, drivers, count=4, nvlink=wiring)
    assert [each.device.links for each in reader.read()] == links


def test_a_hung_card_does_not_keep_the_others_from_being_read(tmp_path, drivers, reader):
    def answers():
        return [isinstance(each, Reading) for each in reader.read()]

    rigs.simulated(tmp_path, drivers, count=3, faults=["hung"])
    for index in (0, 2):
        Hardware(tmp_path).inject(index, "clear")
    eventually(lambda: answers() == [True, False, True])

    Hardware(tmp_path).inject(1, "clear")
    eventually(lambda: answers() == [True] * 3)

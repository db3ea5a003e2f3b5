"""The simulated driver is as coarse as a real one, and its ranks wait for each other. No agent takes part."""

from itertools import pairwise

import pynvml
import pytest

from gpuslice_sandbox.hardware import Hardware
from tests.limiter import rig as rigs
from tests.support.cluster import eventually


@pytest.fixture
def rig(tmp_path, drivers, build):
    with rigs.Rig(tmp_path, rigs.simulated(tmp_path, drivers, sample_ms=47), build) as running:
        yield running


@pytest.fixture
def cards(rig, reader):
    reader.read()
    return [pynvml.nvmlDeviceGetHandleByUUID(uuid) for uuid in rig.machine.uuids]


def ticks(card, since=0):
    try:
        _, samples = pynvml.nvmlDeviceGetSamples(card, pynvml.NVML_GPU_UTILIZATION_SAMPLES, since)
    except pynvml.NVMLError_NotFound:
        return []
    return [(each.timeStamp, each.sampleValue.uiVal) for each in samples]


def processes(card, since=0):
    try:
        return pynvml.nvmlDeviceGetProcessUtilization(card, since)
    except pynvml.NVMLError_NotFound:
        return []


def a_full_buffer(card):
    """Of ticks from now on."""
    start = eventually(lambda: ticks(card))[-1][0]
    return eventually(lambda: (found := ticks(card, start)) and found[0] == ticks(card)[0] and found)


def test_an_idle_card_ticks_by_itself_and_keeps_72_ticks(cards):
    kept = a_full_buffer(cards[0])
    assert (len(kept), {percent for _, percent in kept}, processes(cards[0])) == (72, {0}, [])
    assert [later[0] - earlier[0] for earlier, later in pairwise(kept)] == pytest.approx([47_000] * 71, rel=0.5)


def test_each_tick_names_one_of_two_busy_processes(rig, cards):
    programs = [rig.unlimited("kernels=600") for _ in range(2)]
    for program in programs:
        program.line()
    a_full_buffer(cards[0])
    first, second = processes(cards[0])

    assert {first.pid, second.pid} == {each.process.pid for each in programs}
    assert first.timeStamp != second.timeStamp
    assert 60 < first.smUtil + second.smUtil <= 100


def test_most_of_a_light_process_is_nobodys(rig, cards):
    rig.unlimited("bursts=600").line()
    on_the_card = sum(percent for _, percent in a_full_buffer(cards[0])) / 72
    assert 3 < on_the_card < 13
    assert sum(each.smUtil for each in processes(cards[0])) < 0.7 * on_the_card


def test_a_rank_keeps_its_card_busy_and_gets_nowhere_until_its_peer_comes(rig, cards):
    early = rig.unlimited("rank=1/2", "kernels=600")
    eventually(lambda: [percent for _, percent in ticks(cards[0])[-30:]] == [100] * 30)

    rig.unlimited("device=1", "rank=1/2", "kernels=600")
    assert early.line().startswith("20 kernels after")


@pytest.mark.parametrize(
    ("fault", "error"), [("unsupported", pynvml.NVMLError_NotSupported), ("failing", pynvml.NVMLError_Unknown)]
)
def test_sampling_can_fail_while_the_card_is_sound(tmp_path, cards, fault, error):
    Hardware(tmp_path).inject(0, f"samples={fault}")
    with pytest.raises(error):
        processes(cards[0])
    assert pynvml.nvmlDeviceGetMemoryInfo(cards[0]).total

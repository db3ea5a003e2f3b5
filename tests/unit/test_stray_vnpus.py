"""The agent's Ascend reader, on the simulated driver."""

import pytest

from gpuslice_agent.vendors.ascend import READINGS_TO_BE_DESTROYED, Ascend
from gpuslice_agent.vendors.vnpu_sweeper import Sweeper
from gpuslice_crds.allocation import DeviceSlice
from gpuslice_sandbox import ascend_driver, hardware
from gpuslice_sandbox.fleet import FleetNode

SMALL, LARGE = "vir05_1c_8g", "vir10_3c_16g"


class Npus:
    def __init__(self, folder):
        devices = [{"vendor": "ascend", "model": "910B4", "memoryMiB": 32768, "count": 2}]
        self.cards = hardware.cards_of(FleetNode.model_validate({"name": "n", "devices": devices}))
        self.machine = hardware.Hardware(folder)
        self.machine.save(self.cards)
        self.occupied = []
        libraries = self.machine.ascend_root / "usr/local/dcmi"
        libraries.mkdir(parents=True)
        hardware.copy_drivers(libraries)

    def reader(self, sweeps=True):
        return Ascend(self.machine.sysfs, self.machine.ascend_root, Sweeper(lambda: self.occupied) if sweeps else None)

    def make(self, npu, number, template, in_use=False):
        file = ascend_driver.vnpu_file(self.machine.driver_state, npu, number)
        ascend_driver.make_vnpu(file, template, in_use=in_use)
        return file

    def start_container(self, npu, template):
        self.occupied.append(
            DeviceSlice(uuid=self.cards[npu].uuid, index=npu, memory_mib=1, compute=0, template=template)
        )


@pytest.fixture
def npus(tmp_path, monkeypatch):
    npus = Npus(tmp_path)
    monkeypatch.setenv("SIMULATED_DRIVER", str(npus.machine.driver_state))
    return npus


def stranded(reader, readings=3 * READINGS_TO_BE_DESTROYED):
    return [[each.stranded_mib for each in reader.read()] for _ in range(readings)][-1]


def test_unless_asked_to_the_agent_destroys_nothing(npus):
    stray = npus.make(1, 0, LARGE)

    assert stranded(npus.reader(sweeps=False)) == [0, 16384]
    assert stray.exists()


def test_a_stray_is_destroyed_and_its_neighbour_in_use_is_not(npus):
    used, stray = npus.make(1, 0, LARGE, in_use=True), npus.make(1, 1, LARGE)
    npus.start_container(1, LARGE)

    assert stranded(npus.reader()) == [0, 0]
    assert (used.exists(), stray.exists()) == (True, False)


def test_one_in_use_is_spared_though_no_container_of_ours_explains_it(npus):
    foreign, stray = npus.make(0, 0, SMALL, in_use=True), npus.make(0, 1, SMALL)

    stranded(npus.reader())

    assert (foreign.exists(), stray.exists()) == (True, False)


def test_one_that_is_used_now_and_then_is_never_idle_for_long_enough(npus):
    reader = npus.reader()
    for in_use in (False, True, False):
        vnpu = npus.make(0, 0, SMALL, in_use)
        stranded(reader, READINGS_TO_BE_DESTROYED - 1)
        assert vnpu.exists()


def test_an_idle_one_is_spared_while_it_may_be_a_containers(npus):
    reader, maybe_its = npus.reader(), npus.make(0, 0, SMALL)
    strays = npus.make(0, 1, LARGE), npus.make(1, 0, SMALL)
    npus.start_container(0, SMALL)

    stranded(reader)
    assert [each.exists() for each in (maybe_its, *strays)] == [True, False, False]

    npus.occupied.clear()
    assert stranded(reader) == [0, 0]


def test_one_that_is_taken_into_use_at_the_last_moment_is_spared(npus):
    def occupied():
        npus.make(0, 0, SMALL, in_use=True)
        return []

    vnpu = npus.make(0, 0, SMALL)
    stranded(Ascend(npus.machine.sysfs, npus.machine.ascend_root, Sweeper(occupied)))

    assert vnpu.read_text().split() == [SMALL, "1"]

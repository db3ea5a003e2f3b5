import pytest

from gpuslice_agent.inventory.health import FAULTS_CLEARED, READINGS_TO_BELIEVE, Health, Inventory, configured
from gpuslice_agent.vendors.vendor import Fault, Reading, Unreadable
from gpuslice_crds.node import Device, DeviceSettings, NodeSpec

CARD = Device(uuid="GPU-a", index=0, vendor="nvidia", model="A10", memory_mib=8000, allocatable_mib=7500, healthy=True)
FINE = Reading(CARD, needs_reset=False)
GLITCH = Unreadable(0, "Unknown Error", lost=False)


def healthy_after_each(health, *readings):
    seen = []
    for reading in readings:
        health.update([reading])
        seen.append(health.inventory.devices[0].healthy)
    return seen


def test_a_passing_error_does_not_flap_and_a_lasting_one_counts():
    readings = FINE, GLITCH, GLITCH, FINE, GLITCH, GLITCH, GLITCH, FINE
    assert healthy_after_each(Health(Inventory()), *readings) == [True] * 6 + [False, True]


def test_a_lost_card_stays_listed_and_one_never_seen_is_still_reported():
    health, lost = Health(Inventory()), Unreadable(0, "GPU is lost", lost=True)
    health.update([lost])
    assert (health.inventory.devices, health.inventory.nameless) == ((), ("GPU 0 cannot be read: GPU is lost",))

    assert healthy_after_each(health, FINE, lost) == [True, False]


@pytest.mark.parametrize(("needs_reset", "recovers"), [(False, True), (True, False), (None, False)])
def test_a_fault_survives_a_restart_and_ends_only_when_the_driver_says_so(needs_reset, recovers):
    health = Health(Inventory())
    health.note(Fault("GPU-a", "Xid 48"))
    restarted = Health(Inventory.model_validate_json(health.inventory.model_dump_json(by_alias=True)))

    seen = healthy_after_each(restarted, *[Reading(CARD, needs_reset=needs_reset)] * READINGS_TO_BELIEVE)
    assert seen == [False] * (READINGS_TO_BELIEVE - 1) + [recovers]


def test_the_administrators_word_clears_a_fault_once():
    health, silent = Health(Inventory()), Reading(CARD, needs_reset=None)
    for cleared in (True, False):
        health.note(Fault("GPU-a", "Xid 48"))
        health.heed({FAULTS_CLEARED: "replaced the riser"})
        assert healthy_after_each(health, silent) == [cleared]


def test_a_memory_setting_gives_a_size_where_there_is_none_and_never_adds_to_one():
    budget = NodeSpec(devices=(DeviceSettings(uuid="GPU-a", memory_mib=98304),))
    unified = CARD.changed(memory_mib=0, allocatable_mib=0)

    assert not configured(unified, NodeSpec()).healthy
    assert configured(unified, budget) == unified.changed(allocatable_mib=98304)
    assert configured(CARD, budget) == CARD

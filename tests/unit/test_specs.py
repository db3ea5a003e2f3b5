"""CDI specs as a runtime sees them: through inotify, where it heeds writes of specs, renames and removals."""

import ctypes
import os
import struct
from contextlib import suppress

import pytest

from gpuslice_agent.delivery.specs import Specs

MODIFY, MOVED_FROM, DELETE = 0x2, 0x40, 0x200
HEADER = struct.Struct("iIII")


@pytest.fixture
def readings(tmp_path):
    """How often a runtime would have read all specs since the last call."""
    libc = ctypes.CDLL(None)
    watch = libc.inotify_init1(os.O_NONBLOCK)
    assert libc.inotify_add_watch(watch, bytes(tmp_path), MODIFY | MOVED_FROM | DELETE) > 0

    def count():
        events, found = b"", 0
        with suppress(BlockingIOError):
            events = os.read(watch, 1 << 16)
        while events:
            events, found = events[HEADER.size + HEADER.unpack_from(events)[3] :], found + 1
        return found

    yield count
    os.close(watch)


def test_many_specs_cost_the_runtime_one_reading_and_none_counts_before_it(tmp_path, readings):
    specs = Specs(tmp_path)
    for ticket in "abc":
        specs.write(ticket, "{}")
    assert (readings(), specs.announced_at("a")) == (0, None)

    assert not specs.announce(now=10)
    assert (readings(), specs.announced_at("a"), specs.announced_at("c")) == (1, 10, 10)
    assert sorted(path.name for path in tmp_path.iterdir()) == [f"gpuslice.dev-{ticket}.json" for ticket in "abc"]


def test_a_spec_that_follows_closely_is_announced_a_little_later(tmp_path, readings):
    specs = Specs(tmp_path)
    specs.write("a", "{}")
    specs.announce(now=10)
    specs.write("b", "{}")

    assert specs.announce(now=10.1)
    assert (readings(), specs.announced_at("b")) == (1, None)
    assert not specs.announce(now=11)
    assert (readings(), specs.announced_at("a"), specs.announced_at("b")) == (1, 10, 11)


@pytest.mark.parametrize(("text", "again"), [("{}", 0), ('{"changed": true}', 1)])
def test_only_a_changed_spec_is_announced_again(tmp_path, readings, text, again):
    specs = Specs(tmp_path)
    specs.write("a", "{}")
    specs.announce(now=10)
    readings()

    specs.write("a", text)
    specs.announce(now=20)
    assert readings() == again


def test_the_next_agent_announces_what_the_last_one_only_wrote(tmp_path, readings):
    Specs(tmp_path).write("a", "{}")
    specs = Specs(tmp_path)
    specs.announce(now=10)
    assert (readings(), specs.announced_at("a")) == (1, 10)


def test_handing_the_node_back_leaves_only_the_specs_of_others(tmp_path):
    (tmp_path / "nvidia.json").write_text("{}")
    (tmp_path / "gpuslice.dev-b.tmp").write_text("{")
    specs = Specs(tmp_path)
    specs.write("a", "{}")
    specs.remove_all()
    assert [path.name for path in tmp_path.iterdir()] == ["nvidia.json"]

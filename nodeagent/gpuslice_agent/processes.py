"""Which ticket a process runs under. The agent must share the host's PID namespace.

Every device container has its ticket's file mounted, and any process's mounts can be read. Unlike a cgroup
path, that is the same under every runtime and cgroup version.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

SLICE_FILE = Path("/etc/gpuslice/slice.json")
"""Where a container finds its ticket's file."""
LIMITER_FILE = SLICE_FILE.with_name("libgpuslice.so")

_SOURCE = r"/([0-9a-f]{32})\.json(?://deleted)?"
_MOUNT = re.compile(rf"{_SOURCE} {re.escape(str(SLICE_FILE))} ")
_MOUNT_UNDER_ANY_ROOT = re.compile(rf"{_SOURCE} \S*{re.escape(str(SLICE_FILE))} ")
_MOST_READINGS = 4
"""A container's start spoils two at most. The host's table may never hold still."""


def ticket_of(pid: int) -> str | None:
    """Raises OSError if the process has exited."""
    mount = _MOUNT.search(_mount_table(pid))
    return mount[1] if mount else None


def pids() -> Iterator[int]:
    return (int(entry.name) for entry in Path("/proc").iterdir() if entry.name.isdigit())


def by_ticket() -> dict[str, list[int]]:
    """The processes of every ticket whose container has started."""
    return _scan(lambda pid: _MOUNT.findall(_mount_table(pid)))


def holders() -> dict[str, list[int]]:
    """Also those of containers being started: the runtime mounts the file first, and changes to their root later."""
    return _scan(lambda pid: _MOUNT_UNDER_ANY_ROOT.findall(_settled_mount_table(pid)))


def _scan(tickets_of: Callable[[int], list[str]]) -> dict[str, list[int]]:
    tickets: dict[str, set[str]] = {}
    found: dict[str, list[int]] = {}
    for pid in pids():
        with suppress(OSError):
            # A mount table is slow to read, and most processes share one.
            table = _mount_namespace(pid)
            if table not in tickets:
                tickets[table] = set(tickets_of(pid))
            for ticket in tickets[table]:
                found.setdefault(ticket, []).append(pid)
    return found


def _mount_table(pid: int) -> str:
    return Path(f"/proc/{pid}/mountinfo").read_bytes().decode(errors="replace")


def _settled_mount_table(pid: int) -> str:
    """All that was read until two readings agreed. One that a change of root overtakes lacks lines, with no error."""
    readings = [_mount_table(pid)]
    while len(readings) < _MOST_READINGS and (again := _mount_table(pid)) != readings[-1]:
        readings.append(again)
    return "".join(readings)


def _mount_namespace(pid: int) -> str:
    """With its root, because a process sees only the mounts beneath that."""
    try:
        return f"{Path(f'/proc/{pid}/ns/mnt').readlink()} {Path(f'/proc/{pid}/root').stat().st_ino}"
    except PermissionError:
        return str(pid)


def has_limiter(pid: int) -> bool | None:
    """None if there is no telling, as of a process that has exited."""
    try:
        maps = Path(f"/proc/{pid}/maps").read_bytes()
    except OSError:
        return None
    return LIMITER_FILE.name.encode() in maps if maps else None

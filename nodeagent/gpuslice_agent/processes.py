"""Which ticket a process runs under. The agent must share the host's PID namespace.

Every device container has its ticket's file mounted, and any process's mounts can be read. Unlike a cgroup
path, that is the same under every runtime and cgroup version.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

SLICE_FILE = Path("/etc/gpuslice/slice.json")
"""Where a container finds its ticket's file."""
LIMITER_FILE = SLICE_FILE.with_name("libgpuslice.so")

_SOURCE = r"/([0-9a-f]{32})\.json(?://deleted)?"
_MOUNT = re.compile(rf"{_SOURCE} {re.escape(str(SLICE_FILE))} ".encode())
_MOUNT_UNDER_ANY_ROOT = re.compile(rf"{_SOURCE} \S*{re.escape(str(SLICE_FILE))} ".encode())


def ticket_of(pid: int) -> str | None:
    """Raises OSError if the process has exited."""
    mount = _MOUNT.search(Path(f"/proc/{pid}/mountinfo").read_bytes())
    return mount[1].decode() if mount else None


def pids() -> Iterator[int]:
    return (int(entry.name) for entry in Path("/proc").iterdir() if entry.name.isdigit())


def by_ticket() -> dict[str, list[int]]:
    """The processes of every ticket that has any."""
    tickets: dict[str, str | None] = {}
    found: dict[str, list[int]] = {}
    for pid in pids():
        with suppress(OSError):
            # A mount table is slow to read, and most processes share one.
            table = _mount_namespace(pid)
            if table not in tickets:
                tickets[table] = ticket_of(pid)
            if ticket := tickets[table]:
                found.setdefault(ticket, []).append(pid)
    return found


def tickets_in_use() -> set[str]:
    """Also those of containers being started: the runtime mounts the file first, and changes to their root later."""
    read: set[str] = set()
    found: set[str] = set()
    for pid in pids():
        with suppress(OSError):
            if (table := _mount_namespace(pid)) not in read:
                mounts = Path(f"/proc/{pid}/mountinfo").read_bytes()
                found.update(each.decode() for each in _MOUNT_UNDER_ANY_ROOT.findall(mounts))
                read.add(table)
    return found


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

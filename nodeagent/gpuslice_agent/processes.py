"""Which ticket a process runs under. The agent must share the host's PID namespace.

Every device container has its ticket's file mounted, and any process's mounts can be read. Unlike a cgroup
path, that is the same under every runtime and cgroup version.
"""

import re
from contextlib import suppress
from pathlib import Path

SLICE_FILE = "/etc/gpuslice/slice.json"
"""Where a container finds its ticket's file."""

_MOUNT = re.compile(rf"/([0-9a-f]{{32}})\.json(?://deleted)? {re.escape(SLICE_FILE)} ".encode())


def _ticket_of(pid: int | str) -> str | None:
    mount = _MOUNT.search(Path(f"/proc/{pid}/mountinfo").read_bytes())
    return mount[1].decode() if mount else None


def is_outsider(pid: int) -> bool:
    """A process that has just exited is none: it may well have been ours."""
    try:
        return _ticket_of(pid) is None
    except OSError:
        return False


def running_tickets() -> set[str]:
    tickets = set()
    for entry in Path("/proc").iterdir():
        with suppress(OSError):
            if entry.name.isdigit() and (ticket := _ticket_of(entry.name)):
                tickets.add(ticket)
    return tickets

"""One agent per node: two would each deliver a device up to its capacity."""

import fcntl
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class AlreadyRunning(Exception):
    pass


@contextmanager
def only_agent(state_dir: Path) -> Iterator[None]:
    """The kernel drops the lock with the process, so it is never stale."""
    state_dir.mkdir(parents=True, exist_ok=True)
    with (state_dir / "agent.lock").open("a+") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.seek(0)
            raise AlreadyRunning(
                f"another agent already serves this node: {file.read()}; stop that one first"
            ) from None
        file.truncate(0)
        file.write(f"PID {os.getpid()} on {socket.gethostname()}")
        file.flush()
        yield

"""One agent per node: two would each deliver a device up to its capacity."""

import asyncio
import fcntl
import logging
import os
import socket
from pathlib import Path

log = logging.getLogger(__name__)

FILE_NAME = "agent.lock"
_POLL_SECONDS = 0.01
"""Kubelet fails a pod that arrives between one agent and the next."""


class AlreadyRunning(Exception):
    pass


class NodeLock:
    """The kernel drops the lock with the process, so it is never stale."""

    def __init__(self, state_dir: Path) -> None:
        state_dir.mkdir(parents=True, exist_ok=True)
        self._file = (state_dir / FILE_NAME).open("a+")

    def take(self) -> None:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._file.seek(0)
            raise AlreadyRunning(
                f"another agent already serves this node: {self._file.read()}; stop that one first"
            ) from None
        self._file.truncate(0)
        self._file.write(f"PID {os.getpid()} on {socket.gethostname()}")
        self._file.flush()

    async def wait(self) -> None:
        told = False
        while True:
            try:
                return self.take()
            except AlreadyRunning:
                if not told:
                    log.info("standing by until the agent that serves this node has exited")
                told = True
                await asyncio.sleep(_POLL_SECONDS)

    def close(self) -> None:
        self._file.close()

"""The sandbox's long-running processes. Each is recorded on disk, so that a later command can end or restart it."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from gpuslice_sandbox.errors import SandboxError
from gpuslice_sandbox.layout import Layout

_INHERITED = ("PATH", "HOME", "PYTHONPATH", "LD_LIBRARY_PATH", "LANG", "TZ", "GOGC")


class _Record(BaseModel):
    name: str
    argv: list[str]
    env: dict[str, str]
    pid: int = 0
    started: str = ""
    """The kernel's start time, which tells our process from a later one with the same PID."""


class _Stat(NamedTuple):
    group: int
    started: str


def _stat(pid: int) -> _Stat | None:
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return None
    # A zombie's other threads may still be exiting, with its sockets and locks open.
    exited = fields[0] in "ZX" and fields[17] == "1"
    return None if exited else _Stat(int(fields[2]), fields[19])


class Part:
    def __init__(self, layout: Layout, name: str) -> None:
        self.name = name
        stem = name.replace("/", ".")
        self.log = layout.logs / f"{stem}.log"
        self._file = layout.parts / f"{stem}.json"

    @classmethod
    def all(cls, layout: Layout) -> list["Part"]:
        return [cls(layout, file.stem.replace(".", "/")) for file in sorted(layout.parts.glob("*.json"))]

    @property
    def defined(self) -> bool:
        return self._file.exists()

    @property
    def pid(self) -> int | None:
        """Its process, which also leads its process group; None unless it runs."""
        record = self._read()
        stat = _stat(record.pid)
        return record.pid if stat and stat.started == record.started else None

    @property
    def crashed(self) -> bool:
        pid = self._read().pid
        return pid != 0 and self.pid is None and self._read().pid == pid  # Or another process has restarted it.

    def define(self, argv: Sequence[str | Path], env: Mapping[str, str | Path] | None = None) -> "Part":
        inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        own = {name: str(value) for name, value in (env or {}).items()}
        self._write(_Record(name=self.name, argv=[str(word) for word in argv], env=inherited | own))
        return self

    def command(self) -> tuple[list[str], dict[str, str]]:
        record = self._read()
        return record.argv, record.env

    def start(self) -> None:
        if self.pid:
            return
        record = self._read()
        with self.log.open("ab") as log:
            process = subprocess.Popen(
                record.argv,
                env=record.env,
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        stat = _stat(process.pid)
        record.pid, record.started = process.pid, stat.started if stat else ""
        self._write(record)

    def kill(self) -> None:
        _kill_group(self.pid)
        self._forget()

    def restart(self) -> None:
        """It never looks crashed to another process that watches it meanwhile."""
        leader = self.pid
        self._forget()
        _kill_group(leader)
        self.start()

    def _forget(self) -> None:
        self._write(self._read().model_copy(update={"pid": 0}))

    def _read(self) -> _Record:
        return _Record.model_validate_json(self._file.read_text())

    def _write(self, record: _Record) -> None:
        draft = self._file.with_suffix(f".{os.getpid()}-{threading.get_ident()}")
        draft.write_text(record.model_dump_json())
        draft.replace(self._file)


def wait_until_reaped(pids: list[int]) -> None:
    """So that no zombie is left to see. Only a few seconds, since a container's PID 1 may never reap."""
    deadline = time.monotonic() + 5
    for pid in pids:
        with suppress(ChildProcessError):
            os.waitpid(pid, os.WNOHANG)
        while Path(f"/proc/{pid}").exists() and time.monotonic() < deadline:
            time.sleep(0.05)


def _kill_group(leader: int | None) -> None:
    if leader:
        # Children first: unshare and nsenter then reap them, which a PID namespace needs in order to end.
        pids = (int(entry.name) for entry in Path("/proc").iterdir() if entry.name.isdigit())
        _kill([pid for pid in pids if pid != leader and (stat := _stat(pid)) and stat.group == leader])
        _kill([leader])


def _kill(pids: list[int]) -> None:
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    deadline = time.monotonic() + 60
    while alive := [pid for pid in pids if _stat(pid)]:
        if time.monotonic() > deadline:
            raise SandboxError(f"processes {alive} are still there a minute after SIGKILL")
        time.sleep(0.02)

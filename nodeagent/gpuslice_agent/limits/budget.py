"""One allocation's two files, in the layouts of the limiter's slice.h and ledger.c.

`limits` is ours, and containers map it read-only. It is changed in place, a word at a time, so that running processes
see the change. `ledger` is theirs: it may hold anything, and is never mapped here.
"""

import fcntl
import mmap
import os
import struct
import time
from collections.abc import Mapping
from pathlib import Path
from uuid import UUID

from gpuslice_agent.files import write_atomically
from gpuslice_crds.quantity import MIB

LIMITS, LEDGER = "limits", "ledger"

_VERSION = 1
_SLOTS = 1024
_UNSEEN_LASTS_SECONDS = 10.0

# Positions in 64-bit words: of the header, and within each device's entry, after the two of its UUID.
_CONTEXT_BYTES, _ANY_PAUSED_UNTIL, _HEADER_WORDS = 2, 3, 4
_LIMIT_BYTES, _UNSEEN_BYTES, _UNSEEN_UNTIL, _PAUSED_UNTIL, _ENTRY_WORDS = 2, 3, 4, 5, 6
_LEDGER_HEADER = struct.Struct("=2Q")
_LEDGER_ROW = struct.Struct(f"={_SLOTS}Q")
_LAUNCHES = struct.Struct("=Q")
_LAUNCHES_AT = _LEDGER_HEADER.size + _LEDGER_ROW.size - _LAUNCHES.size
_FLOCK = struct.Struct("hhqqi4x")


class Budget:
    def __init__(self, folder: Path, limits_mib: Mapping[str, int], context_mib: int) -> None:
        """Takes over the files if they are there, since processes may have them mapped. `limits_mib` is by UUID."""
        self.folder = folder
        self._uuids = sorted(limits_mib)
        blank = struct.pack("=4Q", _VERSION, len(self._uuids), 0, 0) + b"".join(
            UUID(uuid.removeprefix("GPU-")).bytes + bytes(32) for uuid in self._uuids
        )
        if not self._has(LIMITS, len(blank)):
            write_atomically(folder / LIMITS, blank)
        ledger = _LEDGER_HEADER.pack(_VERSION, 0) + bytes(_LEDGER_ROW.size * len(self._uuids))
        if not self._has(LEDGER, len(ledger)):
            write_atomically(folder / LEDGER, ledger, 0o666)  # The container's user may be anyone.
        with (folder / LIMITS).open("r+b") as file:
            self._map = mmap.mmap(file.fileno(), 0)
        self._words = memoryview(self._map).cast("Q")
        self._set(_CONTEXT_BYTES, context_mib * MIB)
        self.resize(limits_mib)

    def resize(self, limits_mib: Mapping[str, int]) -> None:
        for uuid, mib in limits_mib.items():
            self._set(self._entry(uuid) + _LIMIT_BYTES, mib * MIB)

    def pause(self, uuid: str, seconds: float) -> None:
        """Holds back launches for that long from now; 0 lets them go."""
        self._set(self._entry(uuid) + _PAUSED_UNTIL, _deadline(seconds))
        self._set(_ANY_PAUSED_UNTIL, max(self._words[self._entry(each) + _PAUSED_UNTIL] for each in self._uuids))

    def charge_unseen(self, uuid: str, mib: int) -> None:
        """Counts memory that the limiter did not see being taken. It lapses unless repeated."""
        self._set(self._entry(uuid) + _UNSEEN_BYTES, mib * MIB)
        self._set(self._entry(uuid) + _UNSEEN_UNTIL, _deadline(_UNSEEN_LASTS_SECONDS if mib else 0))

    def booked_mib(self, uuid: str) -> int:
        """What its live processes say that they hold."""
        try:
            with (self.folder / LEDGER).open("rb") as file:
                file.seek(_LEDGER_HEADER.size + _LEDGER_ROW.size * self._uuids.index(uuid))
                row = _LEDGER_ROW.unpack(file.read(_LEDGER_ROW.size))
                held: int = sum(each for slot, each in enumerate(row) if each and _is_locked(file.fileno(), slot))
        except (OSError, struct.error):
            return 0
        return -(-held // MIB)

    def launches(self) -> int | None:
        """A number that changes whenever one of its processes launches work, on any device.

        None if nothing counts: before the first process, and under the limiter of the first release.
        """
        try:
            with (self.folder / LEDGER).open("rb", buffering=0) as file:
                count: int = _LAUNCHES.unpack(os.pread(file.fileno(), _LAUNCHES.size, _LAUNCHES_AT))[0]
        except (OSError, struct.error):
            return None
        return count or None

    def close(self) -> None:
        self._words.release()
        self._map.close()

    def _has(self, name: str, size: int) -> bool:
        path = self.folder / name
        return path.is_file() and path.stat().st_size == size

    def _entry(self, uuid: str) -> int:
        return _HEADER_WORDS + _ENTRY_WORDS * self._uuids.index(uuid)

    def _set(self, position: int, value: int) -> None:
        if self._words[position] != value:  # An idle node then dirties no page.
            self._words[position] = value


def _is_locked(file: int, byte: int) -> bool:
    kind, *_ = _FLOCK.unpack(fcntl.fcntl(file, fcntl.F_OFD_GETLK, _FLOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, byte, 1, 0)))
    return bool(kind != fcntl.F_UNLCK)


def _deadline(seconds: float) -> int:
    return time.time_ns() + int(seconds * 1e9) if seconds > 0 else 0

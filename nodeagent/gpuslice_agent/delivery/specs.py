"""Our CDI specs, in the folder that the runtime watches.

At each write, rename or removal there, a runtime parses every spec anew, and creates no device container meanwhile.
It does not notice a file that is moved in from elsewhere. So specs arrive from a folder of drafts, and the removal of
that folder announces them all: a burst of pods costs the runtime a few readings, not one a pod.
"""

import math
import shutil
from contextlib import suppress
from pathlib import Path

from gpuslice_agent.files import TEMPORARY, json_stems, write_if_changed
from gpuslice_crds import names

_PREFIX = f"{names.GROUP}-"
_BETWEEN_ANNOUNCEMENTS_SECONDS = 0.5


class Specs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._drafts = folder / f"{_PREFIX}drafts"
        self._announced: dict[str, float] = {}
        """By ticket. Empty at the start, since an earlier agent may have died before it announced."""
        self._latest = -math.inf

    def tickets(self) -> set[str]:
        return json_stems(self._folder, _PREFIX)

    def write(self, ticket: str, text: str) -> None:
        if write_if_changed(self._path(ticket), text, drafts=self._drafts):
            self._announced.pop(ticket, None)

    def announce(self, now: float) -> bool:
        """Has the runtime read what is new, unless it has only just read. Returns whether some must wait."""
        new = self.tickets() - self._announced.keys()
        if new and now < self._latest + _BETWEEN_ANNOUNCEMENTS_SECONDS:
            return True
        if new:
            self._drafts.mkdir(exist_ok=True)
            shutil.rmtree(self._drafts)
            self._announced |= dict.fromkeys(new, now)
            self._latest = now
        return False

    def announced_at(self, ticket: str) -> float | None:
        return self._announced.get(ticket) if self._path(ticket).exists() else None

    def remove(self, ticket: str) -> None:
        self._path(ticket).unlink(missing_ok=True)
        self._announced.pop(ticket, None)

    def remove_half_written(self) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self._drafts)
        for path in self._folder.glob(f"{_PREFIX}*{TEMPORARY}"):
            path.unlink()

    def remove_all(self) -> None:
        self.remove_half_written()
        for ticket in self.tickets():
            self.remove(ticket)

    def _path(self, ticket: str) -> Path:
        return self._folder / f"{_PREFIX}{ticket}.json"

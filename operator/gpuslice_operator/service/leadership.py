"""A replica leads while the scheduler in its pod holds the scheduler's Lease.

So the one scheduler that is active always asks the one operator that writes, and there is no second election to
disagree with the first.
"""

import asyncio
import time
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from gpuslice_crds import names
from gpuslice_crds.base import Json
from gpuslice_kube import kinds
from gpuslice_kube.client import Client
from gpuslice_kube.mirror import Mirror


class LeadershipLost(Exception):
    """Ends the process, and with it every hold and half-made write. It comes back as a standby."""


class Term(NamedTuple):
    host: str
    ends: float


def term_of(lease: Json) -> Term:
    spec = lease.get("spec") or {}
    renewed = datetime.fromisoformat(spec["renewTime"]).timestamp() if spec.get("renewTime") else 0
    # kube-scheduler calls itself HOSTNAME_UUID.
    return Term((spec.get("holderIdentity") or "").rpartition("_")[0], renewed + spec.get("leaseDurationSeconds", 0))


class Leadership:
    def __init__(self, namespace: str, host: str | None) -> None:
        """With no `host` there is no election: this is the only replica."""
        self._host = host
        self._changed = asyncio.Event()
        self._lease = Mirror(kinds.LEASES, f"metadata.name={names.SCHEDULER}", term_of, self._announce, namespace)

    async def run(self, client: Client) -> None:
        if self._host:
            await self._lease.run(client)

    @property
    def leads(self) -> bool:
        # Our own scheduler wrote the time, so the clocks agree. A replica that was paused finds its term over.
        return self._host is None or (self._term.host == self._host and time.time() < self._term.ends)

    async def assured(self, seconds: float | None = None) -> bool:
        """Waits until this replica leads, and returns whether it does."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not self.leads:
                    await self._changed.wait()
        return self.leads

    async def raise_when_lost(self) -> None:
        """A term that merely ran out, as while the API server is down, only holds the writes back."""
        while self._host in (None, self._term.host):
            await self._changed.wait()
        raise LeadershipLost(f"the Lease {names.SCHEDULER} has passed to {self._term.host or 'nobody'}; restarting")

    @property
    def _term(self) -> Term:
        return next(iter(self._lease.by_uid.values()), Term("", 0))

    def _announce(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

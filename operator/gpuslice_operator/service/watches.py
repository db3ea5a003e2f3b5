"""Keeps the ledger current: watches bring changes, and listings bring the deletions that a watch missed."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

import kopf

from gpuslice_crds.base import Json
from gpuslice_kube import kinds
from gpuslice_kube.backoff import Backoff
from gpuslice_kube.client import ApiError, Client
from gpuslice_kube.kinds import Kind
from gpuslice_operator.ledger.ledger import Ledger
from gpuslice_operator.service import handlers
from gpuslice_operator.service.feed import Feed
from gpuslice_operator.service.gang_sizes import GangSizes

log = logging.getLogger(__name__)

_SWEEP_SECONDS = 60
_SWEEPS_TO_REMEMBER_DELETIONS = 10
_SECONDS_BETWEEN_SWEEPS = 2


class Watches:
    def __init__(self, client: Client, ledger: Ledger, on_change: Callable[[], None]) -> None:
        self._ledger = ledger
        of_claims = ledger.claim_versions if ledger.follows_claims else {}
        self._versions = of_claims | ledger.versions
        self._feeds = {kind: Feed(client, kind, versions, on_change) for kind, versions in self._versions.items()}
        self._direct = [kinds.PODS, kinds.ALLOCATIONS, *of_claims]
        self._relisted = {kind: asyncio.Event() for kind in ledger.versions if kind not in self._direct}
        self._listed_at: dict[Kind, str] = {}
        self._gang_sizes = GangSizes(client, ledger, on_change)

    async def load(self) -> None:
        """Reads everything afresh. Until this is done the ledger would overstate what is free."""
        for kind, feed in self._feeds.items():
            self._listed_at[kind] = await feed.list()
        await self._gang_sizes.load()

    def register(self, registry: kopf.OperatorRegistry) -> None:
        """Call it before `run`, which otherwise watches the allocations itself."""
        self._direct.remove(kinds.ALLOCATIONS)
        self._relisted[kinds.ALLOCATIONS] = asyncio.Event()
        handlers.register(registry, self._on_kopf_event)

    async def run(self) -> None:
        """Call it after `load`."""
        direct = (self._feeds[kind].follow(self._listed_at[kind]) for kind in self._direct)
        loops = (*direct, *map(self._sweep_for_ever, self._relisted))
        await asyncio.gather(*loops, self._gang_sizes.run(), self._age_for_ever())

    def _on_kopf_event(self, kind: Kind, event: Json) -> None:
        self._feeds[kind].apply(event)
        if event["type"] is None:  # kopf has listed again, and never says what went meanwhile.
            self._relisted[kind].set()

    async def _sweep_for_ever(self, kind: Kind) -> None:
        backoff = Backoff()
        while True:
            with suppress(TimeoutError):  # A listing that comes back empty makes no event at all.
                async with asyncio.timeout(_SWEEP_SECONDS):
                    await self._relisted[kind].wait()
            self._relisted[kind].clear()
            try:
                await self._feeds[kind].list(names_only=True)
                backoff.reset()
            except ApiError as error:
                log.warning("cannot list %s: %s", kind.plural, error)
                self._relisted[kind].set()
                await asyncio.sleep(backoff.after(error))
            await asyncio.sleep(_SECONDS_BETWEEN_SWEEPS)

    async def _age_for_ever(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS * _SWEEPS_TO_REMEMBER_DELETIONS)
            for versions in (*self._versions.values(), *self._ledger.gang_versions.values()):
                versions.age()

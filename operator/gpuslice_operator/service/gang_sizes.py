"""Follows the objects that give gangs their sizes, from when a pod first names one."""

import asyncio
import logging
from collections.abc import Callable

from gpuslice_kube.client import ApiError, Client
from gpuslice_kube.kinds import Kind
from gpuslice_operator.dialects.gangs import Source
from gpuslice_operator.ledger.ledger import Ledger
from gpuslice_operator.service.feed import Feed
from gpuslice_operator.service.gang_sources import named_in, served_kind

log = logging.getLogger(__name__)

_LOOK_SECONDS = 1
_LOOKS_BETWEEN_TRIES = 5


class GangSizes:
    def __init__(self, client: Client, ledger: Ledger, on_change: Callable[[], None]) -> None:
        self._client = client
        self._ledger = ledger
        self._on_change = on_change

    async def run(self) -> None:
        await asyncio.gather(*map(self._follow_when_named, Source))

    async def load(self) -> None:
        """So that after a start a gang is known to be whole or short before anything is decided."""
        for source in named_in(self._ledger):
            try:
                if kind := await served_kind(self._client, source):
                    await self._feed(source, kind).list()
            except ApiError as error:
                log.warning("cannot list %s: %s", source, error)

    async def _follow_when_named(self, source: Source) -> None:
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            if source not in named_in(self._ledger):
                continue
            try:
                if kind := await served_kind(self._client, source):
                    break
            except ApiError as error:
                log.warning("cannot tell whether %s is served: %s", source, error)
            await asyncio.sleep(_LOOK_SECONDS * _LOOKS_BETWEEN_TRIES)
        await self._feed(source, kind).follow()

    def _feed(self, source: Source, kind: Kind) -> Feed:
        return Feed(self._client, kind, self._ledger.gang_versions[source], self._on_change)

"""Follows the objects that give gangs their sizes, from when a pod first names one."""

import asyncio
import logging
from collections.abc import Callable

from gpuslice_crds.base import Json
from gpuslice_kube.client import ApiError, Client
from gpuslice_kube.following import follow
from gpuslice_kube.kinds import Kind
from gpuslice_operator.dialects.gangs import Source
from gpuslice_operator.ledger.ledger import Ledger
from gpuslice_operator.ledger.versions import ref_of
from gpuslice_operator.service.calls import UNREADABLE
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
                    await self._list(source, kind)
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
        await follow(self._client, kind.path(), lambda: self._list(source, kind), lambda e: self._apply(source, e))

    async def _list(self, source: Source, kind: Kind) -> str:
        uids, version = set(), "0"
        async for page in self._client.pages(kind.path()):
            version = page["metadata"]["resourceVersion"]
            for item in page["items"]:
                uids.add(item["metadata"]["uid"])
                self._apply(source, {"type": "ADDED", "object": item})
        self._ledger.gang_versions[source].sweep(uids, int(version))
        self._on_change()
        return version

    def _apply(self, source: Source, event: Json) -> None:
        versions = self._ledger.gang_versions[source]
        try:
            if event["type"] == "DELETED":
                versions.forget(ref_of(event["object"]))
            elif event["type"] != "BOOKMARK":
                versions.observe(event["object"])
        except UNREADABLE:
            log.exception("cannot read %s %s", source, ref_of(event["object"]))
        self._on_change()

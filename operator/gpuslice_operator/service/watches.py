"""Keeps the ledger current: watches bring changes, and listings bring the deletions that a watch missed."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import kopf

from gpuslice_crds.base import Json
from gpuslice_kube import kinds
from gpuslice_kube.backoff import Backoff
from gpuslice_kube.client import ApiError, Client
from gpuslice_kube.following import follow
from gpuslice_kube.kinds import Kind
from gpuslice_operator.ledger.ledger import Ledger
from gpuslice_operator.ledger.versions import ref_of
from gpuslice_operator.service import handlers
from gpuslice_operator.service.calls import UNREADABLE
from gpuslice_operator.service.gang_sizes import GangSizes

log = logging.getLogger(__name__)

_SWEEP_SECONDS = 60
_SWEEPS_TO_REMEMBER_DELETIONS = 10
_SECONDS_BETWEEN_SWEEPS = 2


class Watches:
    def __init__(self, client: Client, ledger: Ledger, on_change: Callable[[], None]) -> None:
        self._client = client
        self._ledger = ledger
        self._on_change = on_change
        self._direct = [kinds.PODS, kinds.ALLOCATIONS]
        self._relisted = {kind: asyncio.Event() for kind in ledger.versions if kind not in self._direct}
        self._listed_at: dict[Kind, str] = {}
        self._gang_sizes = GangSizes(client, ledger, on_change)

    async def load(self) -> None:
        """Reads everything afresh. Until this is done the ledger would overstate what is free."""
        for kind in self._ledger.versions:
            self._listed_at[kind] = await self._list(kind)
        await self._gang_sizes.load()

    def register(self, registry: kopf.OperatorRegistry) -> None:
        """Call it before `run`, which otherwise watches the allocations itself."""
        self._direct.remove(kinds.ALLOCATIONS)
        self._relisted[kinds.ALLOCATIONS] = asyncio.Event()
        handlers.register(registry, self._on_kopf_event)

    async def run(self) -> None:
        """Call it after `load`."""
        loops = (*map(self._follow_for_ever, self._direct), *map(self._sweep_for_ever, self._relisted))
        await asyncio.gather(*loops, self._gang_sizes.run(), self._age_for_ever())

    def _on_kopf_event(self, kind: Kind, event: Json) -> None:
        self._apply(kind, event)
        if event["type"] is None:  # kopf has listed again, and never says what went meanwhile.
            self._relisted[kind].set()

    def _apply(self, kind: Kind, event: Json) -> None:
        if event["type"] == "DELETED":
            self._ledger.versions[kind].forget(ref_of(event["object"]))
        elif event["type"] != "BOOKMARK":
            self._observe(kind, event["object"])
        self._on_change()

    def _observe(self, kind: Kind, body: Json) -> None:
        try:
            self._ledger.versions[kind].observe(body)
        except UNREADABLE:  # One odd object must not blind us to all the others.
            log.exception("cannot read %s %s", kind.plural, ref_of(body))

    async def _follow_for_ever(self, kind: Kind) -> None:
        relist, apply = partial(self._list, kind), partial(self._apply, kind)
        await follow(self._client, kind.path(), relist, apply, since=self._listed_at[kind])

    async def _sweep_for_ever(self, kind: Kind) -> None:
        backoff = Backoff()
        while True:
            with suppress(TimeoutError):  # A listing that comes back empty makes no event at all.
                async with asyncio.timeout(_SWEEP_SECONDS):
                    await self._relisted[kind].wait()
            self._relisted[kind].clear()
            try:
                await self._list(kind, names_only=True)
                backoff.reset()
            except ApiError as error:
                log.warning("cannot list %s: %s", kind.plural, error)
                self._relisted[kind].set()
                await asyncio.sleep(backoff.after(error))
            await asyncio.sleep(_SECONDS_BETWEEN_SWEEPS)

    async def _list(self, kind: Kind, names_only: bool = False) -> str:
        uids: set[str] = set()
        version = "0"
        async for page in self._client.pages(kind.path(), metadata_only=names_only, cached=names_only):
            uids.update(item["metadata"]["uid"] for item in page["items"])
            version = page["metadata"]["resourceVersion"]
            for item in () if names_only else page["items"]:
                self._observe(kind, item)
        self._ledger.versions[kind].sweep(uids, int(version))
        self._on_change()
        return version

    async def _age_for_ever(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS * _SWEEPS_TO_REMEMBER_DELETIONS)
            for versions in (*self._ledger.versions.values(), *self._ledger.gang_versions.values()):
                versions.age()

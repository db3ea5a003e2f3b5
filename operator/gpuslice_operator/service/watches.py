"""Keeps the ledger current: kopf's watches bring changes, and listings bring the deletions that a watch missed."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import kopf

from gpuslice_kube.client import ApiError, Client
from gpuslice_kube.kinds import Kind
from gpuslice_operator.ledger.ledger import Ledger
from gpuslice_operator.ledger.versions import ref_of

log = logging.getLogger(__name__)

_SWEEP_SECONDS = 60
_SWEEPS_TO_REMEMBER_DELETIONS = 10


class Watches:
    def __init__(self, client: Client, ledger: Ledger, on_change: Callable[[], None]) -> None:
        self._client = client
        self._ledger = ledger
        self._on_change = on_change
        self._relisted = {kind: asyncio.Event() for kind in ledger.versions}

    async def load(self) -> None:
        """Reads everything afresh. Until this is done the ledger would overstate what is free."""
        for kind, versions in self._ledger.versions.items():
            async for page in self._client.pages(kind.path()):
                for item in page["items"]:
                    versions.observe(item)

    def register(self, registry: kopf.OperatorRegistry) -> None:
        # Only `on.event`: kopf's other handlers write annotations and finalizers into what they watch.
        for kind in self._ledger.versions:
            watch = kopf.on.event(kind.group, kind.version, kind.plural, id=kind.plural, param=kind, registry=registry)
            watch(self._on_event)

    async def sweep_for_ever(self) -> None:
        await asyncio.gather(*map(self._sweep_for_ever, self._ledger.versions), self._age_for_ever())

    async def _on_event(self, **arguments: Any) -> None:
        event, kind = arguments["event"], arguments["param"]
        if event["type"] == "DELETED":
            self._ledger.versions[kind].forget(ref_of(event["object"]))
        else:
            self._ledger.versions[kind].observe(event["object"])
        if event["type"] is None:  # kopf has listed again, and never says what went meanwhile.
            self._relisted[kind].set()
        self._on_change()

    async def _sweep_for_ever(self, kind: Kind) -> None:
        while True:
            with suppress(TimeoutError):  # A listing that comes back empty makes no event at all.
                await asyncio.wait_for(self._relisted[kind].wait(), _SWEEP_SECONDS)
            self._relisted[kind].clear()
            try:
                await self._sweep(kind)
            except ApiError as error:
                log.warning("cannot list %s: %s", kind.plural, error)
                self._relisted[kind].set()
            await asyncio.sleep(2)

    async def _sweep(self, kind: Kind) -> None:
        uids: set[str] = set()
        version = 0
        async for page in self._client.pages(kind.path(), metadata_only=True):
            uids.update(item["metadata"]["uid"] for item in page["items"])
            version = int(page["metadata"]["resourceVersion"])
        self._ledger.versions[kind].sweep(uids, version)
        self._on_change()

    async def _age_for_ever(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS * _SWEEPS_TO_REMEMBER_DELETIONS)
            for versions in self._ledger.versions.values():
                versions.age()

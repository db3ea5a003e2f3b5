"""Brings the listings and the watch events of one kind of object into the ledger."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from gpuslice_crds.base import Json
from gpuslice_kube.client import Client
from gpuslice_kube.following import follow
from gpuslice_kube.kinds import Kind
from gpuslice_operator.ledger.versions import Versions, ref_of
from gpuslice_operator.service.calls import UNREADABLE

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Feed:
    client: Client
    kind: Kind
    versions: Versions
    on_change: Callable[[], None]

    async def list(self, names_only: bool = False) -> str:
        """Returns the listing's version."""
        uids: set[str] = set()
        version = "0"
        async for page in self.client.pages(self.kind.path(), metadata_only=names_only, cached=names_only):
            uids.update(item["metadata"]["uid"] for item in page["items"])
            version = page["metadata"]["resourceVersion"]
            for item in () if names_only else page["items"]:
                self._observe(item)
        self.versions.sweep(uids, int(version))
        self.on_change()
        return version

    async def follow(self, since: str | None = None) -> None:
        await follow(self.client, self.kind.path(), self.list, self.apply, since=since)

    def apply(self, event: Json) -> None:
        if event["type"] == "DELETED":
            self.versions.forget(ref_of(event["object"]))
        elif event["type"] != "BOOKMARK":
            self._observe(event["object"])
        self.on_change()

    def _observe(self, body: Json) -> None:
        try:
            self.versions.observe(body)
        except UNREADABLE:  # One odd object must not blind us to all the others.
            log.exception("cannot read %s %s", self.kind.plural, ref_of(body))

"""A local copy of the objects that match a field selector, kept current by listing and watching."""

import asyncio
import logging
from collections.abc import Callable
from typing import Generic, TypeVar

from gpuslice_crds.base import Json
from gpuslice_kube.client import ApiError, Client
from gpuslice_kube.kinds import Kind

log = logging.getLogger(__name__)

T = TypeVar("T")
_RETRY_SECONDS = 1


class Mirror(Generic[T]):
    def __init__(
        self, kind: Kind, fields: str, parse: Callable[[Json], T], on_change: Callable[[], None], namespace: str = ""
    ) -> None:
        self.by_uid: dict[str, T] = {}
        self.listed = False
        self._path = kind.path(namespace)
        self._fields = fields
        self._parse = parse
        self._on_change = on_change

    async def run(self, client: Client) -> None:
        while True:
            try:
                await self._follow(client, await self._list(client))
            except ApiError as error:
                log.warning("listing again, after: %s", error)
                await asyncio.sleep(_RETRY_SECONDS)

    async def _list(self, client: Client) -> str:
        """Replaces the copy whole, so that a delete missed between two watches is not missed for long."""
        found: dict[str, T] = {}
        version = ""
        async for page in client.pages(self._path, fields=self._fields):
            found |= {item["metadata"]["uid"]: self._parse(item) for item in page["items"]}
            version = page["metadata"]["resourceVersion"]
        self.by_uid, self.listed = found, True
        self._on_change()
        return version

    async def _follow(self, client: Client, version: str) -> None:
        while True:
            async for event in client.watch(self._path, fields=self._fields, since=version):
                metadata = event["object"]["metadata"]
                version = metadata["resourceVersion"]
                if event["type"] == "BOOKMARK":
                    continue
                if event["type"] == "DELETED":
                    self.by_uid.pop(metadata["uid"], None)
                elif (parsed := self._parse(event["object"])) != self.by_uid.get(metadata["uid"]):
                    self.by_uid[metadata["uid"]] = parsed
                else:
                    continue  # As with most changes of a pod's status.
                self._on_change()

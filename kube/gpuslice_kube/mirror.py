"""A local copy of the objects that match a field selector, kept current by listing and watching."""

from collections.abc import Callable
from typing import Generic, TypeVar

from gpuslice_crds.base import Json
from gpuslice_kube.client import Client
from gpuslice_kube.following import follow
from gpuslice_kube.kinds import Kind

T = TypeVar("T")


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
        await follow(client, self._path, lambda: self._list(client), self._apply, fields=self._fields)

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

    def _apply(self, event: Json) -> None:
        if event["type"] == "BOOKMARK":
            return
        uid = event["object"]["metadata"]["uid"]
        if event["type"] == "DELETED":
            self.by_uid.pop(uid, None)
        elif (parsed := self._parse(event["object"])) != self.by_uid.get(uid):
            self.by_uid[uid] = parsed
        else:
            return  # As with most changes of a pod's status.
        self._on_change()

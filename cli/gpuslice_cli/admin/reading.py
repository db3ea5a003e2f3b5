"""Takes a picture of a cluster within the user's rights, and keeps it current."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from functools import partial
from http import HTTPStatus

from gpuslice_cli.admin import installed
from gpuslice_cli.admin.picture import FOR_CLAIMS, Picture, Scope
from gpuslice_crds.base import Json
from gpuslice_kube import kinds
from gpuslice_kube.client import ApiError, Client
from gpuslice_kube.following import follow
from gpuslice_kube.kinds import Kind
from gpuslice_operator.ledger.versions import Versions, ref_of
from gpuslice_operator.service import gang_sources

_NAMESPACED = (kinds.ALLOCATIONS, kinds.PODS, kinds.QUOTAS, kinds.CLAIMS)
_AGE_SECONDS = 60
_ITEMS_A_TURN = 50


async def scope_of(client: Client, namespace: str | None, wanted: Collection[Kind], home: str = "") -> Scope:
    """`namespace` is empty for all; or None for all if the user may, and otherwise `home` or the context's.

    Only the allocations are indispensable. Each kind is tried here, since a watch would retry a refusal for ever.
    """
    if namespace is None:
        namespace = (home or client.namespace) if await refusal(client, kinds.ALLOCATIONS, "") else ""
    asked = {kind: namespace if kind in _NAMESPACED else "" for kind in (kinds.ALLOCATIONS, *wanted)}
    refusals = await asyncio.gather(*(refusal(client, kind, where) for kind, where in asked.items()))
    if refusals[0]:
        raise refusals[0]
    return {kind: where for (kind, where), refused in zip(asked.items(), refusals, strict=True) if not refused}


async def refusal(client: Client, kind: Kind, namespace: str) -> ApiError | None:
    try:
        await client.try_listing(kind, namespace)
    except ApiError as error:
        is_unserved = error.status == HTTPStatus.NOT_FOUND and kind in FOR_CLAIMS
        if error.status != HTTPStatus.FORBIDDEN and not is_unserved:
            raise
        return error
    return None


async def read(client: Client, scope: Scope) -> Picture:
    reader = _Reader(client, Picture(scope, await installed.rules(client)), is_followed=False)
    await reader.list_the_rest()
    return reader.picture


async def watch(client: Client, scope: Scope, on_change: Callable[[Picture], None], cards_first: bool = False) -> None:
    """Calls back once the picture is whole, and after each change. It is for the caller to settle it.

    With `cards_first` it also does once it has the cards, and once it has their slices: a large fleet takes a while.
    """
    picture = Picture(scope, await installed.rules(client))
    reader = _Reader(client, picture, is_followed=True)
    for kind in (each for each in (kinds.GPU_NODES, kinds.ALLOCATIONS) if cards_first and each in scope):
        await reader.list(kind)
        on_change(picture)
    await reader.list_the_rest()
    on_change(picture)

    def apply(kind: Kind, event: Json) -> None:
        if event["type"] == "DELETED":
            picture.versions[kind].forget(ref_of(event["object"]))
        elif event["type"] != "BOOKMARK":
            picture.observe(kind, event["object"])
        else:
            return
        on_change(picture)

    async def relist(kind: Kind) -> str:
        await reader.list(kind)
        on_change(picture)
        return reader.listed_at[kind]

    async def tend() -> None:
        """Gangs' sizes seldom change, and a cluster need not serve their kinds, so they are not watched."""
        while True:
            await asyncio.sleep(_AGE_SECONDS)
            for each in picture.versions.values():
                each.age()
            with suppress(ApiError):
                await reader.list_gang_sizes()

    await _together(
        tend(),
        *(
            follow(client, kind.path(scope[kind]), partial(relist, kind), partial(apply, kind), since=version)
            for kind, version in reader.listed_at.items()
        ),
    )


class _Reader:
    def __init__(self, client: Client, picture: Picture, is_followed: bool) -> None:
        """What is followed may come from the API server's cache, which is far quicker, since its watch catches up."""
        self.picture = picture
        self.listed_at: dict[Kind, str] = {}
        self._client = client
        self._is_followed = is_followed

    async def list(self, kind: Kind) -> None:
        path, observe = kind.path(self.picture.scope[kind]), partial(self.picture.observe, kind)
        self.listed_at[kind] = await self._list(path, self.picture.versions[kind], observe)

    async def list_the_rest(self) -> None:
        picture = self.picture
        await _together(*map(self.list, picture.scope.keys() - self.listed_at.keys()))
        await self.list_gang_sizes()
        if picture.namespace and kinds.NAMESPACES not in picture.scope:
            with suppress(ApiError):  # A tenant may get its own, and list none.
                if own := await self._client.get(kinds.NAMESPACES.path(name=picture.namespace)):
                    picture.observe(kinds.NAMESPACES, own)
        picture.is_whole = True
        picture.settle()

    async def list_gang_sizes(self) -> None:
        client, ledger = self._client, self.picture.ledger
        for source in gang_sources.named_in(ledger) if self.picture.has_fleet else ():
            if (kind := await gang_sources.served_kind(client, source)) and not await refusal(client, kind, ""):
                await self._list(kind.path(), ledger.gang_versions[source], ledger.gang_versions[source].observe)

    async def _list(self, path: str, versions: Versions, observe: Callable[[Json], None]) -> str:
        uids, version = set(), "0"
        async for page in self._client.pages(path, cached=self._is_followed):
            version = page["metadata"]["resourceVersion"]
            for at, item in enumerate(page["items"], 1):
                uids.add(item["metadata"]["uid"])
                observe(item)
                if not at % _ITEMS_A_TURN:  # The page is served meanwhile.
                    await asyncio.sleep(0)
        versions.sweep(uids, int(version))
        return version


async def _together(*work: Awaitable[None]) -> None:
    """As a task group, but the first failure is raised as it is."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()

"""Takes a picture of a cluster within the user's rights, and keeps it current."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from functools import partial
from http import HTTPStatus

from gpuslice_cli.admin import installed
from gpuslice_cli.admin.picture import Picture, Scope
from gpuslice_crds.base import Json
from gpuslice_kube import kinds
from gpuslice_kube.client import ApiError, Client
from gpuslice_kube.following import follow
from gpuslice_kube.kinds import Kind
from gpuslice_operator.ledger.versions import Versions, ref_of
from gpuslice_operator.service import gang_sources

_NAMESPACED = (kinds.ALLOCATIONS, kinds.PODS, kinds.QUOTAS)
_AGE_SECONDS = 60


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
        await client.items(kind, namespace, fields="metadata.name=-")
    except ApiError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
        return error
    return None


async def read(client: Client, scope: Scope) -> Picture:
    picture = Picture(scope, await installed.rules(client))
    await _list_the_rest(client, picture, scope)
    return picture


async def watch(client: Client, scope: Scope, on_change: Callable[[Picture], None], cards_first: bool = False) -> None:
    """Calls back once the picture is whole, and after each change. It is for the caller to settle it.

    With `cards_first` it also does once there is enough to draw the cards, since the pods take longer.
    """
    picture, versions = Picture(scope, await installed.rules(client)), {}
    if cards_first:
        versions = await _list_kinds(client, picture, scope.keys() & {kinds.ALLOCATIONS, kinds.GPU_NODES})
        on_change(picture)
    versions |= await _list_the_rest(client, picture, scope.keys() - versions.keys())
    on_change(picture)

    def apply(kind: Kind, event: Json) -> None:
        if event["type"] == "DELETED":
            picture.ledger.versions[kind].forget(ref_of(event["object"]))
        elif event["type"] != "BOOKMARK":
            picture.observe(kind, event["object"])
        else:
            return
        on_change(picture)

    async def relist(kind: Kind) -> str:
        version = await _list_kind(client, picture, kind)
        on_change(picture)
        return version

    async def tend() -> None:
        """Gangs' sizes seldom change, and a cluster need not serve their kinds, so they are not watched."""
        while True:
            await asyncio.sleep(_AGE_SECONDS)
            for each in picture.ledger.versions.values():
                each.age()
            with suppress(ApiError):
                await _list_gang_sizes(client, picture)

    await _together(
        tend(),
        *(
            follow(client, kind.path(scope[kind]), partial(relist, kind), partial(apply, kind), since=version)
            for kind, version in versions.items()
        ),
    )


async def _list_the_rest(client: Client, picture: Picture, rest: Collection[Kind]) -> dict[Kind, str]:
    versions = await _list_kinds(client, picture, rest)
    await _list_gang_sizes(client, picture)
    if picture.namespace and kinds.NAMESPACES not in picture.scope:
        with suppress(ApiError):  # A tenant may get its own, and list none.
            if own := await client.get(kinds.NAMESPACES.path(name=picture.namespace)):
                picture.observe(kinds.NAMESPACES, own)
    picture.is_whole = True
    picture.settle()
    return versions


async def _list_kinds(client: Client, picture: Picture, wanted: Collection[Kind]) -> dict[Kind, str]:
    """Returns the version of each listing."""
    return dict(zip(wanted, await _together(*(_list_kind(client, picture, kind) for kind in wanted)), strict=True))


async def _list_gang_sizes(client: Client, picture: Picture) -> None:
    for source in gang_sources.named_in(picture.ledger) if picture.has_fleet else ():
        if (kind := await gang_sources.served_kind(client, source)) and not await refusal(client, kind, ""):
            versions = picture.ledger.gang_versions[source]
            await _list(client, kind.path(), versions, versions.observe)


async def _list_kind(client: Client, picture: Picture, kind: Kind) -> str:
    path = kind.path(picture.scope[kind])
    return await _list(client, path, picture.ledger.versions[kind], partial(picture.observe, kind))


async def _list(client: Client, path: str, versions: Versions, observe: Callable[[Json], None]) -> str:
    uids, version = set(), "0"
    async for page in client.pages(path):
        version = page["metadata"]["resourceVersion"]
        for item in page["items"]:
            uids.add(item["metadata"]["uid"])
            observe(item)
    versions.sweep(uids, int(version))
    return version


async def _together(*work: Awaitable[str | None]) -> list[str]:
    """As a task group, but the first failure is raised as it is."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        return [each or "" for each in await asyncio.gather(*tasks)]
    finally:
        for task in tasks:
            task.cancel()

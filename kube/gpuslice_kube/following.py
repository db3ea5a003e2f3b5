"""One watch that never ends: it resumes where it stopped, and lists again only when it cannot."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from gpuslice_crds.base import Json
from gpuslice_kube.backoff import Backoff
from gpuslice_kube.client import ApiError, Client

log = logging.getLogger(__name__)

_SHORTEST_WATCH_SECONDS = 1


async def follow(
    client: Client,
    path: str,
    relist: Callable[[], Awaitable[str]],
    on_event: Callable[[Json], None],
    *,
    fields: str = "",
    since: str | None = None,
) -> None:
    """`relist` reads everything and returns the version of that. With no `since`, it is called first."""
    backoff = Backoff()
    while True:
        try:
            since = since or await relist()
            began_at, began = since, time.monotonic()
            async for event in client.watch(path, fields=fields, since=since):
                since = event["object"]["metadata"]["resourceVersion"]
                backoff.reset()
                on_event(event)
            if since == began_at and time.monotonic() - began < _SHORTEST_WATCH_SECONDS:
                raise ApiError(None, "the watch ended at once")
            backoff.reset()
        except ApiError as error:
            since = None if error.history_lost else since
            pause = backoff.after(error)
            log.warning("%s %s in %.1f s, after: %s", "watching" if since else "listing", path, pause, error)
            await asyncio.sleep(pause)

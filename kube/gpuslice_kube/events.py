"""Kubernetes Events. They are a courtesy, so they never hold up or fail the work that they tell of."""

import asyncio
import itertools
import logging
from datetime import UTC, datetime
from typing import NamedTuple

from gpuslice_crds.base import Json
from gpuslice_crds.text import printable
from gpuslice_kube import kinds
from gpuslice_kube.client import ApiError, Client

log = logging.getLogger(__name__)

_BACKLOG = 500
_PAUSE_SECONDS = 0.1
_LONGEST_MESSAGE = 1024


class Subject(NamedTuple):
    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str


class Event(NamedTuple):
    subject: Subject
    reason: str
    message: str
    warning: bool = False


class Recorder:
    def __init__(self, component: str) -> None:
        self._component = component
        self._queue: asyncio.PriorityQueue[tuple[bool, int, Json]] = asyncio.PriorityQueue()
        self._numbers = itertools.count()

    def record(self, event: Event) -> None:
        if self._queue.qsize() < _BACKLOG * (1 + event.warning):
            body = _body(event, self._component, datetime.now(UTC))
            self._queue.put_nowait((not event.warning, next(self._numbers), body))

    async def run(self, client: Client) -> None:
        """Posts at a steady pace, warnings first, so that a burst of them cannot crowd out the writes that matter."""
        while True:
            *_, body = await self._queue.get()
            try:
                await client.create(kinds.EVENTS.path(body["metadata"]["namespace"]), body)
            except ApiError as error:
                log.debug("dropping the event %s: %s", body["reason"], error)
            await asyncio.sleep(_PAUSE_SECONDS)


def _body(event: Event, component: str, now: datetime) -> Json:
    subject, time = event.subject, f"{now:%Y-%m-%dT%H:%M:%SZ}"
    return {
        # Events about cluster-scoped objects live in the default namespace.
        "metadata": {"namespace": subject.namespace or "default", "generateName": f"{subject.name[:57].rstrip('.-')}-"},
        "involvedObject": {
            "apiVersion": subject.api_version,
            "kind": subject.kind,
            "namespace": subject.namespace,
            "name": subject.name,
            "uid": subject.uid,
        },
        "type": "Warning" if event.warning else "Normal",
        "reason": event.reason,
        "message": printable(event.message)[:_LONGEST_MESSAGE],
        "source": {"component": component},
        "firstTimestamp": time,
        "lastTimestamp": time,
        "count": 1,
    }

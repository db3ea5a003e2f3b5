"""Keeps the scheduler's calls to bind a gang's members open, until it has made them all.

It has by then checked each member beside the others, for all that only it knows of.
"""

import asyncio
import time
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from weakref import WeakValueDictionary

from gpuslice_crds.reasons import Reason
from gpuslice_operator.ledger.keys import GangKey, PodKey
from gpuslice_operator.placement.fleet import Why
from gpuslice_operator.scheduling.broker import Broker

_LOOK_SECONDS = 0.5
_BINDINGS_AT_ONCE = 8
"""Of one gang. Hundreds at once would each open a connection, and all others would wait for the handshakes."""


class Barrier:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._opened: WeakValueDictionary[GangKey, asyncio.Event] = WeakValueDictionary()
        self._lanes: WeakValueDictionary[GangKey, asyncio.Semaphore] = WeakValueDictionary()

    def turn(self, key: PodKey) -> AbstractAsyncContextManager[None]:
        gang = self._broker.ledger.gang_of(key)
        return self._lanes.setdefault(gang.key, asyncio.Semaphore(_BINDINGS_AT_ONCE)) if gang else nullcontext()

    async def wait(self, key: PodKey, node: str, until: float) -> Why | None:
        """A call that has waited `until` then is refused. Its room stays held, and the scheduler soon calls again."""
        broker, gang = self._broker, self._broker.ledger.short_gang_of(key)
        if gang is None:
            return None
        opened = self._opened.setdefault(gang.key, asyncio.Event())
        try:
            if broker.arrive(key, time.time()):
                opened.set()
                opened.clear()
            while (why := broker.barred(key, node)) and why.reason == Reason.GANG_BINDING and time.time() < until:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_LOOK_SECONDS):
                        await opened.wait()
            return why
        finally:
            broker.leave(key)

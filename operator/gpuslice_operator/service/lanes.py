"""Takes turns at the API server, so that no namespace's writes, however many or slow, hold up another's."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

_WRITES_AT_ONCE = 64
_PER_NAMESPACE = 32
_EXPLANATIONS_PER_NAMESPACE = 4
_OVERDUE_SECONDS = 1.0
"""A write that takes longer goes on, and gives up its place. One whose outcome is unknown may be repeated for ever."""


class Lanes:
    def __init__(self) -> None:
        self._all = asyncio.Semaphore(_WRITES_AT_ONCE)
        self._lanes: WeakValueDictionary[tuple[str, bool], asyncio.Semaphore] = WeakValueDictionary()
        self._explaining = asyncio.Lock()

    @asynccontextmanager
    async def turn(self, namespace: str, only_explains: bool) -> AsyncIterator[None]:
        if (lane := self._lanes.get((namespace, only_explains))) is None:
            width = _EXPLANATIONS_PER_NAMESPACE if only_explains else _PER_NAMESPACE
            lane = self._lanes[namespace, only_explains] = asyncio.Semaphore(width)
        held: list[asyncio.Semaphore] = []

        def release() -> None:
            while held:
                held.pop().release()

        overdue = None
        try:
            # Explanations have no share in the common lane, so that those of many namespaces cannot fill it.
            for each in [lane] if only_explains else [lane, self._all]:
                await each.acquire()
                held.append(each)
            if only_explains:  # Each costs a search, so one is worked out in each turn of the event loop.
                async with self._explaining:
                    await asyncio.sleep(0)
            overdue = asyncio.get_running_loop().call_later(_OVERDUE_SECONDS, release)
            yield
        finally:
            if overdue:
                overdue.cancel()
            release()

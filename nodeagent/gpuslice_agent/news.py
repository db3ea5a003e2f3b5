"""Lets the agent's loops sleep until something has changed."""

import asyncio
from contextlib import suppress


class News:
    def __init__(self) -> None:
        self._next = asyncio.Event()

    def announce(self) -> None:
        self._next.set()
        self._next = asyncio.Event()

    def subscribe(self) -> asyncio.Event:
        """Take it before looking, so that what changes while you look is not missed."""
        return self._next


async def wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)

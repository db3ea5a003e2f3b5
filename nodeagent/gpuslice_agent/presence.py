"""Keeps a WebSocket of the operator's open for as long as kubelet is connected to the agent, and answers its pings.

If the agent dies, the kernel closes the socket, so the operator hears of that too at once.
"""

import asyncio
from collections.abc import Callable

from aiohttp import web

from gpuslice_agent.news import News


class Presence:
    def __init__(self, node_name: str) -> None:
        self._node_name = node_name
        self._holds = False
        self._ends = News()

    async def follow(self, is_connected: Callable[[], bool], inputs: News) -> None:
        try:
            while True:
                changed = inputs.subscribe()
                self._set(is_connected())
                await changed.wait()
        finally:
            self._set(False)

    async def answer(self, request: web.Request) -> web.StreamResponse:
        if request.match_info["node"] != self._node_name:  # Our address was once another agent's.
            raise web.HTTPNotFound(text=f"this is the agent of {self._node_name}\n")
        if not self._holds:
            raise web.HTTPServiceUnavailable(text="kubelet is not connected\n")
        ended, socket = self._ends.subscribe(), web.WebSocketResponse(max_msg_size=1024, compress=False)
        try:
            await socket.prepare(request)
        except ConnectionError:  # The operator has died, or has given up on an agent that was paused.
            return web.Response()
        # Receiving answers pings, and returns on anything else.
        waits = asyncio.create_task(ended.wait()), asyncio.create_task(socket.receive())
        try:
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in waits:
                task.cancel()
        return socket

    def _set(self, holds: bool) -> None:
        self._holds = holds
        if not holds:
            self._ends.announce()

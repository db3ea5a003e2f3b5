"""Answers the operator with a reply that stays open for as long as kubelet is connected to the agent.

If the agent dies, the kernel ends the reply, so the operator hears of that too at once.
"""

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
        ended, reply = self._ends.subscribe(), web.StreamResponse()
        await reply.prepare(request)
        await ended.wait()
        return reply

    def _set(self, holds: bool) -> None:
        self._holds = holds
        if not holds:
            self._ends.announce()

"""Serves the handles on a thread of their own.

The agent's other work blocks on the disk, for seconds while images are pulled. Kubelet cannot wait for that: it admits
no pod during an `Allocate`, and after its restart fails those whose plugin has not registered at once.
"""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from gpuslice_agent.kubelet.claims import ClaimsPlugin, Preparer
from gpuslice_agent.kubelet.folder import PluginFolder
from gpuslice_agent.kubelet.handles import Handles
from gpuslice_agent.kubelet.plugin import Gatekeeper
from gpuslice_agent.news import News
from gpuslice_crds.node import Device


class _Relay(News):
    """Is called on the thread, and passes news and kubelet's questions to the loop on which it was made."""

    def __init__(self, gatekeeper: Gatekeeper, inputs: News) -> None:
        super().__init__()
        self._main = asyncio.get_running_loop()
        self.preparer: Preparer | None = None
        self._gatekeeper = gatekeeper
        self._inputs = inputs

    def announce_here(self) -> None:
        super().announce()

    def announce(self) -> None:
        self.announce_here()
        self._main.call_soon_threadsafe(self._inputs.announce)

    def ticket_issued(self) -> None:
        self._main.call_soon_threadsafe(self._gatekeeper.ticket_issued)

    async def obstacle(self, handle: str, slots: frozenset[str]) -> str | None:
        answer = asyncio.run_coroutine_threadsafe(self._gatekeeper.obstacle(handle, slots), self._main)
        return await asyncio.wrap_future(answer)

    async def prepare(self, namespace: str, uid: str, name: str) -> Mapping[str, str] | str:
        assert self.preparer
        answer = asyncio.run_coroutine_threadsafe(self.preparer.prepare(namespace, uid, name), self._main)
        return await asyncio.wrap_future(answer)


class HandlesThread:
    def __init__(
        self, folder: PluginFolder, gatekeeper: Gatekeeper, devices: Callable[[], Iterable[Device]], inputs: News
    ) -> None:
        self._inputs = inputs
        self._relay = _Relay(gatekeeper, inputs)
        self.handles = Handles(folder, self._relay, devices, self._relay)
        self.claims: ClaimsPlugin | None = None

    def serve_claims(self, registry: Path, preparer: Preparer) -> None:
        """Call it before `run`. It is on this thread too, as grpc keeps to one event loop."""
        self._relay.preparer = preparer
        self.claims = ClaimsPlugin(registry, self._relay, self._relay.announce)

    async def _serve(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self.handles.run())
            if self.claims:
                group.create_task(self.claims.run())

    async def run(self) -> None:
        """When it is cancelled, it returns once the sockets are closed."""
        loop = type(asyncio.get_running_loop())()
        serving = loop.create_task(self._serve())

        def serve() -> None:
            with suppress(asyncio.CancelledError):
                loop.run_until_complete(serving)

        passing = asyncio.create_task(self._pass_news_on(loop))
        thread = asyncio.create_task(asyncio.to_thread(serve))
        try:
            await asyncio.shield(thread)
        finally:
            passing.cancel()
            loop.call_soon_threadsafe(serving.cancel)
            await asyncio.wait([thread])

    async def _pass_news_on(self, loop: asyncio.AbstractEventLoop) -> None:
        while True:
            await self._inputs.subscribe().wait()
            loop.call_soon_threadsafe(self._relay.announce_here)

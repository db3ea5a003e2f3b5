"""Serves the agent's handles while the agent is dead or hung, so that kubelet lets pods wait instead of failing them.

It runs in a container of its own and needs only kubelet's folder. It gives out tickets, which mean nothing until the
agent has delivered them, and lets no container start.

Each of the two makes its socket before it looks for the other's, and registers only if there is none. So kubelet never
has a stream to both, which matters because it drops the newer one when the older closes.
"""

import asyncio
import logging
import signal
import time
from collections.abc import Collection, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from gpuslice_agent import news
from gpuslice_agent.kubelet import checkpoint, rivals, sockets
from gpuslice_agent.kubelet.connections import Inbox, Inherited
from gpuslice_agent.kubelet.folder import PluginFolder
from gpuslice_agent.kubelet.plugin import Plugin
from gpuslice_agent.kubelet.sockets import Owner
from gpuslice_crds import names

log = logging.getLogger(__name__)

COVER_SECONDS = 30.0
"""Then the handles go to 0 on the Node, which is how every scheduler learns that the agent stays away."""
_GRACE_SECONDS = 0.1
"""What an agent that has not died gets to serve a restarted kubelet, or to take over from another agent."""
_READMISSION_SECONDS = 5.0
"""A restarted kubelet admits its pods anew within this time, and must not meet the gap of a hand-back."""
_CONNECT_SECONDS = 1.0
_POLL_SECONDS = 0.01
_IDLE_SECONDS = 0.5
_LOOK_SECONDS = 5.0


class _ClosedGate:
    def ticket_issued(self) -> None:
        pass

    async def obstacle(self, handle: str, slots: frozenset[str]) -> str:
        return "the node's agent is away; the container starts when it is back"


async def run(device_plugin_dirs: Sequence[Path]) -> None:
    serving = asyncio.create_task(Understudy(PluginFolder(device_plugin_dirs)).run())
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
    with suppress(asyncio.CancelledError):
        await serving


class Understudy:
    def __init__(self, folder: PluginFolder, cover_seconds: float = COVER_SECONDS) -> None:
        self._folder = folder
        self._cover_seconds = cover_seconds
        self._handles: set[str] = set()
        """Those for which it has seen a socket of the agent's. Any other may be another plugin's."""
        self._inbox = Inbox()

    async def run(self) -> None:
        with closing(self._inbox):
            await self._watch()

    async def _watch(self) -> None:
        self._follow(self._agents_handles())  # The agent may have been killed just before.
        is_settled = False
        while True:
            while not sockets.is_live(self._folder.socket):
                await asyncio.sleep(_POLL_SECONDS if self._handles else _IDLE_SECONDS)
            folder = self._folder.path
            self._inbox.open_in(folder)
            if not sockets.of(folder, Owner.AGENT):  # Only an agent that was killed leaves its sockets behind.
                await asyncio.sleep(_GRACE_SECONDS)
            if self._agent_serves():
                served = self._agents_handles()
                # An agent that has just begun has made only some of its sockets.
                self._follow(served if is_settled and served else self._handles | served)
                is_settled = await _stay_open([self._folder.socket, *sockets.of(folder, Owner.AGENT)[:1]])
            elif self._handles:
                self._handles |= self._agents_handles()  # It may have made more sockets since the last look.
                await self._cover()
            else:
                await asyncio.sleep(_IDLE_SECONDS)

    def _follow(self, handles: set[str]) -> None:
        if handles != self._handles:
            log.info("standing by for %s", ", ".join(sorted(handles)))
        self._handles = handles

    def _agents_handles(self) -> set[str]:
        return {handle for handle in names.HANDLES if sockets.of(self._folder.path, Owner.AGENT, handle)}

    def _agent_serves(self) -> bool:
        return sockets.is_served(self._folder.path, Owner.AGENT)

    async def _cover(self) -> None:
        log.info("the agent is away; serving %s", ", ".join(sorted(self._handles)))
        try:
            async with asyncio.timeout(self._cover_seconds), asyncio.TaskGroup() as group:
                for handle in self._handles:
                    group.create_task(self._serve_until_the_agent_is_back(handle, self._inbox.take(handle)))
            log.info("the agent is back")
        except TimeoutError:
            log.warning("the agent has been away for %.0f s; kubelet fails new pods from now on", self._cover_seconds)
            self._handles = set()

    async def _serve_until_the_agent_is_back(self, handle: str, inherited: Inherited) -> None:
        plugin = Plugin(
            handle,
            self._folder,
            _ClosedGate(),
            on_change=lambda: None,
            is_free=self._is_free,
            owner=Owner.UNDERSTUDY,
            has_turn=lambda: not (inherited.is_open or self._agent_serves()),
        )
        async with asyncio.TaskGroup() as group:
            serving = group.create_task(plugin.run())
            with closing(inherited):
                while inherited.is_open and not plugin.socket:
                    await asyncio.sleep(_POLL_SECONDS)
                if inherited.is_open and plugin.socket:
                    inherited.redirect_to(plugin.socket)
                    log.info("took over kubelet's connection for %s", handle)
                while not self._agent_serves() or self._must_stay(plugin):
                    await asyncio.sleep(_POLL_SECONDS)
            serving.cancel()

    def _must_stay(self, plugin: Plugin) -> bool:
        with suppress(FileNotFoundError):
            if plugin.connected and 0 <= time.time() - self._folder.socket.stat().st_mtime < _READMISSION_SECONDS:
                return True
        # Kubelet would dial a socket that has gone for 10 s.
        return not plugin.connected and plugin.seconds_since_registration < _CONNECT_SECONDS

    def _is_free(self, handle: str) -> bool:
        try:
            state = checkpoint.load(self._folder.checkpoint)
        except checkpoint.UnknownCheckpoint:  # The agent reports that.
            return True
        return handle not in rivals.contested(self._folder.path, state, self._handles)


async def _stay_open(paths: Collection[Path]) -> bool:
    """Connects to the sockets, and waits a while. The kernel closes a connection when its server dies."""
    ended = asyncio.Event()

    class Listener(asyncio.Protocol):
        def connection_lost(self, exc: Exception | None) -> None:
            ended.set()

    with ExitStack() as connections:
        try:
            for path in paths:
                transport, _ = await asyncio.get_running_loop().create_unix_connection(Listener, str(path))
                connections.enter_context(closing(transport))
        except OSError:
            await asyncio.sleep(_POLL_SECONDS)
            return False
        await news.wait(ended, _LOOK_SECONDS)
        return not ended.is_set()

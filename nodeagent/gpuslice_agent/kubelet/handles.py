"""Which handles the agent serves: those of the node's devices. If another plugin has one, it closes the node."""

import asyncio
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from gpuslice_agent import news
from gpuslice_agent.kubelet import checkpoint, connections, rivals, sockets
from gpuslice_agent.kubelet.folder import PluginFolder
from gpuslice_agent.kubelet.plugin import Gatekeeper, Plugin
from gpuslice_agent.kubelet.rivals import has_live_rival as has_live_rival
from gpuslice_agent.kubelet.rivals import taken as taken
from gpuslice_agent.kubelet.sockets import Owner
from gpuslice_agent.news import News
from gpuslice_crds import names
from gpuslice_crds.advertised import handles_of
from gpuslice_crds.node import RIVAL_PLUGIN, Device

_LOOK_SECONDS = 2.0
_HAND_BACK_SECONDS = 10.0
"""An understudy that keeps a handle for longer is hung."""


class Handles:
    def __init__(
        self, folder: PluginFolder, gatekeeper: Gatekeeper, devices: Callable[[], Iterable[Device]], inputs: News
    ):
        self._folder = folder
        self._gatekeeper = gatekeeper
        self._devices = devices
        self._inputs = inputs
        self._plugins: dict[str, Plugin] = {}
        """Replaced, never changed, because another thread reads it."""
        self._conflict: str | None = None
        self._unheeded: set[str] = set()
        """The handles whose slots kubelet does not have on record, whatever streams are open."""
        self._waits_since: dict[str, float] = {}
        """By handle that an understudy still serves."""
        self._shared: tuple[list[Path], float] = [], 0

    @property
    def awaited(self) -> bool:
        return any(each.awaited for each in self._plugins.values())

    @property
    def connected(self) -> bool:
        """Whether kubelet would admit a pod now."""
        return not self.trouble and all(each.connected for each in self._plugins.values())

    @property
    def trouble(self) -> tuple[str, str] | None:
        if self._conflict:
            return RIVAL_PLUGIN, self._conflict
        missing = self._unheeded | (handles_of(self._devices()) - self._plugins.keys())
        if missing or self.awaited:
            return "NotRegistered", f"kubelet has not connected to the agent's sockets in {self._folder.path}"
        return None

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            while True:
                changed = self._inputs.subscribe()
                for handle in sorted(handles_of(self._devices()) - self._plugins.keys()):
                    announce, has_turn = self._inputs.announce, partial(self._has_turn, handle)
                    plugin = Plugin(handle, self._folder, self._gatekeeper, announce, self._is_free, has_turn=has_turn)
                    self._plugins = {**self._plugins, handle: plugin}
                    group.create_task(plugin.run())
                self._look()
                self._share_connections()
                await asyncio.sleep(0.1)
                await news.wait(changed, 0.1 if self._unheeded and not self._conflict else _LOOK_SECONDS)

    def _share_connections(self) -> None:
        """At each change, and each look for the sake of an understudy that has just started."""
        served = [each.socket for each in self._plugins.values() if each.socket and each.connected]
        if (now := time.monotonic()) > self._shared[1] + _LOOK_SECONDS or served != self._shared[0]:
            connections.share(self._folder.path, served)
            self._shared = served, now

    def _has_turn(self, handle: str) -> bool:
        if sockets.is_served(self._folder.path, Owner.UNDERSTUDY, handle):
            return time.monotonic() > self._waits_since.setdefault(handle, time.monotonic()) + _HAND_BACK_SECONDS
        self._waits_since.pop(handle, None)
        return True

    def _is_free(self, handle: str) -> bool:
        return handle not in self._look()

    def _look(self) -> set[str]:
        """Returns the handles that a live rival has."""
        try:
            state = checkpoint.load(self._folder.checkpoint)
        except checkpoint.UnknownCheckpoint:  # The courier reports that.
            return set()
        contested = rivals.contested(self._folder.path, state, self._plugins)
        unheeded = taken(state, self._plugins) | {each for each in self._plugins if not state.registered.get(each)}
        if not self._folder.socket.exists():
            unheeded = set()
        for handle in unheeded - contested:
            self._plugins[handle].start_over()

        conflict = None
        if contested:
            others = ", ".join(sockets.of_other_plugins(self._folder.path))
            conflict = (
                f"another device plugin ({others}) has registered {', '.join(sorted(contested))}; "
                f"stop it on this node, or remove the node's label {names.MANAGED}"
            )
        elif amounts := sorted(state.registered.keys() & set(names.AMOUNTS)):
            # Kubelet would ask that plugin about our pods too, and fail them for good.
            conflict = (
                f"another device plugin has registered {', '.join(amounts)}; stop it on this node, and kubelet "
                "forgets it five minutes later"
            )
        if (conflict, unheeded) != (self._conflict, self._unheeded):
            self._conflict, self._unheeded = conflict, unheeded
            self._inputs.announce()
        return contested

"""Which handles the agent serves: those of the node's devices, unless another plugin has them.

Kubelet gives a resource name to whichever plugin registered last, and tells neither. Two that both insisted would
take turns at serving pods, so we never register over a live one, and close the node instead.
"""

import asyncio
import socket
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress

from gpuslice_agent import news
from gpuslice_agent.kubelet import checkpoint, tickets
from gpuslice_agent.kubelet.checkpoint import Checkpoint
from gpuslice_agent.kubelet.folder import KUBELET_SOCKET, PluginFolder
from gpuslice_agent.kubelet.plugin import SOCKET_PREFIX, Gatekeeper, Plugin
from gpuslice_agent.news import News
from gpuslice_crds import names
from gpuslice_crds.advertised import handles_of
from gpuslice_crds.node import RIVAL_PLUGIN, Device

_LOOK_SECONDS = 2.0


def taken(state: Checkpoint, handles: Collection[str]) -> set[str]:
    """The handles whose last registration was another plugin's."""
    return {handle for handle in handles if tickets.is_another_plugins(state.registered.get(handle, ()))}


def has_live_rival(state: Checkpoint, handles: Collection[str], other_sockets: Collection[str]) -> bool:
    """A socket does not say which resource it serves, but each serves one. So count those left unexplained."""
    return len(other_sockets) > len(state.registered.keys() - handles)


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
                    plugin = Plugin(handle, self._folder, self._gatekeeper, self._inputs.announce, self._is_free)
                    self._plugins = {**self._plugins, handle: plugin}
                    group.create_task(plugin.run())
                self._look()
                await asyncio.sleep(0.1)
                await news.wait(changed, 0.1 if self._unheeded and not self._conflict else _LOOK_SECONDS)

    def _is_free(self, handle: str) -> bool:
        return handle not in self._look()

    def _look(self) -> set[str]:
        """Returns the handles that a live rival has."""
        try:
            state = checkpoint.load(self._folder.checkpoint)
        except checkpoint.UnknownCheckpoint:  # The courier reports that.
            return set()
        lost = taken(state, self._plugins)
        sockets = self._other_live_sockets() if lost else []
        contested = lost if has_live_rival(state, self._plugins, sockets) else set()
        unheeded = lost | {handle for handle in self._plugins if not state.registered.get(handle)}
        if not self._folder.socket.exists():
            unheeded = set()
        for handle in unheeded - contested:
            self._plugins[handle].start_over()

        conflict = None
        if contested:
            conflict = (
                f"another device plugin ({', '.join(sockets)}) has registered {', '.join(sorted(contested))}; "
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

    def _other_live_sockets(self) -> list[str]:
        """Only connects. A call such as ListAndWatch would take health events away from kubelet's own."""
        live = []
        for path in sorted(self._folder.path.iterdir()):
            if path.name != KUBELET_SOCKET and not path.name.startswith(SOCKET_PREFIX):
                with socket.socket(socket.AF_UNIX) as probe, suppress(OSError):
                    probe.settimeout(0.2)
                    probe.connect(str(path))
                    live.append(path.name)
        return live

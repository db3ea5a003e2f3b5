"""One handle's device plugin: a fixed pool of slots, and the registration that keeps kubelet connected to it."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any, Protocol

import grpc

from gpuslice_agent import news
from gpuslice_agent.kubelet import deviceplugin_pb2 as api
from gpuslice_agent.kubelet import sockets, tickets
from gpuslice_agent.kubelet.folder import PluginFolder
from gpuslice_agent.kubelet.sockets import Owner

log = logging.getLogger(__name__)

SOCKET_PREFIX = Owner.AGENT.value
_OPTIONS = api.DevicePluginOptions(pre_start_required=True)
_POLL_SECONDS = 0.1
_RESTART_POLL_SECONDS = 0.01
"""A restarted kubelet admits its pods anew within a few tenths of a second, and fails those whose plugin is away."""
_CONNECTED_POLL_SECONDS = 5.0
"""A restarting kubelet deletes our socket only after its stream has closed, and that wakes us."""
_REGISTER_SECONDS = 5.0
_CONNECT_SECONDS = 2.0
"""How long kubelet gets to open its stream, after a registration."""
_RECORD_SECONDS = 5.0
"""And to record our slots."""


class Gatekeeper(Protocol):
    def ticket_issued(self) -> None: ...

    async def obstacle(self, handle: str, slots: frozenset[str]) -> str | None:
        """Why the container with these slots must not start yet. It may wait for that to change."""


def remove_old_sockets(folder: Path) -> None:
    sockets.remove(folder, Owner.AGENT)


class Plugin:
    def __init__(
        self,
        handle: str,
        folder: PluginFolder,
        gatekeeper: Gatekeeper,
        on_change: Callable[[], None],
        is_free: Callable[[str], bool] = lambda handle: True,
        owner: Owner = Owner.AGENT,
        has_turn: Callable[[], bool] = lambda: True,
    ) -> None:
        """It registers when no other plugin has the handle, and it is its owner's turn."""
        self._handle = handle
        self._folder = folder
        self._gatekeeper = gatekeeper
        self._on_change = on_change
        self._is_free = is_free
        self._owner = owner
        self._has_turn = has_turn
        self._streams = 0
        self._dropped = asyncio.Event()
        self._socket: Path | None = None
        self._registered_at = -math.inf

    @property
    def connected(self) -> bool:
        return self._streams > 0

    @property
    def awaited(self) -> bool:
        """Whether a kubelet is there and has not connected: it would fail a pod that arrived now."""
        return not self._streams and self._folder.socket.exists()

    @property
    def socket(self) -> Path | None:
        """Where it has last listened."""
        return self._socket

    @property
    def seconds_since_registration(self) -> float:
        """Of the socket that it serves on now."""
        return time.monotonic() - self._registered_at

    def start_over(self) -> None:
        """For when another plugin has had the name: our stream is still open, but kubelet no longer heeds it."""
        # Just after a registration, kubelet has yet to record it.
        if self._socket and self._streams and self.seconds_since_registration > _RECORD_SECONDS:
            self._socket.unlink(missing_ok=True)
            self._dropped.set()

    async def run(self) -> None:
        restarting_until = 0.0
        while True:
            if self._folder.socket.exists():
                await self._serve()
                restarting_until = time.monotonic() + _CONNECT_SECONDS
            else:
                await asyncio.sleep(_RESTART_POLL_SECONDS if time.monotonic() < restarting_until else _POLL_SECONDS)

    async def _serve(self) -> None:
        """Serves on a socket of its own until a restarting kubelet deletes it."""
        socket = self._folder.path / sockets.new_name(self._owner, self._handle)
        self._registered_at = -math.inf
        server = grpc.aio.server(handlers=[self._handlers()])
        server.add_insecure_port(f"unix:{socket}")
        await server.start()
        self._socket = socket
        try:
            next_try = 0.0
            while socket.exists():
                # Kubelet also drops our stream when the agent before us closes its own.
                if self._dropped.is_set():
                    self._dropped.clear()
                    next_try = 0.0
                if not self._streams and time.monotonic() >= next_try and self._has_turn():
                    is_answered = not self._is_free(self._handle) or await self._register_while_there(socket)
                    next_try = time.monotonic() + (_CONNECT_SECONDS if is_answered else _POLL_SECONDS)
                await news.wait(self._dropped, _CONNECTED_POLL_SECONDS if self._streams else _RESTART_POLL_SECONDS)
        finally:
            await server.stop(None)

    async def _register_while_there(self, socket: Path) -> bool:
        """A starting kubelet may delete the socket just as we name it, and then dials it for 10 s."""
        registering = asyncio.create_task(self._register(socket))
        try:
            while socket.exists() and not registering.done():
                await asyncio.wait([registering], timeout=_RESTART_POLL_SECONDS)
            return registering.done() and registering.result()
        finally:
            registering.cancel()

    async def _register(self, socket: Path) -> bool:
        self._registered_at = time.monotonic()
        request = api.RegisterRequest(
            version="v1beta1", endpoint=socket.name, resource_name=self._handle, options=_OPTIONS
        )
        # gRPC's shared pool would remember a failed connection, and back off while kubelet is already there.
        async with grpc.aio.insecure_channel(
            f"unix:{self._folder.socket}", [("grpc.use_local_subchannel_pool", 1)]
        ) as channel:
            register: Any = channel.unary_unary("/v1beta1.Registration/Register")
            try:
                await register(request.SerializeToString(), timeout=_REGISTER_SECONDS)
            except grpc.aio.AioRpcError as error:
                down = error.code() == grpc.StatusCode.UNAVAILABLE
                log.log(
                    logging.DEBUG if down else logging.WARNING,
                    "cannot register %s: %s",
                    self._handle,
                    error.details(),
                )
                return not down
        log.info("registered %s with kubelet", self._handle)
        return True

    def _handlers(self) -> grpc.GenericRpcHandler:
        def write(message: Any) -> bytes:
            return bytes(message.SerializeToString())

        unary: Any = grpc.unary_unary_rpc_method_handler
        stream: Any = grpc.unary_stream_rpc_method_handler
        methods = {
            "GetDevicePluginOptions": unary(self._options, api.Empty.FromString, write),
            "ListAndWatch": stream(self._list_and_watch, api.Empty.FromString, write),
            "Allocate": unary(self._allocate, api.AllocateRequest.FromString, write),
            "PreStartContainer": unary(self._pre_start, api.SlotIds.FromString, write),
        }
        return grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)

    async def _options(self, request: api.Empty, context: Any) -> api.DevicePluginOptions:
        return _OPTIONS

    async def _list_and_watch(self, request: api.Empty, context: Any) -> AsyncIterator[api.ListAndWatchResponse]:
        """Slots stand for no device, so they are always healthy: kubelet would fail the pods on a sick one."""
        self._streams += 1
        self._on_change()
        try:
            slots = [api.Slot(id=slot, health="Healthy") for slot in tickets.SLOTS]
            yield api.ListAndWatchResponse(slots=slots)
            await asyncio.Event().wait()
        finally:
            self._streams -= 1
            self._dropped.set()
            self._on_change()

    async def _allocate(self, request: api.AllocateRequest, context: Any) -> api.AllocateResponse:
        """Depends on nothing, because an error here fails the pod for good."""
        self._gatekeeper.ticket_issued()
        devices = [api.CdiDevice(name=tickets.new_cdi_name()) for _ in request.containers]
        return api.AllocateResponse(containers=[api.ContainerResponse(cdi_devices=[each]) for each in devices])

    async def _pre_start(self, request: api.SlotIds, context: Any) -> api.Empty:
        """An error here only delays the container, and shows in the pod's events."""
        if tickets.is_another_plugins(request.ids):  # A container of the plugin before us is restarting.
            return api.Empty()
        if obstacle := await self._gatekeeper.obstacle(self._handle, frozenset(request.ids)):
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, f"gpuslice: {obstacle}")
        return api.Empty()

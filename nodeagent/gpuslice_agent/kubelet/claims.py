"""The DRA plugin. Kubelet finds its socket in the registry folder, and asks it to prepare each claim once."""

import asyncio
import logging
import secrets
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol

import grpc

from gpuslice_agent.kubelet import dra_pb2 as api
from gpuslice_agent.kubelet.tickets import CDI_KIND
from gpuslice_crds import names

log = logging.getLogger(__name__)

_PREFIX = f"{names.DRIVER}-"
_LOOK_SECONDS = 5.0


class Preparer(Protocol):
    async def prepare(self, namespace: str, uid: str, name: str) -> Mapping[str, str] | str:
        """The claim's tickets by request, once its containers may start; or why they may not yet."""


def remove_sockets(registry: Path) -> None:
    for path in registry.glob(f"{_PREFIX}*.sock"):
        path.unlink(missing_ok=True)


class ClaimsPlugin:
    def __init__(self, registry: Path, preparer: Preparer, on_change: Callable[[], None]) -> None:
        self.problem: str | None = f"kubelet has not called; is {registry} its folder plugins_registry?"
        self._registry = registry
        self._preparer = preparer
        self._on_change = on_change

    async def run(self) -> None:
        while True:
            try:
                await self._serve()
            except (OSError, RuntimeError) as error:  # grpc raises the second when it cannot bind.
                self.problem = f"cannot listen in {self._registry}: {error}"
                self._on_change()
                await asyncio.sleep(_LOOK_SECONDS)

    async def _serve(self) -> None:
        """Under a new name each time, since kubelet may take a removal and a creation of one name in either order."""
        self._registry.mkdir(parents=True, exist_ok=True)
        remove_sockets(self._registry)
        socket = self._registry / f"{_PREFIX}{secrets.token_hex(4)}.sock"
        server = grpc.aio.server(handlers=self._handlers())
        server.add_insecure_port(f"unix:{socket}")
        try:
            await server.start()
            while socket.exists():
                await asyncio.sleep(_LOOK_SECONDS)
        finally:
            socket.unlink(missing_ok=True)
            await server.stop(None)

    def _handlers(self) -> list[grpc.GenericRpcHandler]:
        def unary(answer: Any, request: Any) -> Any:
            return grpc.unary_unary_rpc_method_handler(
                answer, request.FromString, lambda reply: reply.SerializeToString()
            )

        services = {
            "pluginregistration.Registration": {
                "GetInfo": unary(self._info, api.Nothing),
                "NotifyRegistrationStatus": unary(self._registered, api.RegistrationStatus),
            },
            "k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin": {
                "NodePrepareResources": unary(self._prepare, api.Claims),
                "NodeUnprepareResources": unary(self._unprepare, api.Claims),
            },
        }
        return [grpc.method_handlers_generic_handler(name, methods) for name, methods in services.items()]

    async def _info(self, request: api.Nothing, context: object) -> api.PluginInfo:
        """With no endpoint, kubelet calls the plugin on this same socket."""
        return api.PluginInfo(type="DRAPlugin", name=names.DRIVER, supported_versions=["v1.DRAPlugin"])

    async def _registered(self, status: api.RegistrationStatus, context: object) -> api.Nothing:
        self.problem = None if status.plugin_registered else f"kubelet has refused the plugin: {status.error}"
        log.info("%s", self.problem or "kubelet has registered the DRA plugin")
        self._on_change()
        return api.Nothing()

    async def _prepare(self, request: api.Claims, context: object) -> api.AllPrepared:
        answers = await asyncio.gather(*(self._preparer.prepare(e.namespace, e.uid, e.name) for e in request.claims))
        return api.AllPrepared(
            claims={e.uid: _prepared(answer) for e, answer in zip(request.claims, answers, strict=True)}
        )

    async def _unprepare(self, request: api.Claims, context: object) -> api.AllUnprepared:
        """There is nothing to undo: a delivery ends with its pods, and is charged until their processes exit."""
        return api.AllUnprepared(claims={each.uid: api.Nothing() for each in request.claims})


def _prepared(answer: Mapping[str, str] | str) -> api.Prepared:
    if isinstance(answer, str):
        return api.Prepared(error=answer)
    devices = (
        api.PreparedDevice(
            request_names=[request],
            pool_name=names.POOL,
            device_name=names.DEVICE,
            cdi_device_ids=[f"{CDI_KIND}={ticket}"],
        )
        for request, ticket in answer.items()
    )
    return api.Prepared(devices=devices)

"""/metrics, /healthz, /readyz, and the operator's /presence."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus

import prometheus_client
from aiohttp import web

from gpuslice_agent.cluster import Cluster
from gpuslice_agent.inventory.monitor import DRIVER_RELEASED
from gpuslice_agent.metrics import NodeMetrics
from gpuslice_agent.node import Node
from gpuslice_agent.presence import Presence
from gpuslice_crds import names


class Status:
    def __init__(self, cluster: Cluster) -> None:
        self.registry = prometheus_client.CollectorRegistry()
        prometheus_client.ProcessCollector(registry=self.registry)
        self.presence = Presence(cluster.node_name)
        self._cluster = cluster
        self._node: Node | None = None

    def follow(self, node: Node) -> None:
        self._node = node
        self.registry.register(NodeMetrics(node))

    def obstacle(self) -> str | None:
        """A standby is ready, or a rolling update would never stop the agent that it waits for."""
        if not self._cluster.listed:
            return "waiting for the API server"
        if self._node is None:
            return None
        if not self._node.known:
            return "waiting for the driver"
        trouble = self._node.trouble()
        return ": ".join(trouble) if trouble and trouble[0] != DRIVER_RELEASED else None


@asynccontextmanager
async def serving(status: Status, address: str, port: int) -> AsyncIterator[None]:
    """Port 0 serves nothing. The handlers run on the event loop, so an answer shows that it turns."""

    async def metrics(request: web.Request) -> web.Response:
        body = prometheus_client.generate_latest(status.registry)
        return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})

    async def healthz(request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(request: web.Request) -> web.Response:
        obstacle = status.obstacle()
        return web.Response(
            text=f"{obstacle or 'ok'}\n", status=HTTPStatus.SERVICE_UNAVAILABLE if obstacle else HTTPStatus.OK
        )

    app = web.Application()
    app.add_routes(web.get(f"/{handler.__name__}", handler) for handler in (metrics, healthz, readyz))
    app.router.add_get(names.PRESENCE_PATH, status.presence.answer, allow_head=False)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1, handler_cancellation=True)
    await runner.setup()
    try:
        if port:
            try:
                await web.TCPSite(runner, address, port).start()
            except OSError as error:
                remedy = "choose another --metrics-address or --metrics-port"
                where = f"{address} port {port}".strip()
                raise OSError(f"cannot listen on {where}: {error.strerror}; {remedy}") from error
        yield
    finally:
        await runner.cleanup()

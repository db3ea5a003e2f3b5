"""Keeps a WebSocket open to each agent, and closes a node the moment that its agent closes the socket or dies.

Kubelet fails for good a pod that arrives while the agent is away, and takes up to 10 s to show that in the Node.
An agent that cannot be reached at all proves nothing, as a firewall may be the cause. The Node then speaks for it.
"""

import asyncio
import logging
import random
import socket
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from ipaddress import ip_address

import aiohttp

from gpuslice_crds import names
from gpuslice_crds.node import AgentEndpoint
from gpuslice_operator.ledger.ledger import Ledger
from gpuslice_operator.service import metrics

log = logging.getLogger(__name__)

DOUBT_SECONDS = 60.0
"""By then the Node shows a lost agent: kubelet has zeroed the handles or, if it is gone too, the Node is not Ready."""
_LOOK_SECONDS = 0.5
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 60.0
_KEEPALIVE_SECONDS = 30
_PING_SECONDS = 2.0
"""A killed process answers nothing, and on a busy node its sockets stay open for most of a second."""


class _Line:
    def __init__(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        self._socket = socket
        self._pongs: deque[asyncio.Event] = deque()

    async def ping(self) -> None:
        """Returns on the answer, or on `give_up`."""
        self._pongs.append(pong := asyncio.Event())
        with suppress(aiohttp.ClientError, OSError):
            await self._socket.ping()
        await pong.wait()

    async def until_it_ends(self) -> None:
        while (await self._socket.receive()).type == aiohttp.WSMsgType.PONG and self._pongs:
            self._pongs.popleft().set()

    def give_up(self) -> None:
        for pong in self._pongs:
            pong.set()


class Presence:
    def __init__(self, ledger: Ledger, on_change: Callable[[], None], doubt_seconds: float = DOUBT_SECONDS) -> None:
        self._ledger = ledger
        self._on_change = on_change
        self._doubt_seconds = doubt_seconds
        self._lost_at: dict[str, float] = {}
        self._lines: dict[str, _Line] = {}

    async def ping(self, node: str) -> None:
        """Gives an agent that has just died the time to show it. One that is merely slow is not waited for."""
        if line := self._lines.get(node):
            with suppress(TimeoutError):
                async with asyncio.timeout(_PING_SECONDS):
                    await line.ping()

    async def run(self) -> None:
        calls: dict[tuple[str, AgentEndpoint], asyncio.Task[None]] = {}
        connector = aiohttp.TCPConnector(limit=0, socket_factory=_kept_alive)
        timeout = aiohttp.ClientTimeout(sock_connect=5)
        session = aiohttp.ClientSession(connector=connector, timeout=timeout, middlewares=[_follow_no_redirect])
        async with session, asyncio.TaskGroup() as tasks:
            while True:
                wanted = self._ledger.agent_endpoints.items()
                for gone in calls.keys() - wanted:
                    calls.pop(gone).cancel()
                for new in wanted - calls.keys():
                    calls[new] = tasks.create_task(self._keep_calling(session, *new))
                for node in [node for node, at in self._lost_at.items() if time.monotonic() > at + self._doubt_seconds]:
                    self._end_doubt(node)
                await asyncio.sleep(_LOOK_SECONDS)

    async def _keep_calling(self, session: aiohttp.ClientSession, node: str, endpoint: AgentEndpoint) -> None:
        try:
            address = ip_address(endpoint.ip)
        except ValueError as error:
            log.warning("GPUNode %s: status.agentEndpoint.ip: %s", node, error)
            return
        host = f"[{address}]" if address.version == 6 else address
        url = f"http://{host}:{endpoint.port}{names.PRESENCE_PATH.format(node=node)}"
        pause = _FIRST_PAUSE_SECONDS
        while True:
            with suppress(aiohttp.ClientError, OSError):
                async with session.ws_connect(url, autoping=False, max_msg_size=1024) as opened:
                    pause = _FIRST_PAUSE_SECONDS
                    await self._follow(node, _Line(opened))
            await asyncio.sleep(pause * random.uniform(1, 1.5))
            pause = min(2 * pause, _LOOK_SECONDS if node in self._lost_at else _LONGEST_PAUSE_SECONDS)

    async def _follow(self, node: str, line: _Line) -> None:
        self._end_doubt(node)
        self._lines[node] = line
        try:
            with metrics.AGENTS_PRESENT.track_inprogress():
                await line.until_it_ends()
        finally:
            del self._lines[node]
            line.give_up()
        log.info("lost the agent of %s", node)
        self._lost_at[node] = time.monotonic()
        self._ledger.set_agent_lost(node, True)
        self._on_change()

    def _end_doubt(self, node: str) -> None:
        if self._lost_at.pop(node, None):
            self._ledger.set_agent_lost(node, False)
            self._on_change()


async def _follow_no_redirect(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Or whoever has an agent's address could choose what the operator calls."""
    reply = await send(request)
    if reply.status != HTTPStatus.SWITCHING_PROTOCOLS:
        reply.close()
        raise aiohttp.ClientError(f"status {reply.status}")
    return reply


def _kept_alive(address: aiohttp.AddrInfoType) -> socket.socket:
    """Without probes, firewalls would forget a silent socket, and it would outlive a node that lost power."""
    connection = socket.socket(*address[:3])
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in {socket.TCP_KEEPIDLE: _KEEPALIVE_SECONDS, socket.TCP_KEEPINTVL: 5}.items():
        connection.setsockopt(socket.IPPROTO_TCP, option, value)
    return connection

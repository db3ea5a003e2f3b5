"""Keeps a request open to each agent, and closes a node the moment that its agent ends the reply or dies.

Kubelet fails for good a pod that arrives while the agent is away, and takes up to 10 s to show that in the Node.
An agent that cannot be reached at all proves nothing, as a firewall may be the cause. The Node then speaks for it.
"""

import asyncio
import logging
import random
import socket
import time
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


class Presence:
    def __init__(self, ledger: Ledger, on_change: Callable[[], None], doubt_seconds: float = DOUBT_SECONDS) -> None:
        self._ledger = ledger
        self._on_change = on_change
        self._doubt_seconds = doubt_seconds
        self._lost_at: dict[str, float] = {}

    async def run(self) -> None:
        calls: dict[tuple[str, AgentEndpoint], asyncio.Task[None]] = {}
        connector = aiohttp.TCPConnector(limit=0, force_close=True, socket_factory=_kept_alive)
        timeout = aiohttp.ClientTimeout(sock_connect=5)
        async with aiohttp.ClientSession(connector=connector, timeout=timeout) as session, asyncio.TaskGroup() as tasks:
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
                async with session.get(url, allow_redirects=False) as reply:
                    if reply.status == HTTPStatus.OK:
                        pause = _FIRST_PAUSE_SECONDS
                        await self._until_it_ends(node, reply)
            await asyncio.sleep(pause * random.uniform(1, 1.5))
            pause = min(2 * pause, _LOOK_SECONDS if node in self._lost_at else _LONGEST_PAUSE_SECONDS)

    async def _until_it_ends(self, node: str, reply: aiohttp.ClientResponse) -> None:
        self._end_doubt(node)
        with metrics.AGENTS_PRESENT.track_inprogress(), suppress(aiohttp.ClientError, OSError):
            await reply.content.readany()
        log.info("lost the agent of %s", node)
        self._lost_at[node] = time.monotonic()
        self._ledger.set_agent_lost(node, True)
        self._on_change()

    def _end_doubt(self, node: str) -> None:
        if self._lost_at.pop(node, None):
            self._ledger.set_agent_lost(node, False)
            self._on_change()


def _kept_alive(address: aiohttp.AddrInfoType) -> socket.socket:
    """The reply is silent. Without probes, firewalls would forget it, and it would outlive a node that lost power."""
    connection = socket.socket(*address[:3])
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in {socket.TCP_KEEPIDLE: _KEEPALIVE_SECONDS, socket.TCP_KEEPINTVL: 5}.items():
        connection.setsockopt(socket.IPPROTO_TCP, option, value)
    return connection

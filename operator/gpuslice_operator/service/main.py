"""Puts the operator together, and runs it until it is told to stop."""

import asyncio
import gc
import itertools
import logging
import socket
import ssl
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import kopf
import prometheus_client
from aiohttp import web

from gpuslice_crds import names
from gpuslice_kube import kinds
from gpuslice_kube.client import ApiError, Client, connect
from gpuslice_kube.events import Recorder
from gpuslice_operator.ledger.ledger import Ledger
from gpuslice_operator.ledger.rules import DEFAULT_RULES, Rules
from gpuslice_operator.placement.place import DEFAULT_POLICY, Placer
from gpuslice_operator.scheduling.broker import Broker
from gpuslice_operator.service import extender_keys, handlers, metrics
from gpuslice_operator.service.claim_webhooks import ClaimWebhooks
from gpuslice_operator.service.controller import Controller
from gpuslice_operator.service.extender import Extender
from gpuslice_operator.service.leader_writer import LeaderWriter
from gpuslice_operator.service.leadership import Leadership, LeadershipLost
from gpuslice_operator.service.presence import Presence
from gpuslice_operator.service.registration import Registration
from gpuslice_operator.service.watches import Watches
from gpuslice_operator.service.webhook_server import WebhookServer
from gpuslice_operator.service.webhooks import Webhooks
from gpuslice_operator.service.writer import FIELD_MANAGER

log = logging.getLogger(__name__)

_HEAD_START_SECONDS = 10


@dataclass(frozen=True)
class Settings:
    webhook_address: str
    webhook_port: int
    extender_port: int
    taken_over: tuple[str, ...]
    webhook_tls: tuple[Path, Path] | None = None
    """A certificate and its key. Without them the operator makes its own."""
    extender_tls: tuple[Path, Path, Path] | None = None
    """A certificate, its key, and the clients' CA."""
    namespace: str = names.NAMESPACE
    leader_election: bool = False
    metrics_address: str = ""
    """Empty is every address of both IP families, as for `webhook_address`."""
    metrics_port: int = 0
    rules: Rules = DEFAULT_RULES
    policy: str = DEFAULT_POLICY
    runtime_classes: Mapping[str, str] = field(default_factory=dict)
    dra: bool = False


async def run(settings: Settings) -> None:
    gc.set_threshold(
        20_000, 20, 50
    )  # The ledger is many objects and no cycles; by default it is scanned over and over.
    asyncio.get_running_loop().set_exception_handler(log_unless_abandoned)
    async with connect(FIELD_MANAGER) as client:
        try:
            await Operator(client, replace(settings, dra=settings.dra and await _serves_claims(client))).run()
        except ExceptionGroup as group:  # Not `except*`: before Python 3.11.4 it wraps what is raised in it.
            expected, others = group.split((LeadershipLost, OSError))
            if others or not expected:
                raise
            first: BaseException = expected
            while isinstance(first, BaseExceptionGroup):
                first = first.exceptions[0]
            raise first from None


async def _serves_claims(client: Client) -> bool:
    while True:
        try:
            if await client.get(f"/apis/{kinds.CLAIMS.group}/{kinds.CLAIMS.version}"):
                return True
            log.warning("--dra has no effect, as the cluster does not serve resource.k8s.io/v1, which takes 1.34")
            return False
        except ApiError as error:
            log.warning("cannot reach the cluster yet: %s", error)
            await asyncio.sleep(2)


def log_unless_abandoned(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """kopf abandons a watch that is stopped between two events. The closing loop then ends the watch's nested
    generators all at once, and they trip over each other."""
    if getattr(context.get("asyncgen"), "__name__", "") != "infinite_watch":
        loop.default_exception_handler(context)


class Operator:
    """Every replica watches the cluster and serves the webhooks. Only the leader places and writes."""

    def __init__(self, client: Client, settings: Settings) -> None:
        self._client = client
        self._settings = settings
        self._ledger = Ledger(settings.rules)
        self._ledger.follows_claims = settings.dra
        self._broker = Broker(self._ledger, Placer(settings.policy), time.thread_time)
        self._leadership = Leadership(settings.namespace, socket.gethostname() if settings.leader_election else None)
        self._recorder = Recorder(FIELD_MANAGER)
        self._controller = Controller(
            self._broker, LeaderWriter(client, self._ledger, self._leadership, self._recorder)
        )
        self._watches = Watches(client, self._ledger, self._controller.poke)
        self._presence = Presence(self._ledger, self._controller.poke)
        claims = ClaimWebhooks(client, self._ledger) if settings.dra else None
        self._webhooks = Webhooks(self._ledger, settings.taken_over, settings.runtime_classes, claims)
        of_claims = {"claims": claims.review, "claim-capacities": claims.note_capacity} if claims else {}
        address = settings.webhook_address, settings.webhook_port
        self._webhook_server = WebhookServer(*address, self._webhooks.review_pod, of_claims)

    async def run(self) -> None:
        client, settings = self._client, self._settings
        registration = Registration(client, settings.namespace, self._webhook_server.use, settings.webhook_tls)
        async with AsyncExitStack() as stack:
            if settings.metrics_port:
                probes = metrics.application(self._why_unready)
                await stack.enter_async_context(_serving(probes, settings.metrics_address, settings.metrics_port))
            tasks = await stack.enter_async_context(asyncio.TaskGroup())
            background = [tasks.create_task(registration.run())]
            await self._load()
            self._watches.register(registry := kopf.OperatorRegistry())
            loops = self._leadership.run(client), self._watches.run(), self._presence.run(), self._stand_by_then_lead()
            background += map(tasks.create_task, loops)

            async def stop(**_: Any) -> None:
                for task in background:
                    task.cancel()

            kopf.on.login(registry=registry)(kopf.login_via_client)
            kopf.on.cleanup(registry=registry)(stop)  # Or kopf would wait for the tasks that these have started.
            self._webhooks.register(registry)
            ours = _kopf_settings(self._webhook_server)
            identity: Any = FIELD_MANAGER  # Or kopf looks up the user's name, and a container's user has none.
            await kopf.operator(registry=registry, settings=ours, identity=identity, standalone=True, clusterwide=True)
            await stop()

    async def _stand_by_then_lead(self) -> None:
        if self._settings.leader_election:
            log.info("standing by until this pod's scheduler holds the Lease")
            while not await self._leadership.assured(seconds=1):
                self._ledger.take_changes()  # Nobody acts on them here, and they would pile up.
            await self._load()  # A watch may lag behind the last leader's writes.
            self._ledger.touch_everything()
        # Pods that are already on nodes get their room before the scheduler is answered.
        until = time.monotonic() + _HEAD_START_SECONDS
        while self._broker.catch_up(time.time()) and time.monotonic() < until:
            await asyncio.sleep(0)
        self._broker.recall_unscheduled(time.time())

        extender = Extender(self._client, self._broker, self._controller.poke, self._presence).application()
        extender.middlewares.append(metrics.timed("extender"))
        async with _serving(extender, extender_keys.ADDRESS, self._settings.extender_port, self._settings.extender_tls):
            metrics.LEADER.set(1)
            prometheus_client.REGISTRY.register(metrics.FleetCollector(self._broker))
            log.info(
                "leading, with %d nodes and %d allocations", len(self._ledger.gpu_nodes), len(self._ledger.allocations)
            )
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._controller.run())
                tasks.create_task(self._recorder.run(self._client))
                await self._leadership.raise_when_lost()

    async def _load(self) -> None:
        while True:
            try:
                return await self._watches.load()
            except ApiError as error:
                log.warning("cannot read the cluster yet; are the CRDs and RBAC installed? %s", error)
                await asyncio.sleep(2)

    def _why_unready(self) -> str | None:
        return None if self._webhook_server.serving else "the webhooks wait for the cluster's state and a certificate"


@asynccontextmanager
async def _serving(
    application: web.Application, address: str, port: int, tls_files: tuple[Path, Path, Path] | None = None
) -> AsyncIterator[None]:
    tls = None
    if tls_files:
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tls_files[2])
        tls.load_cert_chain(*tls_files[:2])
        tls.verify_mode = ssl.CERT_REQUIRED
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=2)
    await runner.setup()
    try:
        await web.TCPSite(runner, address, port, ssl_context=tls).start()
        yield
    finally:
        await runner.cleanup()


def _kopf_settings(webhook_server: WebhookServer) -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.admission.server = webhook_server
    settings.posting.enabled = False
    settings.persistence.diffbase_storage = handlers.NoDiffs()
    settings.scanning.disabled = True  # It would need the right to watch every CRD and namespace.
    settings.watching.chunk_size = 500
    settings.watching.server_timeout = 210
    settings.watching.client_timeout = 240
    settings.watching.connect_timeout = 10
    settings.networking.request_timeout = 30
    settings.networking.error_backoffs = itertools.repeat(1)  # When these run out, kopf ends the process.
    return settings

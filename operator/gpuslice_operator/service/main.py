"""Puts the operator together, and runs it until it is told to stop."""

import asyncio
import itertools
import logging
import ssl
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import kopf
from aiohttp import web

from gpuslice_kube.client import ApiError, connect
from gpuslice_operator.claims.broker import Broker
from gpuslice_operator.ledger.ledger import Ledger
from gpuslice_operator.ledger.rules import DEFAULT_RULES, Rules
from gpuslice_operator.placement.policies import NAMED
from gpuslice_operator.service.controller import Controller
from gpuslice_operator.service.extender import Extender
from gpuslice_operator.service.watches import Watches
from gpuslice_operator.service.webhooks import Webhooks
from gpuslice_operator.service.writer import FIELD_MANAGER, Writer

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Settings:
    webhook_address: str
    webhook_port: int
    extender_port: int
    tls_cert: Path
    tls_key: Path
    extender_client_ca: Path | None
    taken_over: tuple[str, ...]
    rules: Rules = DEFAULT_RULES
    policy: str = "binpack"
    runtime_classes: Mapping[str, str] = field(default_factory=dict)


async def run(settings: Settings) -> None:
    async with connect(FIELD_MANAGER) as client:
        ledger = Ledger(settings.rules)
        broker = Broker(ledger, NAMED[settings.policy])
        controller = Controller(broker, Writer(client, ledger, pause=partial(asyncio.sleep, 1)))
        watches = Watches(client, ledger, controller.poke)
        await _load(watches)
        # Pods that are already on nodes get their room before the scheduler is answered.
        broker.settle(time.time())
        broker.recall_unscheduled(time.time())

        registry = kopf.OperatorRegistry()
        kopf.on.login(registry=registry)(kopf.login_via_client)
        watches.register(registry)
        Webhooks(ledger, settings.taken_over, settings.runtime_classes).register(registry)

        extender = Extender(client, broker, controller.poke)
        async with _serving(extender.application(), settings), asyncio.TaskGroup() as tasks:
            background = [tasks.create_task(controller.run()), tasks.create_task(watches.sweep_for_ever())]
            log.info("serving, with %d nodes and %d allocations", len(ledger.gpu_nodes), len(ledger.allocations))
            await kopf.operator(registry=registry, settings=_kopf_settings(settings), standalone=True, clusterwide=True)
            for task in background:
                task.cancel()


async def _load(watches: Watches) -> None:
    while True:
        try:
            return await watches.load()
        except ApiError as error:
            log.warning("cannot read the cluster yet; are the CRDs and RBAC installed? %s", error)
            await asyncio.sleep(2)


@asynccontextmanager
async def _serving(extender: web.Application, settings: Settings) -> AsyncIterator[None]:
    tls = None
    if settings.extender_client_ca:
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=settings.extender_client_ca)
        tls.load_cert_chain(settings.tls_cert, settings.tls_key)
        tls.verify_mode = ssl.CERT_REQUIRED
    runner = web.AppRunner(extender, access_log=None)
    await runner.setup()
    try:
        # Whoever reaches the extender can bind pods, so its address is not a setting.
        await web.TCPSite(runner, "127.0.0.1", settings.extender_port, ssl_context=tls).start()
        yield
    finally:
        await runner.cleanup()


def _kopf_settings(ours: Settings) -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.admission.server = kopf.WebhookServer(
        addr=ours.webhook_address, port=ours.webhook_port, certfile=ours.tls_cert, pkeyfile=ours.tls_key
    )
    settings.posting.enabled = False
    settings.scanning.disabled = True  # It would need the right to watch every CRD and namespace.
    settings.watching.chunk_size = 500
    settings.watching.server_timeout = 210
    settings.watching.client_timeout = 240
    settings.watching.connect_timeout = 10
    settings.networking.request_timeout = 30
    settings.networking.error_backoffs = itertools.repeat(1)  # When these run out, kopf ends the process.
    return settings

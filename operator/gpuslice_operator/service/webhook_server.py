"""The HTTPS server in front of kopf's admission handlers. Unlike kopf's own, it changes certificate while it serves."""

import asyncio
import os
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from functools import partial
from typing import Any

import kopf
from aiohttp import web
from pydantic_core import from_json

from gpuslice_crds.base import Json
from gpuslice_kube.kinds import Kind
from gpuslice_operator.service import calls, metrics
from gpuslice_operator.service.certificates import KeyPair
from gpuslice_operator.service.webhooks import KOPFS_KINDS, review_host_pod

Reviewer = Callable[[Json], Awaitable[Json]]

_HINT = "send an admission.k8s.io/v1 AdmissionReview"


class WebhookServer:
    def __init__(
        self, address: str, port: int, review_pod: Reviewer, others: Mapping[str, Reviewer] | None = None
    ) -> None:
        """`others` are by path."""
        self.serving = False
        self._address = address
        self._port = port
        self._review_pod = review_pod
        self._others = others or {}
        self._tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._pair: KeyPair | None = None
        self._has_certificate = asyncio.Event()

    def use(self, pair: KeyPair) -> None:
        """Open connections stay; new ones get this certificate."""
        if pair == self._pair:
            return
        # Python loads keys only from a path, and the root is read-only.
        with os.fdopen(os.memfd_create("webhook-key"), "wb") as file:
            file.write(b"\n".join(pair))
            file.flush()
            self._tls.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
        self._pair = pair
        self._has_certificate.set()
        metrics.CERTIFICATE_EXPIRY.set(pair.expires.timestamp())

    async def __call__(self, fn: kopf.WebhookFn) -> AsyncIterator[kopf.WebhookClientConfig]:
        await self._has_certificate.wait()
        reviewers: dict[str, Reviewer] = {path: partial(_ask_kopf, fn, path) for path in KOPFS_KINDS}
        # Updates have their own path, so that during an upgrade an older replica cannot take one for a new pod.
        reviewers |= dict.fromkeys(("pods", "other-pods"), self._review_pod) | {"host-pods": review_host_pod}
        runner = web.AppRunner(application({**reviewers, **self._others}), access_log=None, shutdown_timeout=2)
        await runner.setup()
        try:
            # Replicas on one machine share the port, which is how the sandbox does without a Service.
            await web.TCPSite(runner, self._address, self._port, ssl_context=self._tls, reuse_port=True).start()
            self.serving = True
            yield kopf.WebhookClientConfig(url=f"https://{self._address}:{self._port}")
            await asyncio.Event().wait()
        finally:
            self.serving = False
            await runner.cleanup()


def application(reviewers: Mapping[str, Reviewer]) -> web.Application:
    """`reviewers` are by path."""
    middlewares = [metrics.timed("webhook"), calls.answering_errors(_HINT)]
    served = web.Application(middlewares=middlewares, client_max_size=calls.LARGEST_BYTES)
    served.add_routes(web.post(f"/{path}", partial(_review, each)) for path, each in reviewers.items())
    return served


async def _ask_kopf(fn: Any, path: str, review: Json) -> Json:
    named = calls.check(calls.KopfsReview, review).request.resource
    if Kind(named.group, named.version, named.resource) not in KOPFS_KINDS[path]:
        raise calls.Malformed(f"request.resource: /{path} does not review it")
    # By its UID kopf would remember each updated object for ever: it forgets only those that it watches.
    review["request"]["object"]["metadata"].pop("uid", None)
    answer: Json = await fn(review, webhook=path)
    return answer


async def _review(reviewer: Reviewer, request: web.Request) -> web.Response:
    body = await request.read()
    with calls.parsing():
        review = from_json(body)
    return web.json_response(await reviewer(review))

"""Keeps the API server able to call the webhooks: their certificate, their CA bundle and their namespace selectors.

The chart leaves these out, so that Git and the operator never own one field. Every replica runs this, since it needs a
certificate before any leads; they agree because each write is conditional on the version that it was decided on.
"""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from gpuslice_crds import names
from gpuslice_crds.base import Json
from gpuslice_kube import kinds
from gpuslice_kube.client import ApiError, Client
from gpuslice_kube.kinds import Kind
from gpuslice_kube.mirror import Mirror
from gpuslice_operator.service import certificates
from gpuslice_operator.service.certificates import KeyPair

log = logging.getLogger(__name__)

CONFIGURATION = "gpuslice"
SECRET = SERVICE = "gpuslice-webhook"
_CHECK_SECONDS = 60
_PAUSE_SECONDS = 1
"""After a write, so that a fight with another controller stays slow."""


def wanted_namespaces(webhook: str) -> list[Json]:
    """The expressions that a webhook's namespace selector needs, by its name in the chart."""
    if webhook.startswith("opted-in-namespace-"):
        return [{"key": names.MANAGED, "operator": "In", "values": ["true"]}]
    if webhook.startswith("unlabelled-"):
        hami_label, ignore = names.HAMI_OPT_OUT
        return [
            {"key": names.MANAGED, "operator": "NotIn", "values": ["true", "false"]},
            {"key": hami_label, "operator": "NotIn", "values": [ignore]},
        ]
    if webhook.startswith("host-pods-by-namespace."):
        return [{"key": names.HOST_PODS, "operator": "In", "values": ["true"]}]
    if webhook.startswith("host-pods-by-default."):
        return [
            {"key": names.HOST_PODS, "operator": "NotIn", "values": ["true", "false"]},
            {"key": names.MANAGED, "operator": "NotIn", "values": ["false"]},
        ]
    return []


def completed(webhook: Json, bundle: str | None) -> Json:
    """The webhook with our fields filled in. What others have added to its selector stays."""
    selector = webhook.get("namespaceSelector") or {}
    present = selector.get("matchExpressions") or []
    if missing := [each for each in wanted_namespaces(webhook["name"]) if each not in present]:
        webhook = webhook | {"namespaceSelector": selector | {"matchExpressions": [*present, *missing]}}
    return webhook | {"clientConfig": webhook["clientConfig"] | {"caBundle": bundle}} if bundle else webhook


class Registration:
    def __init__(
        self, client: Client, namespace: str, serve: Callable[[KeyPair], None], files: tuple[Path, Path] | None
    ) -> None:
        """With `files`, the certificate and its bundle are someone else's, such as cert-manager's."""
        self._client = client
        self._namespace = namespace
        self._serve = serve
        self._files = files
        self._news = asyncio.Event()
        self._configurations: dict[Kind, Mirror[Json]] = {
            kind: Mirror(kind, f"metadata.name={CONFIGURATION}", dict, self._news.set)
            for kind in (kinds.MUTATING_WEBHOOKS, kinds.VALIDATING_WEBHOOKS)
        }
        self._secret: Mirror[Json] = Mirror(kinds.SECRETS, f"metadata.name={SECRET}", dict, self._news.set, namespace)

    async def run(self) -> None:
        mirrors = [*self._configurations.values(), *([] if self._files else [self._secret])]
        await asyncio.gather(self._keep(mirrors), *(mirror.run(self._client) for mirror in mirrors))

    async def _keep(self, mirrors: list[Mirror[Json]]) -> None:
        while True:
            self._news.clear()
            if self._files:
                self._serve(KeyPair(*(path.read_bytes() for path in self._files)))
            try:
                if all(mirror.listed for mirror in mirrors) and await self._repair():
                    await asyncio.sleep(_PAUSE_SECONDS)
            except ApiError as error:
                log.log(logging.DEBUG if error.stale else logging.WARNING, "cannot register the webhooks: %s", error)
                await asyncio.sleep(_PAUSE_SECONDS)
                continue
            with suppress(TimeoutError):
                async with asyncio.timeout(_CHECK_SECONDS):
                    await self._news.wait()

    async def _repair(self) -> bool:
        """Returns whether it wrote to a configuration."""
        bundle = None
        if not self._files:
            pairs = await self._current_pairs()
            bundle = certificates.bundle(pairs)
            self._serve(certificates.to_serve(pairs, set(self._bundles())))
        wrote = False
        for kind, mirror in self._configurations.items():
            for configuration in list(mirror.by_uid.values()):
                webhooks = [completed(webhook, bundle) for webhook in configuration.get("webhooks", [])]
                if webhooks != configuration.get("webhooks", []):
                    await self._client.replace(kind.path(name=CONFIGURATION), configuration | {"webhooks": webhooks})
                    log.info("filled in the CA bundle and the namespace selectors of %s", kind.plural)
                    wrote = True
        return wrote

    async def _current_pairs(self) -> list[KeyPair]:
        now, secret = datetime.now(UTC), next(iter(self._secret.by_uid.values()), None)
        stored = certificates.from_secret(secret.get("data") or {}, now) if secret else []
        pairs = certificates.renewed(stored, f"{SERVICE}.{self._namespace}.svc", now)
        if pairs != stored:
            data = {"data": certificates.to_secret(pairs)}
            if secret:
                await self._client.replace(kinds.SECRETS.path(self._namespace, SECRET), secret | data)
            else:
                metadata = {"name": SECRET, "labels": {"app.kubernetes.io/name": "gpuslice"}}
                await self._client.create(kinds.SECRETS.path(self._namespace), {"metadata": metadata} | data)
            log.info("made a webhook certificate that lasts until %s", pairs[0].expires)
        return pairs

    def _bundles(self) -> Iterator[str]:
        for mirror in self._configurations.values():
            for configuration in mirror.by_uid.values():
                yield from (each["clientConfig"].get("caBundle", "") for each in configuration.get("webhooks", []))

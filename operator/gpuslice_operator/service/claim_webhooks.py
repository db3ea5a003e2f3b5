"""Admits ResourceClaims, their templates and DeviceClasses; and tells the pod webhook which claims are ours."""

import asyncio
import logging
from collections.abc import Iterable

from gpuslice_crds import names, pods
from gpuslice_crds.base import Json
from gpuslice_kube import kinds
from gpuslice_kube.client import ApiError, Client
from gpuslice_operator.dialects import claim_uses, dra
from gpuslice_operator.dialects.claim_uses import Use
from gpuslice_operator.dialects.dra import DeviceClass, Specs
from gpuslice_operator.dialects.request import BadRequest
from gpuslice_operator.ledger.keys import ClaimKey
from gpuslice_operator.ledger.ledger import Ledger
from gpuslice_operator.service import calls, reviews

log = logging.getLogger(__name__)

_LOOK_UP_SECONDS = 3
"""Another driver's pod must not wait long for us."""


class ClaimWebhooks:
    def __init__(self, client: Client, ledger: Ledger) -> None:
        self._client = client
        self._ledger = ledger

    async def note_capacity(self, review: Json) -> Json:
        """Only this phase sees `capacity` where its gate is off. The API server then drops it without a word."""
        calls.check(calls.ClaimReview, review)
        body = review["request"]["object"]
        spec, _ = _claim_spec(body)
        if not (dra.has_capacity(spec) and dra.is_ours(spec, await self._classes(dra.classes_named(spec)))):
            return reviews.allowing(review)
        marked = pods.annotations(body) | {names.HAD_CAPACITY: "true"}
        return reviews.allowing(review, patch=[{"op": "add", "path": "/metadata/annotations", "value": marked}])

    async def review(self, review: Json) -> Json:
        calls.check(calls.ClaimReview, review)
        body = review["request"]["object"]
        try:
            if body["kind"] == "DeviceClass":
                found = dra.device_class(body)
                return reviews.allowing(review, dra.check_class(found) if found.is_ours else [])
            await self._specs(body)
        except BadRequest as error:
            return reviews.refusing(review, error)
        return reviews.allowing(review, await self._warnings(body))

    async def of_pod(self, pod: Json, namespace: str) -> dict[Use, Specs]:
        """Those that are ours; raises BadRequest. One that does not exist yet is left to `scheduling.steering`."""
        entries = {each["name"]: each for each in pod["spec"].get("resourceClaims") or ()}
        found = {}
        for use in claim_uses.of_pod(pod):
            template = entries[use.local_name].get("resourceClaimTemplateName")
            if not template and (known := self._ledger.claims.get(ClaimKey(namespace, use.claim))) and known.specs:
                found[use] = known.specs
                continue
            kind, name = (kinds.CLAIM_TEMPLATES, str(template)) if template else (kinds.CLAIMS, use.claim)
            body = await self._get(kind.path(namespace, name)) if calls.is_object_name(name) else None
            try:
                specs = await self._specs(body) if body else None
            except BadRequest as error:
                raise BadRequest(f"{body and body['kind']} {name}", str(error)) from None
            if specs:
                found[use] = specs
        claim_uses.check(found, names.ALLOCATION in pods.annotations(pod))
        return found

    async def _specs(self, body: Json) -> Specs | None:
        """None if it is another driver's."""
        spec, root = _claim_spec(body)
        classes = await self._classes(dra.classes_named(spec))
        if not dra.is_ours(spec, classes):
            return None
        return dra.read(spec, root, classes, self._ledger.rules.dialects, names.HAD_CAPACITY in pods.annotations(body))

    async def _warnings(self, body: Json) -> list[str]:
        spec, root = _claim_spec(body)
        opaque = [each["opaque"] for each in (spec.get("devices") or {}).get("config") or () if each.get("opaque")]
        drivers = {str(each.get("driver")) for each in opaque}
        if not dra.is_ours(spec, await self._classes(dra.classes_named(spec))):
            lost = f"{root}devices.config is for {names.DRIVER}, but no request has a class of that driver's"
            return [lost] if names.DRIVER in drivers else []
        found = [
            f"{root}devices.config for the driver {driver} has no effect; for amounts write driver: {names.DRIVER}"
            for driver in sorted(drivers - {names.DRIVER})
        ]
        # `kubectl apply` drops a parameter that has no value.
        is_empty = any(each.get("driver") == names.DRIVER and not each.get("parameters") for each in opaque)
        return found + [f"{root}devices.config has no parameters; with no memory it asks for whole devices"] * is_empty

    async def _classes(self, wanted: Iterable[str]) -> dict[str, DeviceClass]:
        """A class may have been applied a moment before its claim, and not have reached the ledger."""
        classes = dict(self._ledger.device_classes)
        for name in filter(calls.is_object_name, set(wanted) - classes.keys()):
            if body := await self._get(kinds.DEVICE_CLASSES.path(name=name)):
                classes[name] = dra.device_class(body)
        return classes

    async def _get(self, path: str) -> Json | None:
        try:
            return await asyncio.wait_for(self._client.get(path), _LOOK_UP_SECONDS)
        except (ApiError, TimeoutError) as error:
            log.warning("cannot read %s: %r", path, error)
            return None


def _claim_spec(body: Json) -> tuple[Json, str]:
    """With its path."""
    spec = body.get("spec") or {}
    return (spec.get("spec") or {}, "spec.spec.") if body["kind"] == "ResourceClaimTemplate" else (spec, "spec.")

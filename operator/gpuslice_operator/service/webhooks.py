"""The admission webhooks, served behind the static configuration in the chart."""

import json
import logging
from collections.abc import Callable, Collection, Coroutine, Mapping
from typing import Any

import kopf

from gpuslice_crds import names
from gpuslice_crds.base import Json
from gpuslice_crds.claims import names_in
from gpuslice_kube import kinds
from gpuslice_kube.kinds import Kind
from gpuslice_operator.admission import host_pods, limit_ranges, warnings
from gpuslice_operator.admission.mutation import mutate, mutate_for_claims
from gpuslice_operator.admission.updates import keep_mutation
from gpuslice_operator.dialects import astray
from gpuslice_operator.dialects import pod as dialects
from gpuslice_operator.dialects.request import BadRequest, PodReading
from gpuslice_operator.ledger.keys import AllocationKey, ClaimKey
from gpuslice_operator.ledger.ledger import Ledger
from gpuslice_operator.service import calls, reviews, shapes
from gpuslice_operator.service.claim_webhooks import ClaimWebhooks

log = logging.getLogger(__name__)

_TEMPLATE = ("spec", "template")
WORKLOADS = {
    Kind("apps", "v1", "deployments"): _TEMPLATE,
    Kind("apps", "v1", "statefulsets"): _TEMPLATE,
    Kind("apps", "v1", "daemonsets"): _TEMPLATE,
    Kind("apps", "v1", "replicasets"): _TEMPLATE,
    Kind("batch", "v1", "jobs"): _TEMPLATE,
    Kind("batch", "v1", "cronjobs"): ("spec", "jobTemplate", *_TEMPLATE),
}
"""Where each keeps its pod template."""

_LIMIT_RANGES = Kind("", "v1", "limitranges")
KOPFS_KINDS = {"workloads": tuple(WORKLOADS), "allocations": (kinds.ALLOCATIONS,), "limitranges": (_LIMIT_RANGES,)}
"""By URL path."""

_Check = Callable[..., Coroutine[Any, Any, None]]


class Webhooks:
    def __init__(
        self,
        ledger: Ledger,
        taken_over: Collection[str],
        runtime_classes: Mapping[str, str] | None = None,
        claims: ClaimWebhooks | None = None,
    ) -> None:
        self._ledger = ledger
        self._taken_over = taken_over
        self._runtime_classes = runtime_classes
        self._claims = claims

    def register(self, registry: kopf.OperatorRegistry) -> None:
        """A handler's ID is its URL path."""
        check_allocation, check_workload = _failing_open(self._check_allocation), _failing_open(self._check_workload)
        kopf.on.validate(*_selector(kinds.ALLOCATIONS), id="allocations", registry=registry)(check_allocation)
        check_limit_range = _failing_open(self._check_limit_range)
        kopf.on.validate(*_selector(_LIMIT_RANGES), id="limitranges", registry=registry)(check_limit_range)
        for kind, path in WORKLOADS.items():
            kopf.on.validate(*_selector(kind), id="workloads", param=path, registry=registry)(check_workload)

    async def review_pod(self, review: Json) -> Json:
        """Answers the AdmissionReview itself: it is on every pod's path, and kopf would double its cost."""
        is_update = calls.check(calls.Review, review).request.operation == "UPDATE"
        calls.check(calls.PodUpdate if is_update else calls.PodCreation, review)
        request = review["request"]
        try:
            if is_update:
                warnings, patch = list[str](), self._admit_update(request["object"], request["oldObject"])
            else:
                pod, namespace = request["object"], request["namespace"]
                has_claims = pod["spec"].get("resourceClaims")
                claimed = await self._claims.of_pod(pod, namespace) if self._claims and has_claims else {}
                vendors = {spec.vendor for specs in claimed.values() for spec in specs.values()}
                warnings, patch = self._admit_pod(pod, namespace, vendors)
        except BadRequest as error:
            return reviews.refusing(review, error)
        return reviews.allowing(review, warnings, patch)

    def _admit_pod(self, pod: Json, namespace: str, claimed: Collection[str] = ()) -> tuple[list[str], list[Json]]:
        """`claimed` are the vendors of its claims that are ours."""
        ledger, node = self._ledger, pod["spec"].get("nodeName")
        if node in ledger.nodes and not ledger.is_ours(node):
            return [f"node {node} lacks the label {names.MANAGED}=true, so gpuslice leaves the pod alone"], []
        reading = dialects.read(pod, "", ledger.rules.dialects)
        name = reading.request.allocation if reading.request else None
        named = ledger.allocations.get(AllocationKey(namespace, name or ""))
        mutated = _draft(pod)
        mutate(mutated, reading, self._taken_over, named, self._runtime_classes, ledger.fleet())
        if claimed:
            mutate_for_claims(
                mutated, claimed, self._taken_over, self._runtime_classes, _home_of(ledger, namespace, pod)
            )
        notes = (
            *warnings.about_pod(ledger, namespace, pod, reading),
            *warnings.about_gang(pod, reading, self._taken_over),
        )
        return list(notes), _patch(pod, mutated)

    def _admit_update(self, pod: Json, old: Json) -> list[Json]:
        mutated = _draft(pod)
        keep_mutation(mutated, old, self._taken_over, self._ledger.rules.dialects)
        return _patch(pod, mutated)

    async def _check_workload(self, **call: Any) -> None:
        path, workload = call["param"], dict(call["body"])
        old = dict(call["old"] or {})
        for each in (workload, old):
            calls.check(shapes.Workload, each)
        template = _dig(workload, path)
        # A template that was let in before must not block scaling it down or deleting it.
        is_new = not old or _dig(old, path) != template
        try:
            reading = self._read(template, _root(path))
        except kopf.AdmissionError:
            if is_new:
                raise
            return
        call["warnings"].extend(warnings.about_pod(self._ledger, call["namespace"], template, reading))
        call["warnings"].extend(warnings.about_gang(template, reading, self._taken_over))
        for owner in (path[:at] for at in range(0, len(path), len(_TEMPLATE))):  # A CronJob's Job has metadata too.
            notes = astray.beside_template(_dig(workload, owner), _root(owner), template, _root(path))
            call["warnings"].extend(notes)
        if workload["kind"] == "Deployment":
            spec = workload.get("spec") or {}
            call["warnings"].extend(warnings.about_deployment(self._ledger, call["namespace"], spec, reading.request))

    async def _check_allocation(self, **call: Any) -> None:
        """The CRD's own rules refuse bad input, so that they hold while the operator is down."""
        spec = calls.check(shapes.Allocation, dict(call["body"])).spec
        call["warnings"].extend(warnings.about_allocation(self._ledger, spec))

    async def _check_limit_range(self, **call: Any) -> None:
        calls.check(shapes.LimitRange, dict(call["body"]))
        call["warnings"].extend(limit_ranges.warnings(dict(call["body"]), self._ledger.rules.dialects))

    def _read(self, pod: Json, root: str) -> PodReading:
        try:
            return dialects.read(pod, root, self._ledger.rules.dialects)
        except BadRequest as error:
            raise kopf.AdmissionError(str(error), code=400) from error


async def review_host_pod(review: Json) -> Json:
    calls.check(calls.PodCreation, review)
    pod = review["request"]["object"]
    host_pods.move(moved := _draft(pod))
    return reviews.allowing(review, [], _patch(pod, moved))


def _home_of(ledger: Ledger, namespace: str, pod: Json) -> Mapping[str, str]:
    """The labels of the node on which one of its claims is in use."""
    recorded = (e for name in names_in(pod).values() for e in ledger.of_claim_named[ClaimKey(namespace, name)])
    nodes = (ledger.nodes.get(each.status.node_name or "") for each in recorded if not each.deleting)
    return next((each.labels for each in nodes if each), {})


def _draft(pod: Json) -> Json:
    """A copy of the parts that may be changed."""
    parts = {"metadata": {each: pod["metadata"].get(each) for each in ("annotations", "labels")}, "spec": pod["spec"]}
    draft: Json = json.loads(json.dumps(parts))
    return draft


def _patch(pod: Json, draft: Json) -> list[Json]:
    return [
        {"op": "add", "path": f"/{part}/{field}", "value": value}
        for part, fields in draft.items()
        for field, value in fields.items()
        if value != pod[part].get(field)
    ]


def _root(path: tuple[str, ...]) -> str:
    return "".join(f"{field}." for field in path)


def _failing_open(check: _Check) -> _Check:
    """kopf turns any exception into a denial, which `failurePolicy: Ignore` does not cover."""

    async def handler(**call: Any) -> None:
        try:
            await check(**call)
        except kopf.AdmissionError:
            raise
        except calls.Malformed as error:
            log.warning("cannot read one of the %s: %s", call["resource"].plural, error)
            call["warnings"].append(f"gpuslice cannot read this, and has not checked it: {error}")
        except Exception:
            log.exception("cannot check one of the %s", call["resource"].plural)
            call["warnings"].append(f"{calls.OUR_FAULT}, and has not checked this")

    return handler


def _selector(kind: Kind) -> tuple[str, str, str]:
    return kind.group, kind.version, kind.plural


def _dig(body: Json, path: tuple[str, ...]) -> Json:
    for field in path:
        body = body.get(field) or {}
    return body

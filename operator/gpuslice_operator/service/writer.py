"""Carries out the reconcilers' steps, and tells the ledger what came of them."""

import itertools
import logging
from collections.abc import Awaitable, Callable, Iterable, Sequence
from http import HTTPStatus

from gpuslice_crds import names
from gpuslice_crds.allocation import GPUAllocation
from gpuslice_crds.base import Json
from gpuslice_crds.reasons import Reason
from gpuslice_kube import evictions, kinds
from gpuslice_kube.client import ApiError, Client
from gpuslice_kube.events import Event, Subject
from gpuslice_kube.kinds import Kind
from gpuslice_operator.ledger import claims, ties
from gpuslice_operator.ledger.claims import ClaimRecord
from gpuslice_operator.ledger.keys import Holder, PodKey, holder_of, key_of
from gpuslice_operator.ledger.ledger import Ledger
from gpuslice_operator.ledger.versions import Ref
from gpuslice_operator.placement.fleet import Why
from gpuslice_operator.reconcilers import gates, steps
from gpuslice_operator.reconcilers.steps import Step
from gpuslice_operator.scheduling.parties import party_of

log = logging.getLogger(__name__)

FIELD_MANAGER = "gpuslice-operator"
_LONGEST_PAUSE = 30
_WORKLOADS = {ties.DEPLOYMENT: kinds.DEPLOYMENTS, ties.STATEFUL_SET: kinds.STATEFUL_SETS}


class Writer:
    def __init__(
        self,
        client: Client,
        ledger: Ledger,
        pause: Callable[[], Awaitable[None]],
        record: Callable[[Event], None] = lambda event: None,
    ) -> None:
        self._client = client
        self._ledger = ledger
        self._versions = ledger.versions | ledger.claim_versions
        self._pause = pause
        self._record = record

    async def perform(self, step: Step) -> None:
        client = self._client
        match step:
            case steps.CreateAllocation(body):
                namespace, name = body["metadata"]["namespace"], body["metadata"]["name"]
                await self._write(
                    kinds.ALLOCATIONS, namespace, name, client.create(kinds.ALLOCATIONS.path(namespace), body)
                )
            case steps.SetStatus(allocation, status):
                await self._set_status(allocation.changed(status=status))
            case steps.SetFinalizer(allocation, present):
                await self._set_finalizer(allocation, present)
            case steps.DeleteAllocation(allocation):
                ref = _ref(allocation)
                await self._write(
                    kinds.ALLOCATIONS, *ref[:2], client.delete(kinds.ALLOCATIONS.path(*ref[:2]), uid=ref.uid)
                )
            case steps.HandOn(allocation, heir):
                ref, version = _ref(allocation), allocation.metadata.resource_version
                notes = {names.POD_NAME: heir.name, names.BOUND_WITH: None}
                metadata = {"resourceVersion": version, "labels": {names.POD_UID: heir.uid}, "annotations": notes}
                request = client.patch(kinds.ALLOCATIONS.path(*ref[:2]), {"metadata": metadata})
                await self._write(kinds.ALLOCATIONS, *ref[:2], request)
            case steps.ProtectClaim(claim, is_protected):
                await self._protect_claim(claim, is_protected)
            case steps.SetPlaceholder(claim, placeholder):
                written = None if placeholder is None else claims.allocation_for(claim, placeholder)
                await self._patch_claim(claim, "status", {}, {"status": {"allocation": written}})
            case steps.ReadPod(pod):
                found = await self._read_back(kinds.PODS, pod.namespace, pod.name)
                if found is None or found["metadata"]["uid"] != pod.uid:
                    self._ledger.confirm_gone(pod)
            case steps.AnnotatePod(pod, key, value):
                patch: Json = {"metadata": {"uid": pod.uid, "annotations": {key: value}}}
                await self._write(kinds.PODS, *pod[:2], client.patch(kinds.PODS.path(*pod[:2]), patch))
            case steps.LiftGate(pod, node):
                found = await self._read_back(kinds.PODS, pod.namespace, pod.name)
                if found and found["metadata"]["uid"] == pod.uid:
                    request = client.patch(kinds.PODS.path(*pod[:2]), gates.lifting_patch(found, node))
                    await self._write(kinds.PODS, *pod[:2], request)
            case steps.Evict(_, _, preemptor, holder, victims) if preemptor and holder:
                await self._make_room(preemptor, holder, victims)
            case steps.Evict():
                await self._evict(step)
            case steps.ReadReplicas(workload):
                found = await client.get(_WORKLOADS[workload.kind].path(workload.namespace, workload.name))
                is_live = found and "deletionTimestamp" not in found["metadata"]
                self._ledger.note_replicas(workload, found["spec"].get("replicas", 1) if found and is_live else 0)
            case steps.WarnAboutNamespace(namespace, problem):
                self._record(Event(Subject("v1", "Namespace", *namespace), "IdleTimeoutIgnored", problem, warning=True))
                self._ledger.warned.add((namespace.uid, problem))
            case steps.WarnAboutQuota(quota, problem):
                self._record(Event(Subject("v1", "ResourceQuota", *quota), "QuotaIgnored", problem, warning=True))
                self._ledger.warned.add((quota.uid, problem))
            case steps.ShowQuotaUse(quota, version, used):
                patch = {"metadata": {"resourceVersion": version}, "status": {"used": dict(used)}}
                request = client.patch(kinds.QUOTAS.path(*quota[:2], "status"), patch)
                await self._write(kinds.QUOTAS, *quota[:2], request)
            case steps.Advertise(node, resources):
                amounts = {name: str(amount) for name, amount in resources.items()}
                patch = {"status": {"capacity": amounts, "allocatable": amounts}}
                await self._write(kinds.NODES, "", node, client.patch(kinds.NODES.path("", node, "status"), patch))
            case steps.SetNodeStatus(node, fields):
                body = {"apiVersion": names.API_VERSION, "kind": "GPUNode", "status": fields}
                request = client.apply(kinds.GPU_NODES.path("", node, "status"), body, manager=FIELD_MANAGER)
                await self._write(kinds.GPU_NODES, "", node, request)

    async def _protect_claim(self, claim: ClaimRecord, is_protected: bool) -> None:
        """If its parameters were sent with spaces, a patch in JSON rewrites them, which is a forbidden edit."""
        kept = [each for each in claim.finalizers if each != claims.FINALIZER]
        try:
            await self._patch_claim(claim, "", {"finalizers": kept + [claims.FINALIZER] * is_protected}, {})
        except ApiError as error:
            if error.status != HTTPStatus.UNPROCESSABLE_ENTITY:
                raise
            self._ledger.unprotectable.add(claim.uid)

    async def _patch_claim(self, claim: ClaimRecord, subresource: str, metadata: Json, rest: Json) -> None:
        namespace, name = claim.key.namespace, claim.key.name
        patch = {"metadata": {"resourceVersion": claim.resource_version} | metadata} | rest
        request = self._client.patch(kinds.CLAIMS.path(namespace, name, subresource), patch)
        await self._write(kinds.CLAIMS, namespace, name, request)

    async def _evict(self, step: steps.Evict) -> None:
        for pod in step.pods if await self._may_evict(step.pods) else ():
            if not await self._evict_one(pod, step.why):
                return

    async def _make_room(self, preemptor: Ref, holder: Holder, victims: Sequence[steps.Victim]) -> None:
        kind = ("v1", "Pod") if isinstance(holder, PodKey) else (names.API_VERSION, "GPUAllocation")
        for victim in victims if await self._may_evict(each.pod for each in victims) else ():
            if victim.leads_gang or not victim.goes_with_gang:
                if not self._is_still_wanted(holder, victim.pod):
                    return
                if victim.leads_gang:
                    await self.perform(steps.AnnotatePod(victim.pod, names.DISBANDED, victim.why.message))
                elif not await self._evict_one(victim.pod, victim.why):
                    return
            self._record(Event(Subject(*kind, *preemptor), "Preempting", victim.told))

    def _is_still_wanted(self, holder: Holder, victim: Ref) -> bool:
        """The dry runs take a while, in which room may have appeared or the preemptor gone."""
        against = self._ledger.earmarks_against[PodKey(victim.namespace, victim.uid)]
        return party_of(self._ledger, holder) in {party_of(self._ledger, each.holder) for each in against}

    async def _may_evict(self, pods: Iterable[Ref]) -> bool:
        refused = await evictions.shielded(self._client, [evictions.Pod(*each) for each in pods])
        for pod in refused:
            self._protect(Ref(*pod))
        return not refused

    async def _evict_one(self, pod: Ref, why: Why) -> bool:
        if not await evictions.evict(self._client, evictions.Pod(*pod)):
            self._protect(pod)
            return False
        self._record(Event(Subject("v1", "Pod", *pod), why.reason, f"evicted: {why.message}", warning=True))
        await self._read_back(kinds.PODS, pod.namespace, pod.name)
        return True

    def _protect(self, pod: Ref) -> None:
        log.info("pod %s/%s may not be evicted now", pod.namespace, pod.name)
        self._ledger.protect(PodKey(pod.namespace, pod.uid))

    async def _set_status(self, allocation: GPUAllocation) -> None:
        """Repeats the very same write until the outcome is certain, and keeps it charged until then.

        Reading back would not do: a write that timed out can still land afterwards. Once a repeat has succeeded or
        met a conflict, the version that both were conditional on is past.
        """
        namespace, name, _ = _ref(allocation)
        path = kinds.ALLOCATIONS.path(namespace, name, "status")
        metadata = allocation.metadata.model_dump(by_alias=True, include={"name", "uid", "resource_version"})
        body = {
            "apiVersion": names.API_VERSION,
            "kind": "GPUAllocation",
            "metadata": metadata,
            "status": allocation.status.to_json(),
        }
        self._ledger.set_unconfirmed(holder_of(allocation), allocation)
        try:
            in_doubt = False
            for tries in itertools.count(1):
                try:
                    return await self._write(kinds.ALLOCATIONS, namespace, name, self._client.replace(path, body))
                except ApiError as error:
                    in_doubt = in_doubt or error.outcome_unknown
                    if not in_doubt:
                        raise
                    log.warning("repeating a write whose outcome is unknown: %s", error)
                    for _ in range(min(tries, _LONGEST_PAUSE)):
                        await self._pause()
        finally:
            self._ledger.set_unconfirmed(holder_of(allocation), None)

    async def _set_finalizer(self, allocation: GPUAllocation, present: bool) -> None:
        ref = _ref(allocation)
        finalizers = [each for each in allocation.metadata.finalizers if each != names.FINALIZER]
        finalizers += [names.FINALIZER] * present
        patch = {"metadata": {"resourceVersion": allocation.metadata.resource_version, "finalizers": finalizers}}
        await self._write(kinds.ALLOCATIONS, *ref[:2], self._client.patch(kinds.ALLOCATIONS.path(*ref[:2]), patch))
        if allocation.deleting and self._ledger.allocations.get(key_of(allocation)) == allocation:
            # A patch that ends the object is answered with the version from before it.
            await self._read_back(kinds.ALLOCATIONS, *ref[:2])

    async def _write(self, kind: Kind, namespace: str, name: str, request: Awaitable[Json]) -> None:
        try:
            reply = await request
        except ApiError as error:
            if not error.stale:
                self._tell_of_refusal(kind, namespace, name, error)
                raise
            reply = {}
        if "resourceVersion" in reply.get("metadata", {}):
            self._versions[kind].observe(reply)
        else:  # We were behind, or the reply is a bare Status.
            await self._read_back(kind, namespace, name)

    def _tell_of_refusal(self, kind: Kind, namespace: str, name: str, error: ApiError) -> None:
        """The status cannot say why it is not written, as when an admission policy or webhook is in the way."""
        ref = self._versions[kind].current(namespace, name)
        if (
            ref
            and kind == kinds.ALLOCATIONS
            and error.status
            and (ref.uid, str(error.status)) not in self._ledger.warned
        ):
            self._ledger.warned.add((ref.uid, str(error.status)))
            subject = Subject(names.API_VERSION, "GPUAllocation", *ref)
            self._record(Event(subject, Reason.WRITE_REFUSED, str(error), warning=True))

    async def _read_back(self, kind: Kind, namespace: str, name: str) -> Json | None:
        versions = self._versions[kind]
        known = versions.current(namespace, name)  # Taken first: a successor may be created during the read.
        found = await self._client.get(kind.path(namespace, name))
        if found:
            versions.observe(found)
        elif known:
            versions.forget(known)
        return found


def _ref(allocation: GPUAllocation) -> Ref:
    return Ref(allocation.metadata.namespace, allocation.metadata.name, allocation.metadata.uid)

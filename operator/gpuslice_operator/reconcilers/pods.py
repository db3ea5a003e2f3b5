"""A pod's own allocations, from its arrival on a node to their release. Every scheduler's pods come this way."""

from collections.abc import Mapping

from gpuslice_crds import names
from gpuslice_crds.allocation import GPUAllocation
from gpuslice_crds.claims import is_part
from gpuslice_operator.ledger import unrecorded
from gpuslice_operator.ledger.keys import PodKey
from gpuslice_operator.ledger.ledger import Ledger
from gpuslice_operator.ledger.records import PodRecord
from gpuslice_operator.ledger.versions import Ref
from gpuslice_operator.placement import wording
from gpuslice_operator.placement.fleet import Why
from gpuslice_operator.reconcilers import adoption, claims, evictions, own_allocations, statuses, use
from gpuslice_operator.reconcilers.steps import (
    AnnotatePod,
    CreateAllocation,
    DeleteAllocation,
    LiftGate,
    ReadPod,
    Step,
    set_finalizer,
    set_status,
)
from gpuslice_operator.scheduling import claims as claim_rules
from gpuslice_operator.scheduling import pods
from gpuslice_operator.scheduling.broker import Broker
from gpuslice_operator.scheduling.requests import Request


def next_step(broker: Broker, key: PodKey, now: float) -> Step | None:
    ledger = broker.ledger
    pod, own = ledger.pods.get(key), ledger.held_by[key]
    if to_an_heir := claims.handing_on(ledger, key):
        return to_an_heir
    if ledger.is_over(key):
        return _first(*(_release(each) for each in own if not claim_rules.is_awaited(ledger, each)))
    if pod and pod.runs_without_us and (unused := [each for each in own if not each.bound]):
        return _first(*map(_release, unused))  # Made before it was clear who serves the pod.
    if pod is None:
        return ReadPod(Ref(key.namespace, _owner_name(own[0]), key.uid)) if own else None
    ref = Ref(key.namespace, pod.name, key.uid)
    if pod.guided:
        return _guide(broker, pod, ref)
    if step := evictions.for_pod(ledger, pod):
        return step
    if pod.is_steered:
        wanted = None if key in ledger.holds else broker.want_of(key)
        waiting = broker.why_not(wanted).message if isinstance(wanted, Why | Request) else None
        return AnnotatePod(ref, names.WAITING, waiting) if waiting != pod.waiting else None
    if pod.node is None:
        wake_up = broker.wake_ups.get(key, pod.woken)
        return AnnotatePod(ref, names.WOKEN, wake_up) if wake_up != pod.woken else None

    refusals = (set_status(each, statuses.refused(each, now)) for each in own if ledger.is_refused(each))
    if step := _first(*refusals, *(set_finalizer(each, True) for each in own), adoption.of_pod(ledger, pod, now)):
        return step
    want = pods.want(ledger, pod)
    why = broker.why_not(want) if isinstance(want, Why | Request) and key not in ledger.holds else None
    step = (_create_missing(ledger, pod) or _record(ledger, pod, why, now)) if want else _refresh(ledger, pod, now)
    if pod.claims and not (want or step or pod.waiting):
        step = claims.for_served_pod(ledger, pod, now)
    # The agent shows this in the pod's events, and its removal makes kubelet try the container again at once.
    waiting = why.message if why else None
    return step or (AnnotatePod(ref, names.WAITING, waiting) if waiting != pod.waiting else None)


def _guide(broker: Broker, pod: PodRecord, ref: Ref) -> Step | None:
    ledger = broker.ledger
    hold = ledger.holds.get(pod.key)
    if pod.deleting:
        return None
    if pod.gates and (hold or not pod.names or pods.own_asks(ledger, pod)):
        return LiftGate(ref, hold.node if hold else None)
    waiting = None if hold else broker.why_not(pods.want(ledger, pod, pods.guided_to(ledger, pod))).message
    return AnnotatePod(ref, names.WAITING, waiting) if waiting != pod.waiting else None


def _release(allocation: GPUAllocation) -> Step | None:
    return set_finalizer(allocation, False) if allocation.deleting else DeleteAllocation(allocation)


def _create_missing(ledger: Ledger, pod: PodRecord) -> Step | None:
    own = pods.own_allocations(ledger, pod)
    asks = () if pod.claim_problem else pods.own_asks(ledger, pod)
    # Those of claims first, since they settle that it is the payer.
    missing = sorted((ask for ask in asks if ask.container not in own), key=lambda ask: not is_part(ask.container))
    return CreateAllocation(own_allocations.body_of(pod, missing[0], asks)) if missing else None


def _record(ledger: Ledger, pod: PodRecord, why: Why | None, now: float) -> Step | None:
    """Writes the hold into the allocations; or, with no hold, why there is none."""
    own, hold = pods.own_allocations(ledger, pod), ledger.holds.get(pod.key)
    if hold is None:
        in_use = unrecorded.has_slices(ledger, pod)
        waiting = [each for each in own.values() if not (each.bound and (in_use or _is_settled(each, own)))]
        return _first(*(set_status(each, statuses.pending(each, why or wording.INCOMPLETE, now)) for each in waiting))
    granted = {grant.container: grant.devices for grant in hold.grants}
    timeout, gpu_node = {"idle_timeout_seconds": ledger.idle_timeout_of(pod)}, ledger.gpu_nodes.get(hold.node)
    bound = {name: statuses.bound(each, hold.node, granted[name], now).changed(**timeout) for name, each in own.items()}
    # The agent delivers as soon as all are Bound, so none may be left from an earlier placement by then.
    outdated = [each for name, each in own.items() if each.bound and each.status.devices != granted[name]]
    return _first(
        *(set_status(each, statuses.pending(each, wording.INCOMPLETE, now)) for each in outdated),
        *(set_status(each, use.with_use(bound[name], each, gpu_node, now)) for name, each in own.items()),
    )


def _is_settled(allocation: GPUAllocation, own: Mapping[str, GPUAllocation]) -> bool:
    """Whether the agent may have delivered it without waiting for the rest, as it was inherited or came earlier."""
    return not set(allocation.bound_with).issuperset(each for each in own if is_part(each))


def _refresh(ledger: Ledger, pod: PodRecord, now: float) -> Step | None:
    """For a failed device, and what the agent measures; and since deleting an allocation raises its generation."""
    gpu_node = ledger.gpu_nodes.get(pod.node or "")
    timeout, idle = ledger.idle_timeout_of(pod), ledger.idleness_of(pod)
    has_complaints = idle or (gpu_node and (gpu_node.status.overuse or gpu_node.status.unenforced))
    for each in ledger.held_by[pod.key]:
        status = each.status
        lags = status.observed_generation != each.metadata.generation or status.idle_timeout_seconds != timeout
        failure = statuses.failure(gpu_node, status.devices)
        was_unwell = not all(condition.holds for condition in status.conditions)
        if status.node_name and (lags or has_complaints or failure or was_unwell):
            status = statuses.bound(each, status.node_name, status.devices, now, failure)
            status = statuses.with_idleness(status.changed(idle_timeout_seconds=timeout), each, idle, now)
            status = statuses.with_complaints(status, each, gpu_node, now)
        if (status := use.with_use(status, each, gpu_node, now)) is not each.status and (
            step := set_status(each, status)
        ):
            return step
    return None


def _owner_name(allocation: GPUAllocation) -> str:
    return allocation.metadata.annotations.get(names.POD_NAME) or allocation.metadata.name


def _first(*steps: Step | None) -> Step | None:
    return next(filter(None, steps), None)

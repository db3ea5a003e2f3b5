"""Carries out an earmark: who is marked and evicted for it, in which order, and what each is told."""

from gpuslice_crds import names
from gpuslice_crds.reasons import Reason
from gpuslice_operator.ledger.keys import AllocationKey, Holder, PodKey
from gpuslice_operator.ledger.ledger import Ledger
from gpuslice_operator.ledger.promises import Earmark
from gpuslice_operator.ledger.records import PodRecord
from gpuslice_operator.ledger.versions import Ref
from gpuslice_operator.placement import ground_wording
from gpuslice_operator.placement.fleet import Why
from gpuslice_operator.placement.grounds import Outranked, WithItsGang
from gpuslice_operator.reconcilers.steps import AnnotatePod, Evict, Step, Victim
from gpuslice_operator.scheduling import claims
from gpuslice_operator.scheduling.parties import fellows_of, lead_of
from gpuslice_operator.scheduling.ranks import rank_of


def for_pod(ledger: Ledger, pod: PodRecord) -> Step | None:
    """The pod is marked before anyone is evicted, so that a restarted operator keeps the room for it."""
    earmark = ledger.earmarks.get(pod.key)
    if earmark is None or earmark.victims is None:
        is_over = pod.preempting_on and pod.key not in ledger.holds and not pod.deleting
        return AnnotatePod(_ref(pod), names.PREEMPTING_ON, None) if is_over else _disband(ledger, pod)
    if lead_of(ledger, pod.key) != pod.key:
        return None
    earmarks = _with_fellows(ledger, pod.key)
    for each in earmarks:
        if (fellow := ledger.pod_of(each.holder)) and fellow.preempting_on != each.node:
            return AnnotatePod(_ref(fellow), names.PREEMPTING_ON, each.node)
    return _make_room(ledger, earmarks, _ref(pod))


def for_reservation(ledger: Ledger, key: AllocationKey) -> Step | None:
    ref = Ref(key.namespace, key.name, ledger.allocations[key].metadata.uid)
    return _make_room(ledger, _with_fellows(ledger, key), ref)


def giving_way(ledger: Ledger, key: AllocationKey) -> Why | None:
    """Only once the pods among the victims have been evicted, which may yet be refused."""
    for earmark in ledger.earmarks_against[key]:
        if not any(_pods_in(ledger, each) for each in _with_fellows(ledger, earmark.holder)):
            return _why(ledger, earmark, key)
    return None


def _with_fellows(ledger: Ledger, holder: Holder) -> list[Earmark]:
    earmarks = (ledger.earmarks.get(key) for key in fellows_of(ledger, holder))
    return [each for each in earmarks if each and each.victims is not None]


def _pods_in(ledger: Ledger, earmark: Earmark) -> list[PodRecord]:
    pods = (ledger.pod_of(key) for key in earmark.victims or ())
    return [pod for pod in pods if pod and pod.is_live and not ledger.is_disbanded(pod.key)]


def _make_room(ledger: Ledger, earmarks: list[Earmark], taker: Ref) -> Evict | None:
    going = {pod.key: (pod, earmark) for earmark in earmarks for pod in _pods_in(ledger, earmark)}
    victims, led = [], set()
    for pod, earmark in sorted(going.values(), key=lambda each: _turn(ledger, *each)):
        gang = ledger.gang_of(pod.key)
        is_whole = bool(gang and gang.is_too_small_without(going))
        leads = bool(gang and is_whole and gang.key not in led)
        led.update([gang.key] if gang and is_whole else [])
        ground = earmark.grounds.get(pod.key, Outranked(pod.priority))
        told = f"evicted pod {pod.key.namespace}/{pod.name}, {ground_wording.about_victim(ground)}, to make room"
        victims.append(Victim(_ref(pod), _why(ledger, earmark, pod.key), told, is_whole, leads))
    pods = tuple(each.pod for each in victims)
    return Evict(pods, victims[0].why, taker, earmarks[0].holder, tuple(victims)) if victims else None


def _turn(ledger: Ledger, pod: PodRecord, earmark: Earmark) -> tuple[bool, bool, Ref]:
    """A gang is led by a member whose ground says why the gang goes. A payer goes last, or a guest would take over."""
    return isinstance(earmark.grounds.get(pod.key), WithItsGang), bool(claims.sharers(ledger, pod.key)), _ref(pod)


def _why(ledger: Ledger, earmark: Earmark, victim: Holder) -> Why:
    rank, gang = rank_of(ledger, earmark.holder), ledger.short_gang_of(earmark.holder)
    kind = "gang" if gang else "pod" if isinstance(earmark.holder, PodKey) else "GPUAllocation"
    ground = earmark.grounds.get(victim, Outranked(0))
    # A reservation keeps this in its status, which `why` and `top` show to its own tenant.
    is_hidden = not isinstance(victim, PodKey) and victim.namespace != rank.namespace
    taker = f"a {kind} of another namespace" if is_hidden else f"{kind} {rank.namespace}/{rank.name}"
    return ground_wording.about_eviction(ground, earmark.node, taker, -rank.urgency)


def _disband(ledger: Ledger, pod: PodRecord) -> Evict | None:
    """The marked member goes last, so that the mark outlasts a restart of the operator."""
    gang = ledger.gang_of(pod.key)
    if not (gang and pod.member and gang.disbanding == pod and ledger.protected.isdisjoint(gang.present)):
        return None
    others = sorted(_ref(ledger.pods[key]) for key in gang.present - {pod.key})
    why = Why(Reason.GANG_EVICTED, f"with all of gang {gang.key.name}, {pod.member.disbanded}")
    return Evict((*others, _ref(pod)), why)


def _ref(pod: PodRecord) -> Ref:
    return Ref(pod.key.namespace, pod.name, pod.key.uid)

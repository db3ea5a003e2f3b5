"""Who may evict or be evicted at all, and who acts together."""

from gpuslice_crds.allocation import Reclaim
from gpuslice_operator.ledger.keys import AllocationKey, GangKey, Holder
from gpuslice_operator.ledger.records import PodRecord
from gpuslice_operator.ledger.rows import foreign_gang_of
from gpuslice_operator.ledger.snapshot import Snapshot
from gpuslice_operator.scheduling import reservations


def preemptor(ledger: Snapshot, holder: Holder) -> PodRecord | None:
    """The pod, if it may evict others for its priority alone."""
    return ledger.pod_of(holder) if ledger.rules.preemption and may_evict(ledger, holder) else None


def may_evict(ledger: Snapshot, holder: Holder) -> bool:
    """A reservation that would itself give way evicts only for a pod that waits for it."""
    if isinstance(holder, AllocationKey):
        reservation = ledger.allocations[holder]
        return reservation.spec.reclaim is Reclaim.NEVER or bool(reservations.applicants(ledger, reservation))
    pod = ledger.pod_of(holder)
    must_wait = holder in ledger.ever_turned_down or replaces_an_idler(ledger, holder)
    return bool(pod and pod.may_preempt and not pod.of_kueue and not must_wait)


def replaces_an_idler(ledger: Snapshot, holder: Holder) -> bool:
    """If so it waits for free room, or it would only take back what its predecessor gave up."""
    pod = ledger.pod_of(holder)
    return bool(pod and pod.lineage in ledger.idled)


def others_may_give_way(ledger: Snapshot) -> bool:
    """Whether priorities are not all. If they are, most who wait need not look for victims."""
    is_lent = ledger.guarantees_in or ledger.reclaimable_on or ledger.with_idle_pods
    return bool(is_lent or ledger.members_of or ledger.rules.defragment or ledger.defragment_for)


def is_untouchable(ledger: Snapshot, pod: PodRecord) -> bool:
    foreign_gang = foreign_gang_of(pod)
    in_anothers_gang = foreign_gang is not None and ledger.pods_of.count(foreign_gang) > 1
    return not pod.is_live or pod.of_kueue or pod.key in ledger.protected or in_anothers_gang


def party_of(ledger: Snapshot, holder: Holder) -> Holder | GangKey:
    pod = ledger.pod_of(holder)
    return pod.member.gang if pod and pod.member else holder


def fellows_of(ledger: Snapshot, holder: Holder) -> list[Holder]:
    """Those whose victims go together with its own, itself among them."""
    gang = ledger.short_gang_of(holder)
    return [pod.key for pod in gang.waiting] if gang else [holder]


def lead_of(ledger: Snapshot, holder: Holder) -> Holder:
    """The one of its fellows whose reconciler evicts for them all."""
    gang = ledger.short_gang_of(holder)
    earmarks = (ledger.earmarks.get(pod.key) for pod in (gang.waiting if gang else ()))
    return next((each.holder for each in earmarks if each and each.victims is not None), holder)

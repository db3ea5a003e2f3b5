"""Room that is kept for the pod that will replace another, though that pod may not exist yet."""

from collections.abc import Collection, Iterator

from gpuslice_crds import charging
from gpuslice_operator.ledger import ties
from gpuslice_operator.ledger.keys import Holder, PodKey, VacancyKey
from gpuslice_operator.ledger.promises import Earmark, Vacancy
from gpuslice_operator.ledger.records import PodRecord
from gpuslice_operator.ledger.snapshot import Snapshot
from gpuslice_operator.ledger.ties import Lineage
from gpuslice_operator.placement import victims
from gpuslice_operator.scheduling import lending
from gpuslice_operator.scheduling.ranks import rank_of
from gpuslice_operator.scheduling.verdicts import Keep, Wait

SECONDS = 30.0
"""From when the last old pod of its lineage has gone."""
LONGEST_SECONDS = 600.0
MOST = 256
"""With this many earmarks no more are made, since each adds to the cost of every placement."""


def left_by(ledger: Snapshot, pod: PodRecord) -> Keep | None:
    """For a pod that has just ended or gone. One that was evicted was meant to make room."""
    key, hold, gang = VacancyKey(pod.key.namespace, pod.key.uid), ledger.holds.get(pod.key), pod.member
    grants = tuple(charging.grant_of(each) for each in ledger.held_by[pod.key] if each.bound) or (hold and hold.grants)
    if (
        not (pod.lineage and pod.node and grants)
        or pod.evicted
        or key in ledger.earmarks
        or len(ledger.earmarks) >= MOST
    ):
        return None
    is_needed_by_gang = gang and ledger.gang(gang.gang).is_stranded
    if pod.lineage.kind not in ties.WORKLOADS and not is_needed_by_gang:
        return None
    return Keep(key, Earmark(key, pod.node, grants, frozenset(), vacancy=Vacancy(pod.lineage, pod.priority, pod.host)))


def open_to(ledger: Snapshot, holder: Holder) -> list[Holder]:
    pod = ledger.pod_of(holder)
    if not (pod and pod.lineage and pod.lineage in ledger.vacancies_of):
        return []
    return [each.holder for each in ledger.vacancies_of[pod.lineage] if not is_early(ledger, each)]


def keep_cpus(ledger: Snapshot) -> bool:
    """Whether any has CPUs or main memory, of which the scheduler knows nothing."""
    return bool(ledger.vacancies_of) and any(
        any(each.vacancy.host) for each in ledger.earmarks.values() if each.vacancy
    )


def awaits(ledger: Snapshot, mover: Holder) -> bool:
    """Whether it may still be evicted in order to move."""
    pod = ledger.pod_of(mover)
    has_place = pod and VacancyKey(mover.namespace, pod.key.uid) in ledger.earmarks
    return bool(pod and has_place and pod.movable and mover not in ledger.protected)


def is_early(ledger: Snapshot, earmark: Earmark) -> bool:
    """Whether the pod that is to move there has yet to be evicted."""
    pod = ledger.pods.get(predecessor(earmark))
    return bool(pod and pod.is_live)


def predecessor(earmark: Earmark) -> PodKey:
    holder = earmark.holder
    return PodKey(holder.namespace, holder.uid if isinstance(holder, VacancyKey) else "")


def replicas_now(ledger: Snapshot, lineage: Lineage) -> int:
    """With those that are owed a place."""
    owed = sum(not is_early(ledger, each) for each in ledger.vacancies_of[lineage])
    return owed + sum(_has_room(ledger, pod) for pod in ledger.pods_of[lineage] if pod.is_live)


def to_end(ledger: Snapshot, nodes: Collection[str], lineages: Collection[Lineage]) -> list[Wait]:
    """Of those on the nodes and of the lineages that have changed: the ones that are taken, or no longer needed."""
    here = (each for node in nodes for each in ledger.earmarks_on[node] if each.vacancy)
    lost = {each.holder for each in here if not _is_free(ledger, each)}
    early = (e for lineage in ledger.vacancies_of.groups() for e in ledger.vacancies_of[lineage] if is_early(ledger, e))
    lost.update(each.holder for each in early if predecessor(each) not in ledger.earmarks_against)
    return [Wait(key) for key in (*lost, *(key for each in lineages for key in _surplus(ledger, each, lost)))]


def _is_free(ledger: Snapshot, earmark: Earmark) -> bool:
    def standing(holder: Holder) -> tuple[object, ...]:
        """If a replacement has taken a place, the one that is gone is never that of a pod which has yet to move."""
        rank, is_open = rank_of(ledger, holder), not is_early(ledger, ledger.earmarks[holder])
        return lending.share_if_served(ledger, holder), rank.urgency, is_open, rank

    node, own = earmark.node, standing(earmark.holder)
    beside = [
        e for e in ledger.earmarks_on[node] if e.vacancy or e.holder in ledger.pods or e.holder in ledger.allocations
    ]
    gone = {
        earmark.holder,
        *ledger.departing(node),
        *(e for e in ledger.holdings_on(node) if e in ledger.earmarks_against),
    }
    view = ledger.view(node, gone.union(each.holder for each in beside if standing(each.holder) > own))
    return not view.withdrawn and victims.could_take(view, earmark.grants)


def _surplus(ledger: Snapshot, lineage: Lineage, lost: Collection[Holder]) -> Iterator[Holder]:
    vacancies = ledger.vacancies_of[lineage]
    open_ones = [each.holder for each in vacancies if each.holder not in lost and not is_early(ledger, each)]
    live = [pod for pod in ledger.pods_of[lineage] if pod.is_live] if open_ones else []
    placed = sum(_has_room(ledger, pod) for pod in live)
    if lineage.kind == ties.GANG:
        gang = next(filter(None, (ledger.gang_of(pod.key) for pod in live)), None)
        needed = gang.missing - sum(pod.key in ledger.holds for pod in gang.waiting) if gang and gang.has_begun else 0
    elif known := [each.vacancy.replicas for each in vacancies if each.vacancy and each.vacancy.replicas is not None]:
        needed = max(max(known) - placed, len(live) - placed)  # A rolling update may go beyond its replicas.
    else:
        return
    yield from open_ones[max(0, needed) :]


def _has_room(ledger: Snapshot, pod: PodRecord) -> bool:
    return pod.key in ledger.holds or any(each.bound for each in ledger.held_by[pod.key])

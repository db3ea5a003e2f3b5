"""Defragmentation: the fewest pods to move for a request that waits only because the free room is scattered.

A move is an eviction, with a place kept for the replacement. Each lets a request in and leaves nobody out.
"""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from itertools import islice

from gpuslice_crds import names
from gpuslice_crds.charging import Grant
from gpuslice_operator.ledger.keys import AllocationKey, Holder, VacancyKey
from gpuslice_operator.ledger.promises import Earmark, Hold, Vacancy
from gpuslice_operator.ledger.records import PodRecord
from gpuslice_operator.ledger.snapshot import Snapshot
from gpuslice_operator.ledger.ties import NodeRules
from gpuslice_operator.ledger.trial import Trial
from gpuslice_operator.placement import scatter, victims
from gpuslice_operator.placement.demand import Demand
from gpuslice_operator.placement.grounds import Ground, Moved
from gpuslice_operator.placement.place import Placer, nodes_with_room
from gpuslice_operator.placement.search import fit
from gpuslice_operator.placement.victims import Tenant
from gpuslice_operator.scheduling import parties, pods, vacancies
from gpuslice_operator.scheduling.effort import Deadline
from gpuslice_operator.scheduling.ranks import rank_of
from gpuslice_operator.scheduling.requests import Request
from gpuslice_operator.scheduling.verdicts import Displace

COOLING_SECONDS = 600.0
NEWCOMER_SECONDS = 15.0
"""How long a request for one device waits before anyone is moved for it. In a busy fleet some pod ends by then."""
PAUSE_SECONDS = 30.0
"""After a search that took several cycles and found nothing. A busy fleet would otherwise begin it anew at once."""
_NODES_TRIED = 64
_NODES_TRIED_FOR_A_MOVER = 16
_STEPS_FOR_A_NODE = 3
_SETS_TRIED = 4
"""On each node."""


def are_allowed_for(ledger: Snapshot, holder: Holder) -> bool:
    if not (ledger.rules.defragment or ledger.defragment_for):
        return False
    uid = ledger.allocations[holder].metadata.uid if isinstance(holder, AllocationKey) else holder.uid
    is_asked = ledger.rules.defragment or any(uid in uids for uids in ledger.defragment_for.values())
    return is_asked and holder not in ledger.cooling and parties.may_evict(ledger, holder)


def is_too_soon_for(ledger: Snapshot, request: Request) -> bool:
    return request.holder in ledger.newcomers and not (_wants_several(request) or ledger.short_gang_of(request.holder))


def search(
    ledger: Snapshot,
    request: Request,
    placer: Placer,
    ignoring: Collection[Holder],
    searched: Collection[str],
    deadline: Deadline,
    instead_of_evicting: bool = False,
) -> tuple[Displace | None, frozenset[str]]:
    """The best plan; or, if time ran out before there was one, the nodes searched so far."""
    if not request.demand.asks or ledger.moves_left < 1 or not are_allowed_for(ledger, request.holder):
        return None, frozenset()
    if request.holder in ledger.searched_in_vain or (is_too_soon_for(ledger, request) and not instead_of_evicting):
        return None, frozenset()
    priority, step = -rank_of(ledger, request.holder).urgency, deadline.for_a_step()
    memo = _Memo(step)
    mover, tried = _Mover(ledger, request, placer, ignoring, priority, memo), set(searched)
    best: Displace | None = None
    for node, fewest in mover.nodes():
        if best and (len(best.vacancies) <= max(1, fewest) or step.has_passed()):
            break
        if node not in tried:
            tried.add(node)
            memo.time = deadline.for_a_step(_STEPS_FOR_A_NODE)
            best = mover.plan_on(node, len(best.vacancies) - 1 if best else int(ledger.moves_left)) or best
            if not best and step.has_passed():
                return None, frozenset(tried)
    return best, frozenset()


def _wants_several(request: Request) -> bool:
    """Such room hardly ever comes free by itself."""
    return sum(ask.spec.count for ask in request.demand.asks) > 1


@dataclass
class _Memo:
    time: Deadline
    """For the node that is being tried."""
    admitted: dict[NodeRules, frozenset[str]] = field(default_factory=dict)
    homeless: set[object] = field(default_factory=set)
    """The shapes of pods for which there is no other place, and whether that is so even with further moves."""


@dataclass
class _Mover:
    _ledger: Snapshot
    _request: Request
    _placer: Placer
    _ignoring: Collection[Holder]
    _priority: int
    _memo: _Memo
    _is_for_a_mover: bool = False

    def __post_init__(self) -> None:
        self._demand = self._request.minding_host(self._ledger).within_quota(self._ledger, self._ignoring)
        self._may_chain = not self._is_for_a_mover and _wants_several(self._request)

    def nodes(self) -> list[tuple[str, int]]:
        """The scheduler offers no node whose CPUs are taken, so for a plain pod we judge the nodes ourselves."""
        ledger, request, pod = self._ledger, self._request, self._ledger.pod_of(self._request.holder)
        is_plain = pod and pod.node is None and pod.node_rules.are_complete and not pod.member
        places = self._nodes_admitting(pod.node_rules) if pod and is_plain else request.places(ledger)
        soon_free = {node for key in ledger.leaving for node in ledger.nodes_of(key) if node in places}
        if any(self._grants_on(node, frozenset()) for node in soon_free):
            return []
        table = ledger.fleet([request.holder, *self._ignoring])
        if nodes_with_room(self._demand, table, rows := table.rows_of(places)):
            return []  # It waits for something else.
        most = _NODES_TRIED_FOR_A_MOVER if self._is_for_a_mover else _NODES_TRIED
        return list(islice(scatter.fewest_in_the_way(self._demand, table, rows), most))

    def plan_on(self, node: str, most: int) -> Displace | None:
        ledger = self._ledger
        if self._memo.time.has_passed():
            return None
        movable = {pod.key: pod for pod in ledger.device_pods_on[node] if self._is_movable(pod, node)}
        tenants = [Tenant[Holder](key, 0, ledger.holdings_on(node)[key], pod.created) for key, pod in movable.items()]
        shapes: dict[Holder, object] = {key: self._shape_of(pod) for key, pod in movable.items()}
        for _ in range(_SETS_TRIED):
            tenants = [each for each in tenants if shapes[each.key] not in self._memo.homeless]
            chosen = victims.choose(tenants, lambda keys: self._grants_on(node, keys) is not None)
            if not chosen or len(chosen) > most or self._memo.time.has_passed():
                return None
            movers = [pod for each in sorted(chosen, key=lambda e: -e.memory_mib) if (pod := ledger.pod_of(each.key))]
            outcome = self._rehouse(node, movers, most)
            if isinstance(outcome, Displace):
                return outcome
            tenants = [each for each in tenants if each.key != outcome.key]
        return None

    def _rehouse(self, node: str, movers: list[PodRecord], most: int) -> Displace | PodRecord:
        """The plan, or the first pod for which there is no place."""
        ledger, holder, keys = self._ledger, self._request.holder, frozenset[Holder](pod.key for pod in movers)
        earmark = Earmark(holder, node, self._grants_on(node, keys) or (), keys, is_presumed=True)
        trial, places = Trial(ledger), list[Earmark]()
        for key in keys:
            trial.remove(key)
        for_whom = ledger.pod_of(holder) if self._is_for_a_mover else None
        kept = self._place_of(for_whom, earmark) if for_whom else [earmark]
        for each in kept:
            trial.set_earmark(each.holder, each)
        for at, pod in enumerate(movers):
            spare = most - len(places) - len(movers[at:])
            if not (found := self._places_for(trial, pod, node, spare)):
                if not places and spare and pod.node_rules.are_complete and not self._memo.time.has_passed():
                    self._memo.homeless.add(self._shape_of(pod))
                return pod
            places += found
            for place in found:
                trial.remove(vacancies.predecessor(place))
                trial.set_earmark(place.holder, place)
        grounds: dict[Holder, Ground] = {
            vacancies.predecessor(each): Moved(
                each.node, sum(held.memory_mib for e in each.grants for held in e.devices)
            )
            for each in places
        }
        return Displace(holder, replace(earmark, victims=frozenset(grounds), grounds=grounds), tuple(places))

    def _places_for(self, trial: Trial, pod: PodRecord, node: str, spare_moves: int) -> list[Earmark]:
        """Its own; and if it gets that only once others have moved in turn, theirs."""
        rules = pod.node_rules
        request = Request(
            pod.key, self._demand_of(pod), {}, self._nodes_admitting(rules) if rules.are_complete else [node]
        )
        promise: Hold | Earmark | None = (
            next(iter(offer.holds), None) if (offer := request.offer(trial, self._placer)) else None
        )
        further: tuple[Earmark, ...] = ()
        if promise is None and self._may_chain and spare_moves > 0 and not self._memo.time.has_passed():
            mover = _Mover(trial, request, self._placer, (), self._priority, self._memo, True)
            plans = (mover.plan_on(each, spare_moves) for each, _ in mover.nodes())
            promise, further = next(((each.earmark, each.vacancies) for each in plans if each), (None, ()))
        taker = self._request.holder
        places = (*self._place_of(pod, promise), *further) if promise else ()
        return [replace(each, vacancy=replace(each.vacancy, moved_for=taker)) for each in places if each.vacancy]

    def _place_of(self, pod: PodRecord, promise: Hold | Earmark) -> list[Earmark]:
        if pod.lineage is None:
            return []
        vacancy = Vacancy(pod.lineage, pod.priority, pod.host, vacancies.replicas_now(self._ledger, pod.lineage))
        key = VacancyKey(pod.key.namespace, pod.key.uid)
        return [Earmark(key, promise.node, promise.grants, frozenset(), vacancy=vacancy)]

    def _grants_on(self, node: str, without: frozenset[Holder]) -> tuple[Grant, ...] | None:
        ledger, demand = self._ledger, self._demand
        gone = {self._request.holder, *self._ignoring, *ledger.departing(node), *without}
        if demand.minds_host and not demand.host.fits_in(ledger.spare_host(node, gone)):
            return None
        placement = fit(demand, ledger.view(node, gone))
        return placement.grants if placement else None

    def _is_movable(self, pod: PodRecord, node: str) -> bool:
        """Only our scheduler can be made to put the replacement where its room is kept."""
        ledger = self._ledger
        is_replaced = pod.lineage and pod.scheduler == names.SCHEDULER and pod.key in ledger.holdings_on(node)
        is_busy = pod.member or pod.key in ledger.cooling or pod.key in ledger.earmarks_against
        is_shielded = pod.priority > self._priority or not pod.movable or parties.is_untouchable(ledger, pod)
        return bool(is_replaced) and not (is_busy or is_shielded)

    def _demand_of(self, pod: PodRecord) -> Demand:
        colocate = pod.colocates
        return Demand(pods.own_asks(self._ledger, pod), colocate, pod.totals, host=pod.host, minds_host=True)

    def _shape_of(self, pod: PodRecord) -> object:
        return repr(self._demand_of(pod)), pod.node_rules, pod.key.namespace, self._may_chain

    def _nodes_admitting(self, rules: NodeRules) -> frozenset[str]:
        if rules not in self._memo.admitted:
            ledger = self._ledger
            self._memo.admitted[rules] = frozenset(
                name for name in ledger.our_nodes() if rules.admit(ledger.view(name))
            )
        return self._memo.admitted[rules]

"""Hands out room: to the pod that the scheduler asks about, and to those that wait.

Nothing here awaits, so a check and the hold that follows it are one step. That is why there is no lock.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

from gpuslice_crds import names
from gpuslice_crds.base import READY, find_condition
from gpuslice_operator.claims import holds, pods, precedence, preemption, reservations, waiting_list
from gpuslice_operator.claims.earmarks import Earmarks
from gpuslice_operator.claims.outcomes import Claim, Need, Offer
from gpuslice_operator.claims.waiting_list import Waiter
from gpuslice_operator.ledger.keys import AllocationKey, Holder, Key, NodeKey, PodKey, key_of
from gpuslice_operator.ledger.ledger import Ledger
from gpuslice_operator.ledger.promises import Earmark, Hold
from gpuslice_operator.ledger.store import Changes
from gpuslice_operator.placement.demand import Ask, Demand
from gpuslice_operator.placement.fleet import NodeView, Why
from gpuslice_operator.placement.place import Placer

HOLD_SECONDS = 15.0
"""How long room is kept for a pod that the scheduler has yet to bind."""
_CLAIM_SECONDS = 600.0
"""How much longer, if the pod has claims. It is how long kube-scheduler waits for a volume to be made."""
_FRESH_SECONDS = 10.0
"""Nobody is evicted on the strength of an older word from the scheduler that a pod could use the node."""
_MAX_ROUNDS = 20
"""One round's holds are the next one's changes. A few settle it; the limit keeps a bug from hanging the operator."""


@dataclass(slots=True)
class _Call:
    """The scheduler's last question about a pod that it has yet to bind."""

    candidates: frozenset[str]
    at: float = 0
    told: Why | None = None
    awaits_claims: bool = False
    """Whether the scheduler has our answer, and has neither come to bind the pod nor said that it failed."""
    earlier_error: str | None = None


class Broker:
    def __init__(self, ledger: Ledger, placer: Placer) -> None:
        self.ledger = ledger
        self.wake_ups: dict[PodKey, str] = {}
        """Pods that the scheduler should try again, each with a new value for its annotation."""
        self._placer = placer
        self._learned: set[Holder] = set()
        self._waiting: dict[Holder, Waiter] = {}
        self._calls: dict[Holder, _Call] = {}
        self._offered: dict[str, NodeView] = {}
        """Each node as the waiting list last saw it."""
        self._changed_since_tick: set[str] = set()
        self._earmarks = Earmarks(ledger, self._claim_if_waiting)
        self._to_reconcile: set[Key] = set()

    # The scheduler's questions

    def consider(self, key: PodKey, candidates: Collection[str], now: float) -> tuple[str, ...] | Why:
        """Answers with the nodes to choose from, the best first, and holds the best."""
        self.settle(now)  # Those that already wait come first.
        self.wake_ups.pop(key, None)
        pod = self.ledger.pods.get(key)
        if pod is None or pod.node or pod.deleting:
            return Why("NotPending", "the pod no longer waits for a node")
        if not pod.wants_devices:
            return tuple(candidates)

        call = self._calls[key] = _Call(_shared(frozenset(candidates)), now)
        claim = self._claim(key)
        if offer := self._offer(claim, ignoring=holds.earmarked_beside(self.ledger, self.ledger.holds.get(key))):
            self._grant(offer, now)
            call.awaits_claims, call.earlier_error = pod.has_claims, pod.scheduler_error
            if isinstance(claim, Need) and not claim.on_behalf_of and self.ledger.scores_differ_for(key):
                return tuple(dict.fromkeys([*offer.nodes, *claim.nodes_with_room(self.ledger)]))
            return offer.nodes
        self.ledger.set_hold(key, None)
        self._waiting[key] = waiting_list.waiter_of(self.ledger, key, claim)
        self._earmarks.renew(key)
        self._preempt(self._waiting[key], now)
        call.told = self.why_not(claim)
        return call.told

    def confirm(self, key: PodKey, node: str, now: float) -> Why | None:
        """Checks the node that the scheduler really chose, and moves the hold there."""
        self.settle(now)
        hold, pod = self.ledger.holds.get(key), self.ledger.pods.get(key)
        if hold and hold.node == node and pod and not (pod.node or pod.names) and holds.is_usable(self.ledger, hold):
            self.ledger.holds.put(key, replace(hold, expires=now + HOLD_SECONDS))  # No sum depends on the time.
            self._end_wait_for_claims(key)
            return None
        earlier = self._calls.get(key)
        answer = self.consider(key, [node], now)
        self._end_wait_for_claims(key)
        if earlier and key in self._calls:
            self._calls[key].candidates = earlier.candidates
            self._review(key)
        return answer if isinstance(answer, Why) else None

    def after_evictions(self, key: PodKey, victims: Mapping[str, Collection[PodKey]], now: float) -> list[Earmark]:
        """The nodes that we would not refuse, were the scheduler to evict these pods, and whom we would evict too."""
        self.settle(now)
        pod, plans = self.ledger.pods.get(key), []
        for node, evicted in victims.items():
            claim = pods.claim(self.ledger, pod, [node]) if pod else None
            if isinstance(claim, Need):
                ignoring = [*evicted, *precedence.behind(self.ledger, key)]
                plan = preemption.plan_on(self.ledger, claim, node, ignoring)
                plans += [plan or Earmark(key, node, ())] if plan or self._offer(claim, None, ignoring) else []
            elif pod and not isinstance(claim, Why):
                plans.append(Earmark(key, node, ()))
        return plans

    # The operator's

    def why_not(self, claim: Claim) -> Why:
        if not isinstance(claim, Need):
            return claim if isinstance(claim, Why) else Why("Waiting", "the pod is being given its slice")
        why = claim.why_not(self.ledger, precedence.behind(self.ledger, claim.holder))
        if claim.on_behalf_of and isinstance(claim.holder, AllocationKey):
            return Why(why.reason, f"GPUAllocation {claim.holder.name} cannot move to the pod: it {why.message}")
        return precedence.told(why, self.ledger.earmarks.get(claim.holder))

    def settle(self, now: float) -> None:
        """Acts on all that has changed in the ledger."""
        for _ in range(_MAX_ROUNDS):
            changes = self.ledger.take_changes()
            if not (changes.holders or changes.nodes or changes.quotas):
                return
            concerned = self._concerned_by(changes)
            for holder in concerned:
                self._review(holder)
            self._serve_waiters(concerned, self._gained(changes.nodes), now)
            for earmark in [each for node in changes.nodes for each in self.ledger.earmarks_on[node]]:
                if self._earmarks.renew(earmark.holder) is None and earmark.victims and earmark.holder in self._waiting:
                    self._preempt(self._waiting[earmark.holder], now)  # Say, a disruption budget shields a victim.
            self._changed_since_tick |= changes.nodes
            self._to_reconcile.update(concerned, changes.quotas, map(NodeKey, changes.nodes))

    def tick(self, now: float) -> None:
        """Call it every second or so."""
        ledger = self.ledger
        for hold in list(ledger.holds.values()):
            if isinstance(hold.holder, PodKey) and self._has_lapsed(hold, now):
                ledger.set_hold(hold.holder, None)
                self._send_back(hold.holder, now)
        self.settle(now)
        changed, self._changed_since_tick = self._changed_since_tick, set()
        if self._earmarks.is_worth_trying_again(bool(changed), now):
            lowest = min(ledger.placed_at_priority.groups(), default=None)
            for waiter in sorted(w for w in self._waiting.values() if lowest is not None and -w.rank.urgency > lowest):
                self._preempt(waiter, now)
        # Messages follow at this pace, not at that of every change.
        for holder in self._waiting.keys() - self._calls.keys() if changed else ():
            pod = ledger.pods.get(holder) if isinstance(holder, PodKey) else None
            if pod is None or pod.node is None or pod.node in changed or holder.namespace in ledger.quotas_in:
                self._to_reconcile.add(holder)
        self._to_reconcile.update(key_of(e) for node in ledger.vacating_on.groups() for e in ledger.vacating_on[node])

    def recall_unscheduled(self, now: float) -> None:
        """After a start the waiting list is empty, while the scheduler still has the refused pods parked."""
        for pod in self.ledger.pods.values():
            if pod.wants_devices and pod.node is None and pod.scheduler == names.SCHEDULER and not pod.gates:
                self._wake(pod.key, now)

    def take_work(self) -> set[Key]:
        """The keys that may need a write."""
        keys, self._to_reconcile = self._to_reconcile, set()
        return keys.union(self._earmarks.take_changed())

    def waiting_reasons(self) -> Counter[str]:
        """The waiting list, by the reason that each was last given."""

        def reason(holder: Holder) -> str:
            if (call := self._calls.get(holder)) and call.told:
                return call.told.reason
            conditions = (find_condition(each.status.conditions, READY) for each in self.ledger.held_by[holder])
            return next((each.reason for each in conditions if each and not each.holds), "Waiting")

        return Counter(map(reason, self._waiting))

    # Who needs what

    def _concerned_by(self, changes: Changes) -> set[Holder]:
        concerned = {each for holder in changes.holders for each in self._with_dependants(holder)}
        if namespaces := {key.namespace for key in changes.quotas}:
            concerned.update(holder for holder in self._waiting if holder.namespace in namespaces)
        return concerned

    def _with_dependants(self, holder: Holder) -> Iterator[Holder]:
        yield holder
        if isinstance(holder, AllocationKey):
            yield from (pod.key for pod in self.ledger.pods_naming[holder])

    def _review(self, holder: Holder) -> None:
        """Drops a promise that has served its purpose, and puts the holder on the waiting list or takes it off."""
        if isinstance(holder, PodKey):
            self._review_pod(holder)
        elif (reservation := self.ledger.allocations.get(holder)) is None:
            self._learned.discard(holder)
        elif not reservations.is_template(reservation):
            self._learn(holder, Demand((Ask(reservation.spec),)))
        hold = self.ledger.holds.get(holder)
        if hold and (kept := holds.still_held(self.ledger, hold)) != hold:
            self.ledger.set_hold(holder, kept)
        if holder not in self.ledger.holds and (claim := self._claim(holder)) is not None:
            self._waiting[holder] = waiting_list.waiter_of(self.ledger, holder, claim)
        else:
            self._waiting.pop(holder, None)
        self._earmarks.renew(holder)

    def _review_pod(self, key: PodKey) -> None:
        pod = self.ledger.pods.get(key)
        if pod is None or pod.node or not pod.wants_devices:
            self._calls.pop(key, None)
            self.wake_ups.pop(key, None)
        elif key in self._calls and pod.scheduler_error != self._calls[key].earlier_error:
            self._end_wait_for_claims(key)
        if pod is None or not pod.wants_devices:
            self._learned.discard(key)
        elif key not in self._learned:
            self._learn(key, Demand(pods.own_asks(self.ledger, pod), host=pod.host))
            if pod.preempting_on and not pod.gates:
                # We have restarted. It keeps its place there, and evicts nobody on its annotation's word.
                if pod.node is None:
                    self._calls.setdefault(key, _Call(frozenset([pod.preempting_on])))
                self.ledger.set_earmark(key, Earmark(key, pod.preempting_on, (), frozenset()))

    def _learn(self, holder: Holder, demand: Demand) -> None:
        if holder not in self._learned and demand.asks:
            self._learned.add(holder)
            self._placer.learn(demand)

    def _claim(self, holder: Holder) -> Claim:
        if isinstance(holder, AllocationKey):
            reservation = self.ledger.allocations.get(holder)
            return reservations.claim(self.ledger, reservation) if reservation and not reservation.pod_uid else None
        pod = self.ledger.pods.get(holder)
        if pod and pod.guided and not pods.own_asks(self.ledger, pod):
            return pods.claim(self.ledger, pod, pods.guided_to(self.ledger, pod))
        call = self._calls.get(holder)
        if pod is None or (pod.node is None and call is None):
            return None
        if pod.node and pod.names and not pods.own_asks(self.ledger, pod):
            return None  # It is let in by its reservation, which also moves for it.
        return pods.claim(self.ledger, pod, call.candidates if call else ())

    def _claim_if_waiting(self, holder: Holder) -> Claim:
        return self._claim(holder) if holder in self._waiting else None

    # Serving

    def _gained(self, changed: set[str]) -> set[str]:
        if not self._waiting:
            for node in changed:
                self._offered.pop(node, None)
            return set()
        views = {node: self.ledger.view(node) for node in changed}
        gained = {node for node, view in views.items() if waiting_list.has_gained(self._offered.get(node), view)}
        self._offered |= views
        return gained

    def _serve_waiters(self, concerned: set[Holder], gained: set[str], now: float) -> None:
        """Those that are not concerned themselves have already failed on all but the nodes that have gained."""
        ledger = self.ledger
        waiters = self._waiting.values() if gained else filter(None, map(self._waiting.get, concerned))
        free_mib = waiting_list.most_free_mib(map(ledger.view, gained))
        largest_mib = max(
            (device.allocatable_mib for node in gained for device in ledger.view(node).devices), default=0
        )
        failed: set[object] = set()
        starving_tried = 0
        for waiter in sorted(waiters):
            holder = waiter.holder
            is_special = holder in concerned or holder in ledger.earmarks
            if holder not in self._waiting or (waiter.likeness in failed and not is_special):
                continue
            # What a namespace frees on one node, its quota lets it use on any other.
            within = None if holder in concerned or holder.namespace in ledger.quotas_in else gained
            if (within is None or waiter.least_mib <= free_mib) and self._serve(holder, within, now):
                free_mib = waiting_list.most_free_mib(map(ledger.view, gained)) if len(gained) < 16 else free_mib
                continue
            if waiter.likeness is not None and not is_special:
                failed.add(waiter.likeness)
            if holder in concerned and holder not in self._calls:
                self._preempt(waiter, now)
            may_starve = (
                waiter.likeness is not None and waiter.least_mib <= largest_mib and holder not in ledger.earmarks
            )
            if may_starve and (starving_tried := starving_tried + 1) <= precedence.MOST_KEPT_FOR_THE_STARVED:
                self._earmarks.put(holder, precedence.against_starvation(ledger, self._claim(holder), gained))

    def _serve(self, holder: Holder, within: Collection[str] | None, now: float) -> bool:
        claim = self._claim(holder)
        offer = self._offer(claim, within)
        if offer:
            self._grant(offer, now)
        if isinstance(holder, PodKey) and (call := self._calls.get(holder)):
            # Only the scheduler can rewrite the reason that a pod shows, so a new one is worth a wake-up too.
            told_another = isinstance(claim, Why) and call.told != claim
            if offer or told_another:
                self._wake(holder, now)
            if isinstance(claim, Why):
                call.told = claim
        return offer is not None

    def _offer(
        self, claim: Claim, within: Collection[str] | None = None, ignoring: Collection[Holder] = ()
    ) -> Offer | None:
        if not isinstance(claim, Need):
            return claim if isinstance(claim, Offer) else None
        offer = claim.offer(self.ledger, self._placer, within, ignoring)
        if offer is None and (behind := precedence.behind(self.ledger, claim.holder)):
            return claim.offer(self.ledger, self._placer, within, [*ignoring, *behind])
        return offer

    def _preempt(self, waiter: Waiter, now: float) -> None:
        holder, plan = waiter.holder, self._earmarks.preemption_for(waiter)
        if plan is None or not isinstance(holder, PodKey):
            return
        if holder in self._calls and now > self._calls[holder].at + _FRESH_SECONDS:
            self._send_back(holder, now)
        else:
            self._earmarks.put(holder, plan)

    def _grant(self, offer: Offer, now: float) -> None:
        for hold in offer.holds:
            expires = now + HOLD_SECONDS if hold.holder in self._calls else None
            self.ledger.set_hold(hold.holder, replace(hold, expires=expires))
            self.ledger.set_earmark(hold.holder, None)
            self._waiting.pop(hold.holder, None)
            self._to_reconcile.add(hold.holder)

    def _has_lapsed(self, hold: Hold, now: float) -> bool:
        call = self._calls.get(hold.holder)
        return hold.expires is not None and hold.expires + _CLAIM_SECONDS * bool(call and call.awaits_claims) <= now

    def _end_wait_for_claims(self, key: PodKey) -> None:
        if call := self._calls.get(key):
            call.awaits_claims = False

    def _wake(self, key: PodKey, now: float) -> None:
        self.wake_ups[key] = f"{now:.6f}"
        self._to_reconcile.add(key)

    def _send_back(self, key: PodKey, now: float) -> None:
        """The pod leaves the list, or it could keep room from others for ever. The scheduler may bring it back."""
        self._calls.pop(key, None)
        self._review(key)
        self._wake(key, now)


@lru_cache(maxsize=32)
def _shared(nodes: frozenset[str]) -> frozenset[str]:
    """Thousands of waiting pods then keep one set of names between them."""
    return nodes

"""Hands out room: to the pod that the scheduler asks about, and to those that wait.

Nothing here awaits, so a check and the hold that follows it are one step. That is why there is no lock.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace

from gpuslice_crds import names
from gpuslice_crds.base import READY, find_condition
from gpuslice_operator.claims import pods, reservations
from gpuslice_operator.claims.outcomes import Claim, Need, Offer
from gpuslice_operator.ledger.keys import AllocationKey, Holder, Key, NodeKey, PodKey
from gpuslice_operator.ledger.ledger import Hold, Ledger
from gpuslice_operator.placement.fleet import NodeView, Why
from gpuslice_operator.placement.policies import Policy

HOLD_SECONDS = 15.0
"""How long room is kept for a pod that the scheduler has yet to bind."""
_MAX_ROUNDS = 20
"""One round's holds are the next one's changes. Three settle it; the limit keeps a bug from hanging the operator."""


class Broker:
    def __init__(self, ledger: Ledger, policy: Policy) -> None:
        self.ledger = ledger
        self.wake_ups: dict[PodKey, str] = {}
        """Pods that the scheduler should try again, each with a new value for its annotation."""
        self._policy = policy
        self._waiting: set[Holder] = set()
        self._candidates: dict[PodKey, frozenset[str]] = {}
        """The nodes that the scheduler last offered each pod that it has yet to bind."""
        self._told: dict[PodKey, Why] = {}
        self._offered: dict[str, NodeView] = {}
        """Each node as the waiting list last saw it."""
        self._numbers_changed = False
        self._to_reconcile: set[Key] = set()

    def consider(self, key: PodKey, candidates: Collection[str], now: float) -> tuple[str, ...] | Why:
        """Answers the scheduler with the nodes that have room, the best first, and holds the best."""
        self.settle(now)  # Those that already wait come first.
        self.wake_ups.pop(key, None)
        pod = self.ledger.pods.get(key)
        if pod is None or pod.node or pod.deleting:
            return Why("NotPending", "the pod no longer waits for a node")
        if not pod.wants_devices:
            return tuple(candidates)

        self._candidates[key] = frozenset(candidates)
        claim = self._claim(key)
        if offer := self._offer(claim):
            self._grant(offer, now)
            return offer.nodes
        self.ledger.set_hold(key, None)
        self._waiting.add(key)
        self._told[key] = self.why_not(claim)
        return self._told[key]

    def confirm(self, key: PodKey, node: str, now: float) -> Why | None:
        """Checks the node that the scheduler really chose, and moves the hold there."""
        candidates = self._candidates.get(key)
        answer = self.consider(key, [node], now)
        if candidates and key in self._candidates:
            self._candidates[key] = candidates
        return answer if isinstance(answer, Why) else None

    def why_not(self, claim: Claim) -> Why:
        if isinstance(claim, Need):
            why = claim.why_not(self.ledger)
            if claim.on_behalf_of and isinstance(claim.holder, AllocationKey):
                return Why(why.reason, f"GPUAllocation {claim.holder.name} cannot move to the pod: it {why.message}")
            return why
        return claim if isinstance(claim, Why) else Why("Waiting", "the pod is being given its slice")

    def settle(self, now: float) -> None:
        """Acts on all that has changed in the ledger."""
        for _ in range(_MAX_ROUNDS):
            changes = self.ledger.take_changes()
            if not changes.holders and not changes.nodes:
                return
            concerned = {each for holder in changes.holders for each in self._with_dependants(holder)}
            for holder in concerned:
                self._review(holder)
            changed = {node for node in changes.nodes if self._offered.get(node) != self.ledger.view(node)}
            self._offered |= {node: self.ledger.view(node) for node in changed}
            self._numbers_changed |= bool(changed)
            for holder in sorted(self._waiting if changed else self._waiting & concerned, key=self._rank):
                self._serve(holder, None if holder in concerned else changed, now)
            self._to_reconcile |= concerned | set(map(NodeKey, changes.nodes))

    def tick(self, now: float) -> None:
        """Call it every second or so."""
        for hold in list(self.ledger.holds.values()):
            if isinstance(hold.holder, PodKey) and hold.expires is not None and hold.expires <= now:
                # The pod leaves the list, or it could keep the room from others for ever. If it still can be
                # scheduled, this last call brings it back.
                self.ledger.set_hold(hold.holder, None)
                self._candidates.pop(hold.holder, None)
                self._wake(hold.holder, now)
        self.settle(now)
        if self._numbers_changed:  # Messages follow at this pace, not at that of every change.
            self._to_reconcile |= self._waiting - self._candidates.keys()
            self._numbers_changed = False

    def recall_unscheduled(self, now: float) -> None:
        """After a start the waiting list is empty, while the scheduler still has the refused pods parked."""
        for pod in self.ledger.pods.values():
            if pod.wants_devices and pod.node is None and pod.scheduler == names.SCHEDULER:
                self._wake(pod.key, now)

    def take_work(self) -> set[Key]:
        """The keys that may need a write."""
        keys, self._to_reconcile = self._to_reconcile, set()
        return keys

    def waiting_reasons(self) -> Counter[str]:
        """The waiting list, by the reason that each was last given."""

        def reason(holder: Holder) -> str:
            if isinstance(holder, PodKey) and holder in self._told:
                return self._told[holder].reason
            conditions = (find_condition(each.status.conditions, READY) for each in self.ledger.held_by[holder])
            return next((each.reason for each in conditions if each and not each.holds), "Waiting")

        return Counter(map(reason, self._waiting))

    def _with_dependants(self, holder: Holder) -> Iterator[Holder]:
        yield holder
        if isinstance(holder, AllocationKey):
            yield from (pod.key for pod in self.ledger.pods_naming[holder])

    def _review(self, holder: Holder) -> None:
        """Drops a hold that has served its purpose, and puts the holder on the waiting list or takes it off."""
        if isinstance(holder, PodKey):
            pod = self.ledger.pods.get(holder)
            if pod is None or pod.node or not pod.wants_devices:
                for memory in (self._candidates, self._told, self.wake_ups):
                    memory.pop(holder, None)
        hold = self.ledger.holds.get(holder)
        if hold and (kept := self._still_held(hold)) != hold:
            self.ledger.set_hold(holder, kept)
        if holder not in self.ledger.holds and self._claim(holder) is not None:
            self._waiting.add(holder)
        else:
            self._waiting.discard(holder)

    def _still_held(self, hold: Hold) -> Hold | None:
        if isinstance(hold.holder, AllocationKey):
            reservation = self.ledger.allocations.get(hold.holder)
            return hold if reservation and reservations.awaits(self.ledger, reservation, hold) else None
        pod = self.ledger.pods.get(hold.holder)
        if pod is None or not pod.wants_devices:
            return None
        if pod.node is None:
            return hold if not pod.guided or pods.has_its_turn(self.ledger, pod, hold) else None
        return replace(hold, expires=None) if pods.awaits(self.ledger, pod, hold) else None

    def _claim(self, holder: Holder) -> Claim:
        if isinstance(holder, AllocationKey):
            reservation = self.ledger.allocations.get(holder)
            return reservations.claim(self.ledger, reservation) if reservation and not reservation.pod_uid else None
        pod = self.ledger.pods.get(holder)
        if pod and pod.guided and not pods.own_asks(self.ledger, pod):
            return pods.claim(self.ledger, pod, pods.guided_to(self.ledger, pod))
        if pod is None or (pod.node is None and holder not in self._candidates):
            return None
        if pod.node and not pods.own_asks(self.ledger, pod):
            return None  # It is let in by its reservation, which also moves for it.
        return pods.claim(self.ledger, pod, self._candidates.get(holder, ()))

    def _offer(self, claim: Claim, within: Collection[str] | None = None) -> Offer | None:
        if isinstance(claim, Need):
            return claim.offer(self.ledger, self._policy, within)
        return claim if isinstance(claim, Offer) else None

    def _serve(self, holder: Holder, within: Collection[str] | None, now: float) -> None:
        if holder not in self._waiting:
            return
        claim = self._claim(holder)
        offer = self._offer(claim, within)
        if offer:
            self._grant(offer, now)
        if isinstance(holder, PodKey) and holder in self._candidates:
            # Only the scheduler can rewrite the reason that a pod shows, so a new one is worth a wake-up too.
            told_another = isinstance(claim, Why) and self._told.get(holder) != claim
            if offer or told_another:
                self._wake(holder, now)
            if isinstance(claim, Why):
                self._told[holder] = claim

    def _grant(self, offer: Offer, now: float) -> None:
        for hold in offer.holds:
            expires = now + HOLD_SECONDS if hold.holder in self._candidates else None
            self.ledger.set_hold(hold.holder, replace(hold, expires=expires))
            self._waiting.discard(hold.holder)
            self._to_reconcile.add(hold.holder)

    def _wake(self, key: PodKey, now: float) -> None:
        self.wake_ups[key] = f"{now:.6f}"
        self._to_reconcile.add(key)

    def _rank(self, holder: Holder) -> tuple[int, str, str]:
        if isinstance(holder, PodKey):
            pod = self.ledger.pods[holder]
            return -pod.priority, pod.created, pod.name
        reservation = self.ledger.allocations[holder]
        priority = self.ledger.priorities.get(reservation.spec.priority_class_name or "", 0)
        return -priority, reservation.metadata.creation_timestamp, holder.name

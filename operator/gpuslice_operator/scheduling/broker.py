"""Keeps the queue in step with the ledger, runs a cycle whenever something is due, and applies its plan.

Nothing here awaits, so a check and the hold that follows it are one step. That is why there is no lock.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from gpuslice_crds import names
from gpuslice_crds.base import READY, find_condition
from gpuslice_crds.reasons import Reason
from gpuslice_operator.ledger.keys import AllocationKey, Holder, Key, NodeKey, PodKey, key_of
from gpuslice_operator.ledger.ledger import Ledger
from gpuslice_operator.ledger.promises import Earmark, Hold
from gpuslice_operator.ledger.store import Changes
from gpuslice_operator.ledger.trial import Trial
from gpuslice_operator.placement import wording
from gpuslice_operator.placement.demand import Ask, Demand
from gpuslice_operator.placement.fleet import Why
from gpuslice_operator.placement.place import Placer
from gpuslice_operator.scheduling import (
    effort,
    holds,
    host_pods,
    pods,
    precedence,
    preemption,
    reservations,
    wants,
)
from gpuslice_operator.scheduling.cycle import Plan, cycle, room_for
from gpuslice_operator.scheduling.effort import Clock, Deadline
from gpuslice_operator.scheduling.messages import Messages
from gpuslice_operator.scheduling.queue import Call, Due, Entry, Queue, entry_of, rank_of
from gpuslice_operator.scheduling.requests import Request, Want
from gpuslice_operator.scheduling.verdicts import Displace, Place, SendBack, Verdict, Wait, enact

HOLD_SECONDS = 15.0
"""How long room is kept for a pod that the scheduler has yet to bind."""
PROTECTED_SECONDS = 15.0
"""How long an eviction that was refused is not tried again."""
_PATIENCE_SECONDS = 600.0
"""How much longer a hold lasts while the scheduler waits for a pod's volumes, which is its own limit. Also if pods were
evicted for the hold: an outage of the scheduler must not make that happen twice."""
_MAX_ROUNDS = 20
"""One round's holds are the next one's changes. A few settle it; the limit keeps a bug from hanging the operator."""


class Broker:
    def __init__(self, ledger: Ledger, placer: Placer, clock: Clock = effort.stopped) -> None:
        """With a `clock` that runs, work is bounded, and `catch_up` must be called in each turn of the event loop."""
        self.ledger = ledger
        self.wake_ups: dict[PodKey, str] = {}
        """Pods that the scheduler should try again, each with a new value for its annotation."""
        self._placer = placer
        self._clock = clock
        self._seconds_left = effort.TURN_SECONDS
        self._queue = Queue()
        self._messages = Messages()
        self._learned: set[Holder] = set()
        self._fleet_has_changed = False
        self._protected_since: float | None = None
        self._to_reconcile: set[Key] = set()

    # The scheduler's questions

    def consider(self, key: PodKey, candidates: Collection[str], now: float) -> tuple[str, ...] | Why:
        """Answers with the nodes to choose from, the best first, and holds the best."""
        self.settle(now)  # Those that already wait come first.
        ledger, queue = self.ledger, self._queue
        self.wake_ups.pop(key, None)
        pod = ledger.pods.get(key)
        if pod is None or pod.node or pod.deleting:
            return wording.NOT_PENDING
        if not pod.wants_devices and pod.scheduler != names.HOST_SCHEDULER:
            return tuple(candidates)

        call = queue.calls[key] = Call(_shared(frozenset(candidates)), now)
        if not pod.wants_devices:
            verdict, nodes = host_pods.verdict_on(ledger, pod, call.candidates, self._placer)
            self._apply(Plan([verdict]), now, asked=key)
            if key not in ledger.holds:
                del queue.calls[key]
            return nodes
        want = self._want(key)
        request = want if isinstance(want, Request) else None
        due = Due(Entry(rank_of(ledger, key), key, request=request), call.candidates, everywhere=True)
        self._apply(cycle(ledger, [due], self._placer, Deadline(self._clock, 0)), now, asked=key)
        if hold := ledger.holds.get(key):
            if request and not request.on_behalf_of and ledger.scores_differ_for(key):
                return tuple(dict.fromkeys([hold.node, *request.nodes_with_room(ledger)]))
            return (hold.node,)
        queue.put(key, entry := entry_of(ledger, key, want))
        queue.mark_for_victims(ledger, entry)
        self._run(queue.take_due(now), now)
        call.told = self.why_not(want)
        return call.told

    def confirm(self, key: PodKey, node: str, now: float) -> Why | None:
        """Checks the node that the scheduler really chose, and moves the hold there."""
        self.settle(now)
        hold, pod, calls = self.ledger.holds.get(key), self.ledger.pods.get(key), self._queue.calls
        if hold and hold.node == node and pod and not (pod.node or pod.names) and holds.is_usable(self.ledger, hold):
            self._apply(Plan([Place(key, (hold,))]), now, asked=key)
            answer = None
        else:
            earlier, answer = calls.get(key), self.consider(key, [node], now)
            if earlier and key in calls:
                calls[key].candidates = earlier.candidates
                self._requeue(key)
        if key in calls:
            calls[key].is_patient = bool(pod and pod.preempting_on)
        return answer if isinstance(answer, Why) else None

    def after_evictions(self, key: PodKey, victims: Mapping[str, Collection[PodKey]], now: float) -> list[Earmark]:
        """The nodes that we would not refuse, were the scheduler to evict these pods, and whom we would evict too."""
        self.settle(now)
        pod, trial, plans = self.ledger.pods.get(key), Trial(self.ledger), list[Earmark]()
        deadline = Deadline(self._clock, 0).for_a_step()
        for node, evicted in victims.items() if pod else ():
            trial.roll_back()
            for victim in evicted:
                trial.remove(victim)
            want = pods.want(trial, self.ledger.pods[key], [node])
            if isinstance(want, Request):
                plan = preemption.plan_on(trial, want, node, precedence.behind(trial, key), deadline=deadline)
                plans += [plan or Earmark(key, node, ())] if plan or room_for(trial, want, self._placer, None) else []
            elif not isinstance(want, Why):
                plans.append(Earmark(key, node, ()))
            if deadline.has_passed():  # The scheduler proposes others at its next try.
                break
        return plans

    # The operator's

    def why_not(self, claim: Want) -> Why:
        return wants.why_not(self.ledger, claim)

    def settle(self, now: float) -> None:
        """Acts on all that has changed in the ledger."""
        ledger, queue = self.ledger, self._queue
        for _ in range(_MAX_ROUNDS):
            changes = ledger.take_changes()
            if not (changes.holders or changes.nodes or changes.quotas):
                return
            concerned = self._concerned_by(changes)
            for holder in concerned:
                self._review(holder, now)
            queue.mark_for_gains(ledger, changes.nodes)
            for earmark in (each for node in changes.nodes for each in ledger.earmarks_on[node]):
                if entry := queue.entries.get(earmark.holder):
                    queue.mark(Due(entry))
            self._run(queue.take_due(now), now)
            self._messages.note(changes)
            self._fleet_has_changed |= bool(changes.nodes)
            self._to_reconcile.update(concerned, changes.quotas, map(NodeKey, changes.nodes))

    def catch_up(self, now: float) -> bool:
        """Begins a turn of the event loop: settles, and goes on with the backlog. Returns whether any is left."""
        self._seconds_left = effort.TURN_SECONDS
        self.settle(now)
        if self._queue.backlog:
            self._seconds_left = effort.TURN_SECONDS  # Or a stream of changes would never let it move.
            self._run(self._queue.take_due(now, with_backlog=True), now)
            self.settle(now)
        return bool(self._queue.backlog)

    def tick(self, now: float) -> None:
        """Call it every second or so."""
        ledger, queue = self.ledger, self._queue
        lapsed = [key for key, hold in ledger.holds.items() if isinstance(key, PodKey) and self._has_lapsed(hold, now)]
        self._apply(Plan([SendBack(key) for key in lapsed]), now)
        self.settle(now)
        if self._end_protection(now) or self._fleet_has_changed:
            self._fleet_has_changed = False
            queue.expect_new_victims()
            lowest = min(ledger.placed_at_priority.groups(), default=None)
            for entry in (e for e in queue.entries.values() if lowest is not None and -e.rank.urgency > lowest):
                queue.mark_for_victims(ledger, entry)
            self._run(queue.take_due(now), now)
        self._to_reconcile.update(self._messages.take_outdated(ledger, queue))
        self._to_reconcile.update(key_of(e) for node in ledger.vacating_on.groups() for e in ledger.vacating_on[node])

    def recall_unscheduled(self, now: float) -> None:
        """After a start the queue is empty, while the scheduler still has the refused pods parked."""
        for pod in self.ledger.pods.values():
            if pod.wants_devices and pod.node is None and pod.scheduler == names.SCHEDULER and not pod.gates:
                self._wake(pod.key, now)

    def take_work(self) -> set[Key]:
        """The keys that may need a write."""
        keys, self._to_reconcile = self._to_reconcile, self._to_reconcile.intersection(self._queue.backlog)
        return keys - self._to_reconcile

    def defers(self, key: Key) -> bool:
        """Whether nothing should be written for it until a cycle has had time for it. `take_work` then has it."""
        if is_undecided := key in self._queue.backlog:
            self._to_reconcile.add(key)
        return is_undecided

    def only_waits(self, key: Key) -> bool:
        """Whether a write for it could do no more than explain."""
        return key in self._queue.entries and key not in self.ledger.earmarks

    def waiting_reasons(self) -> Counter[str]:
        """The queue, by the reason that each was last given."""

        def reason(holder: Holder) -> str:
            if (call := self._queue.calls.get(holder)) and call.told:
                return call.told.reason
            conditions = (find_condition(each.status.conditions, READY) for each in self.ledger.held_by[holder])
            return next((each.reason for each in conditions if each and not each.holds), Reason.WAITING)

        return Counter(map(reason, self._queue.entries))

    # Cycles

    def _run(self, queue: Sequence[Due], now: float) -> None:
        if queue and self._seconds_left <= 0:
            self._apply(Plan((), queue), now)
        elif queue:
            deadline = Deadline(self._clock, self._clock() + self._seconds_left)
            self._apply(cycle(self.ledger, queue, self._placer, deadline), now)
            self._seconds_left = deadline.at - self._clock()

    def _apply(self, plan: Plan, now: float, asked: PodKey | None = None) -> None:
        """`asked` is the pod about which the scheduler is asking, and which therefore needs no wake-up."""
        ledger, queue = self.ledger, self._queue
        for verdict in plan.verdicts:
            holder, earmark = verdict.holder, ledger.earmarks.get(verdict.holder)
            if isinstance(verdict, Place):
                verdict = Place(holder, tuple(self._begin(hold, now, asked) for hold in verdict.holds))
            enact(verdict, ledger)
            if earmark != ledger.earmarks.get(holder):
                self._to_reconcile.add(holder)
            if isinstance(holder, PodKey) and self._is_news_to_scheduler(verdict) and holder != asked:
                self._wake(holder, now)
            if isinstance(verdict, SendBack):
                queue.calls.pop(holder, None)
                self._requeue(holder)
        queue.note_no_victims(plan.no_victims)
        queue.leave_over(plan.left_over, plan.verdicts[-1].holder if plan.verdicts else None)

    def _begin(self, hold: Hold, now: float, asked: PodKey | None) -> Hold:
        """Takes its holder off the queue, and gives a pod that has yet to be bound a limited time."""
        holder, call = hold.holder, self._queue.calls.get(hold.holder)
        self._queue.put(holder, None)
        self._to_reconcile.add(holder)
        if call and isinstance(holder, PodKey):
            pod = self.ledger.pods[holder]
            call.is_patient = bool(pod.preempting_on) or (pod.has_claims and holder == asked)
            call.earlier_error = pod.scheduler_error
        return replace(hold, expires=now + HOLD_SECONDS if call else None)

    def _is_news_to_scheduler(self, verdict: Verdict) -> bool:
        """Only the scheduler can rewrite the reason that a pod shows, so a new one is worth a wake-up too."""
        call = self._queue.calls.get(verdict.holder)
        if call and isinstance(verdict, Wait) and verdict.why and verdict.why != call.told:
            call.told = verdict.why
            return True
        return isinstance(verdict, SendBack) or (call is not None and isinstance(verdict, Place))

    # Keeping up with the ledger

    def _concerned_by(self, changes: Changes) -> set[Holder]:
        reserved = (holder for holder in changes.holders if isinstance(holder, AllocationKey))
        concerned = changes.holders | {pod.key for holder in reserved for pod in self.ledger.pods_naming[holder]}
        if namespaces := {key.namespace for key in changes.quotas}:
            concerned.update(holder for holder in self._queue.entries if holder.namespace in namespaces)
        return concerned

    def _review(self, holder: Holder, now: float) -> None:
        """Ends a promise that has served its purpose, and puts the holder in the queue or takes it out."""
        ledger, queue = self.ledger, self._queue
        if isinstance(holder, PodKey):
            self._review_pod(holder, now)
        elif (reservation := ledger.allocations.get(holder)) is None:
            self._learned.discard(holder)
        elif not reservations.is_template(reservation):
            self._learn(holder, Demand((Ask(reservation.spec),)))
        hold = ledger.holds.get(holder)
        if hold and (kept := holds.still_held(ledger, hold)) != hold:
            self._apply(Plan([Place(holder, (kept,)) if kept else Wait(holder)]), now)
        if entry := self._requeue(holder):
            queue.mark(Due(entry, everywhere=True))
            if holder not in queue.calls:
                queue.mark_for_victims(ledger, entry)
        elif holder in ledger.earmarks:
            self._apply(Plan([Wait(holder)]), now)

    def _review_pod(self, key: PodKey, now: float) -> None:
        pod, calls = self.ledger.pods.get(key), self._queue.calls
        if pod is None or pod.node or not pod.wants_devices:
            calls.pop(key, None)
            self.wake_ups.pop(key, None)
        elif key in calls and pod.scheduler_error != calls[key].earlier_error:
            calls[key].is_patient = False
        if pod is None or not pod.wants_devices:
            self._learned.discard(key)
        elif key not in self._learned:
            self._learn(key, Demand(pods.own_asks(self.ledger, pod), host=pod.host))
            if pod.preempting_on and not pod.gates and key not in self.ledger.holds:
                # We have restarted. It keeps its place there, and evicts nobody on its annotation's word.
                if pod.node is None:
                    calls.setdefault(key, Call(frozenset([pod.preempting_on])))
                self._apply(Plan([Displace(key, Earmark(key, pod.preempting_on, (), frozenset()))]), now)

    def _requeue(self, holder: Holder) -> Entry | None:
        want = None if holder in self.ledger.holds else self._want(holder)
        self._queue.put(holder, entry := None if want is None else entry_of(self.ledger, holder, want))
        return entry

    def _want(self, holder: Holder) -> Want:
        return wants.of(self.ledger, holder, self._queue.candidates_of(holder))

    def _learn(self, holder: Holder, demand: Demand) -> None:
        if holder not in self._learned and demand.asks:
            self._learned.add(holder)
            self._placer.learn(demand)

    # Time

    def _has_lapsed(self, hold: Hold, now: float) -> bool:
        call = self._queue.calls.get(hold.holder)
        return hold.expires is not None and hold.expires + _PATIENCE_SECONDS * bool(call and call.is_patient) <= now

    def _end_protection(self, now: float) -> bool:
        """Of the pods whose eviction was refused."""
        if self.ledger.protected and self._protected_since is None:
            self._protected_since = now
        if is_due := self._protected_since is not None and now >= self._protected_since + PROTECTED_SECONDS:
            self.ledger.protected.clear()
            self._protected_since = None
        return is_due

    def _wake(self, key: PodKey, now: float) -> None:
        self.wake_ups[key] = f"{now:.6f}"
        self._to_reconcile.add(key)


@lru_cache(maxsize=32)
def _shared(nodes: frozenset[str]) -> frozenset[str]:
    """Thousands of waiting pods then keep one set of names between them."""
    return nodes

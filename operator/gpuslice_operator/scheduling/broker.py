"""Answers the scheduler and the reconcilers. The `Settler` under it keeps the queue, and runs the cycles."""

from collections import Counter
from collections.abc import Collection, Mapping
from functools import lru_cache

from gpuslice_crds import names
from gpuslice_crds.base import READY, find_condition
from gpuslice_crds.reasons import Reason
from gpuslice_crds.text import printable
from gpuslice_operator.ledger import ties
from gpuslice_operator.ledger.gangs import Gang
from gpuslice_operator.ledger.keys import Holder, Key, PodKey, key_of
from gpuslice_operator.ledger.ledger import Ledger
from gpuslice_operator.ledger.promises import Earmark
from gpuslice_operator.ledger.trial import Trial
from gpuslice_operator.placement import gang_wording, wording
from gpuslice_operator.placement.fleet import Why
from gpuslice_operator.placement.place import Placer
from gpuslice_operator.scheduling import (
    claims,
    effort,
    holds,
    host_pods,
    members,
    parties,
    pods,
    precedence,
    preemption,
    wants,
)
from gpuslice_operator.scheduling.cycle import Plan, cycle, room_for
from gpuslice_operator.scheduling.effort import Clock, Deadline
from gpuslice_operator.scheduling.queue import Call, Due, Entry, entry_of
from gpuslice_operator.scheduling.ranks import rank_of
from gpuslice_operator.scheduling.requests import Request, Want
from gpuslice_operator.scheduling.settler import HOLD_SECONDS as HOLD_SECONDS
from gpuslice_operator.scheduling.settler import Settler
from gpuslice_operator.scheduling.timers import PROTECTED_SECONDS as PROTECTED_SECONDS
from gpuslice_operator.scheduling.timers import Timers
from gpuslice_operator.scheduling.verdicts import Place, SendBack, Wait


class Broker(Settler):
    def __init__(self, ledger: Ledger, placer: Placer, clock: Clock = effort.stopped) -> None:
        super().__init__(ledger, placer, clock)
        self._timers = Timers(ledger)

    # The scheduler's questions

    def consider(self, key: PodKey, candidates: Collection[str], now: float) -> tuple[str, ...] | Why:
        """Answers with the nodes to choose from, the best first, and holds the best."""
        self.settle(now)  # Those that already wait come first.
        ledger, queue = self.ledger, self._queue
        self.wake_ups.pop(key, None)
        pod = ledger.pods.get(key)
        if pod is None or pod.node or pod.deleting:
            return wording.NOT_PENDING
        if gang := ledger.short_gang_of(key):
            return self._consider_member(key, gang, _shared(frozenset(candidates)), now)
        if not pod.wants_devices and pod.scheduler != names.HOST_SCHEDULER:
            return tuple(candidates)

        call = queue.calls[key] = Call(_shared(frozenset(candidates)), now)
        if not pod.wants_devices:
            verdict, nodes = host_pods.verdict_on(ledger, pod, call.candidates, self._placer)
            self._apply(Plan([verdict]), now, asked=key)
            if key not in ledger.holds:
                del queue.calls[key]
            return nodes
        want = self.want_of(key)
        request = want if isinstance(want, Request) else None
        due = Due(
            Entry(rank_of(ledger, key), key, request=request), call.candidates, everywhere=True, is_asked_about=True
        )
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
        answer: tuple[str, ...] | Why | None = None
        if hold and hold.node == node and pod and not (pod.node or pod.names) and holds.is_usable(self.ledger, hold):
            self._apply(Plan([Place(key, (hold,))]), now, asked=key)
        elif hold is None and (gang := self.ledger.short_gang_of(key)):
            answer = self._why_of(gang)
        else:
            earlier, answer = self._queue.candidates_of(key), self.consider(key, [node], now)
            if earlier is not None and key in calls:
                calls[key].candidates = earlier
                self._requeue(key)
        if key in calls:
            calls[key].is_patient = bool(pod and pod.preempting_on)
        return answer if isinstance(answer, Why) else None

    def after_evictions(self, key: PodKey, victims: Mapping[str, Collection[PodKey]], now: float) -> list[Earmark]:
        """The nodes that we would not refuse, were the scheduler to evict these pods, and whom we would evict too."""
        self.settle(now)
        if gang := self.ledger.short_gang_of(key):
            self._hear_of_evictions(key, gang, frozenset(victims), now)
            return []
        pod, trial, plans = self.ledger.pods.get(key), Trial(self.ledger), list[Earmark]()
        deadline = Deadline(self._clock, 0).for_a_step()
        for node, evicted in victims.items() if pod else ():
            if self._would_break_a_gang(evicted) or claims.would_stay_in_use(self.ledger, evicted):
                continue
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
        gang = self.ledger.short_gang_of(claim.holder) if isinstance(claim, Request) else None
        return self._why_of(gang) if gang else wants.why_not(self.ledger, claim)

    def tick(self, now: float) -> None:
        """Call it every second or so."""
        ledger, queue = self.ledger, self._queue
        lapsed = self._timers.lapsed_holds(queue.calls, now)
        lapsed += map(SendBack, self._steering.take_turned_down([each.holder for each in lapsed], now))
        for key in {gang.key for each in lapsed if (gang := ledger.short_gang_of(each.holder)) and not gang.has_begun}:
            self._musters[key].rest(now)
        self._apply(Plan([*lapsed, *self._timers.lapsed_vacancies(now)]), now)
        for steered in self._steering.outdated(queue.calls, now):
            queue.calls.pop(steered, None)
            self._review(steered, now)
            self._to_reconcile.add(steered)
        self.settle(now)
        has_changed, self._fleet_has_changed = self._timers.lift_restraints(now) or self._fleet_has_changed, False
        if has_changed:
            queue.expect_new_victims()
            lowest, are_others = (
                min(ledger.placed_at_priority.groups(), default=None),
                parties.others_may_give_way(ledger),
            )
            for entry in queue.entries.values():
                if are_others or (lowest is not None and -entry.rank.urgency > lowest):
                    queue.mark_for_victims(ledger, entry)
            self._to_reconcile.update(pod.key for pod in ledger.disbanding[True])
        for key in {*self._musters.take_due(now), *(self._musters if ledger.cpus_were_freed else ())}:
            if ledger.gang(key).is_short:
                self._mark_gang(key)
        ledger.cpus_were_freed = False
        self._run(queue.take_due(now), now)
        # A workload may be scaled down at any time.
        ledger.unread = {each for each in ledger.vacancies_of.groups() if each.kind in ties.WORKLOADS}
        self._to_reconcile.update(ledger.vacancies_of[each][0].holder for each in ledger.unread)
        self._to_reconcile.update(claims.on_failed_devices(ledger), self._timers.due_for_a_nudge(now))
        self._to_reconcile.update(self._messages.take_outdated(ledger, queue))
        self._to_reconcile.update(key_of(e) for node in ledger.vacating_on.groups() for e in ledger.vacating_on[node])

    def recall_unscheduled(self, now: float) -> None:
        """After a start the queue is empty, while the scheduler still has the refused pods parked."""
        ledger = self.ledger
        for pod in ledger.pods.values():
            if pod.wants_room and pod.node is None and pod.scheduler == names.SCHEDULER and not pod.gates:
                self._wake(pod.key, now)
                # We may have stopped halfway through its gang's bindings, so its room is held before anyone asks.
                if (gang := ledger.short_gang_of(pod.key)) and gang.has_begun and not pod.unschedulable:
                    nodes = frozenset(name for name in ledger.nodes if pod.node_rules.admit(ledger.view(name)))
                    self._queue.calls.setdefault(pod.key, Call(_shared(nodes)))
                    self._review(pod.key, now)
        self._run(self._queue.take_due(now), now)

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
        return (
            key in self._queue.entries and key not in self.ledger.earmarks and key not in self.ledger.earmarks_against
        )

    def waiting_reasons(self) -> Counter[str]:
        """The queue, by the reason that each was last given."""

        def reason(holder: Holder) -> str:
            if (call := self._queue.calls.get(holder)) and call.told:
                return call.told.reason
            conditions = (find_condition(each.status.conditions, READY) for each in self.ledger.held_by[holder])
            return next((each.reason for each in conditions if each and not each.holds), Reason.WAITING)

        return Counter(map(reason, self._queue.entries))

    # Gangs

    def _consider_member(
        self, key: PodKey, gang: Gang, candidates: frozenset[str], now: float
    ) -> tuple[str, ...] | Why:
        """A gang is judged when it has a new member. The scheduler's retries of all the others wait for the tick."""
        ledger, calls, muster = self.ledger, self._queue.calls, self._musters[gang.key]
        is_new, call = key not in calls, calls.setdefault(key, Call(candidates))
        muster.is_outdated |= call.candidates != candidates
        call.candidates, call.at, call.told = candidates, now, None
        muster.cleared.discard(key)
        if self._requeue(key) and is_new:
            self._mark_gang(gang.key)
            self._run(self._queue.take_due(now), now)
            self.wake_ups.pop(key, None)
        if hold := ledger.holds.get(key):
            if offer := members.rehoused(ledger, hold, candidates, self._placer):
                self._apply(Plan([Place(key, offer.holds)]), now, asked=key)
                return offer.nodes
            self._let_down(key, gang, now)
        call.told = self._why_of(gang)
        return call.told

    def _hear_of_evictions(self, key: PodKey, gang: Gang, nodes: frozenset[str], now: float) -> None:
        """The scheduler would evict for one member. We do it instead, and only if all would then fit."""
        calls = self._queue.calls
        is_new, call = key not in calls, calls.setdefault(key, Call(frozenset()))
        self._musters[gang.key].is_outdated |= is_new or call.after_evictions != nodes or call.is_stale(now)
        call.after_evictions, call.at = _shared(nodes), now
        if key in self.ledger.holds:
            self._let_down(key, gang, now)
        self._requeue(key)

    def _let_down(self, key: PodKey, gang: Gang, now: float) -> None:
        """The scheduler would not take a member where it has room."""
        if not gang.has_begun:
            self._musters[gang.key].rest(now)
        self._apply(Plan([Wait(key)]), now)
        self.settle(now)

    def _why_of(self, gang: Gang) -> Why:
        why = self._musters[gang.key].why or wording.BEING_SERVED
        return Why(why.reason, printable(why.message))

    def arrive(self, key: PodKey, now: float) -> bool:
        """Says that the scheduler waits to bind the pod. Returns whether it may, which takes all of its gang."""
        ledger, gang = self.ledger, self.ledger.short_gang_of(key)
        if gang is None or gang.has_begun:
            return True
        muster = self._musters[gang.key]
        muster.at_barrier.add(key)
        held = [hold for pod in gang.waiting if pod.node is None and (hold := ledger.holds.get(pod.key))]
        if key in ledger.holds and muster.at_barrier.union(muster.cleared).issuperset(hold.holder for hold in held):
            if unusable := next((hold.holder for hold in held if not holds.is_usable(ledger, hold)), None):
                self._apply(Plan([Wait(unusable)]), now)
                self.settle(now)
            else:
                muster.cleared.update(muster.at_barrier)
        return key in muster.cleared

    def barred(self, key: PodKey, node: str) -> Why | None:
        """Of a pod that has arrived. It is worth waiting while the reason is `GangBinding`."""
        gang, hold = self.ledger.short_gang_of(key), self.ledger.holds.get(key)
        if hold is None or hold.node != node:
            why = self._why_of(gang) if gang else wording.NOT_PENDING
            return Why(Reason.GANG_DOES_NOT_FIT, why.message)
        is_cleared = gang is None or gang.has_begun or key in self._musters[gang.key].cleared
        return None if is_cleared or not gang else gang_wording.gang_binding(gang.key.name, gang.size or 0)

    def leave(self, key: PodKey) -> None:
        """The scheduler no longer waits to bind it."""
        if (gang := self.ledger.gang_of(key)) and (muster := self._musters.get(gang.key)):
            muster.at_barrier.discard(key)

    def _would_break_a_gang(self, victims: Collection[PodKey]) -> bool:
        gangs = {gang.key: gang for key in victims if (gang := self.ledger.gang_of(key)) and key in gang.present}
        return any(each.present.difference(victims) and each.is_too_small_without(victims) for each in gangs.values())


@lru_cache(maxsize=32)
def _shared(nodes: frozenset[str]) -> frozenset[str]:
    """Thousands of waiting pods then keep one set of names between them."""
    return nodes

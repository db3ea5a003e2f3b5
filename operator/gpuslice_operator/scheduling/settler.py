"""Keeps the queue in step with the ledger, runs a cycle whenever something is due, and applies its plan.

Nothing here awaits, so a check and the hold that follows it are one step. That is why there is no lock.
"""

from collections.abc import Sequence
from dataclasses import replace

from gpuslice_crds import names
from gpuslice_operator.ledger.gangs import Gang
from gpuslice_operator.ledger.keys import AllocationKey, GangKey, Holder, Key, NodeKey, PodKey, QuotaKey, VacancyKey
from gpuslice_operator.ledger.ledger import Ledger
from gpuslice_operator.ledger.promises import Earmark, Hold
from gpuslice_operator.ledger.store import Changes
from gpuslice_operator.placement.demand import Ask, Demand
from gpuslice_operator.placement.fleet import Why
from gpuslice_operator.placement.place import Placer
from gpuslice_operator.scheduling import effort, holds, moves, parties, pods, reservations, steering, vacancies, wants
from gpuslice_operator.scheduling.cycle import Plan, cycle
from gpuslice_operator.scheduling.effort import Clock, Deadline
from gpuslice_operator.scheduling.messages import Messages
from gpuslice_operator.scheduling.musters import Musters, standing_of
from gpuslice_operator.scheduling.queue import Call, Due, Entry, Heard, Queue, entry_of
from gpuslice_operator.scheduling.requests import Want
from gpuslice_operator.scheduling.steering import Steering
from gpuslice_operator.scheduling.verdicts import Displace, Place, SendBack, Verdict, Wait, enact

HOLD_SECONDS = 15.0
"""How long room is kept for a pod that the scheduler has yet to bind."""
GANG_HOLD_SECONDS = 60.0
"""For the members of a gang, of which the scheduler must first go through all."""
_MAX_ROUNDS = 20
"""One round's holds are the next one's changes. A few settle it; the limit keeps a bug from hanging the operator."""


class Settler:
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
        self._musters = Musters()
        self._steering = Steering(ledger)
        self._learned: set[Holder] = set()
        self._long_searches: set[Holder] = set()
        self._fleet_has_changed = False
        self._to_reconcile: set[Key] = set()

    def settle(self, now: float) -> None:
        """Acts on all that has changed in the ledger."""
        ledger, queue = self.ledger, self._queue
        for _ in range(_MAX_ROUNDS):
            if not (changes := ledger.take_changes()):
                return
            self._review_vacancies(changes, now)
            concerned = self._concerned_by(changes)
            for holder in concerned:
                self._review(holder, now)
            for key in changes.gangs.union(
                pod.member.gang for h in concerned if (pod := ledger.pod_of(h)) and pod.member
            ):
                self._review_gang(ledger.gang(key), now)
            queue.mark_for_gains(ledger, changes.nodes)
            for earmark in self._earmarks_concerned_by(changes):
                if entry := queue.entries.get(earmark.holder):
                    queue.mark(Due(entry, doubted=frozenset([entry.holder])))
            self._run(queue.take_due(now), now)
            self._messages.note(changes)
            self._fleet_has_changed |= bool(changes.nodes or changes.quotas or changes.gangs)
            self._to_reconcile.update(
                concerned, changes.claims, changes.quotas, changes.namespaces, map(NodeKey, changes.nodes)
            )
            self._to_reconcile.update(self._quota_statuses_concerned_by(changes))

    def catch_up(self, now: float) -> bool:
        """Begins a turn of the event loop: settles, and goes on with the backlog. Returns whether any is left."""
        self._seconds_left = effort.TURN_SECONDS
        self.settle(now)
        if self._queue.backlog:
            self._seconds_left = effort.TURN_SECONDS  # Or a stream of changes would never let it move.
            self._run(self._queue.take_due(now, with_backlog=True), now)
            self.settle(now)
        return bool(self._queue.backlog)

    # Cycles

    def _run(self, queue: Sequence[Due], now: float) -> None:
        if queue and self._seconds_left <= 0:
            self._apply(Plan((), queue), now)
        elif queue:
            deadline = Deadline(self._clock, self._clock() + self._seconds_left)
            heard = Heard(self._queue.calls, now, self._musters.resting())
            self._apply(cycle(self.ledger, queue, self._placer, deadline, heard), now)
            self._seconds_left = deadline.at - self._clock()

    def _apply(self, plan: Plan, now: float, asked: PodKey | None = None) -> None:
        """`asked` is the pod about which the scheduler is asking, and which therefore needs no wake-up."""
        ledger, queue, changed = self.ledger, self._queue, set[Holder]()
        for verdict in plan.verdicts:
            holder, earmark = verdict.holder, ledger.earmarks.get(verdict.holder)
            if isinstance(verdict, Place):
                verdict = Place(holder, tuple(self._begin(hold, now, asked) for hold in verdict.holds))
            enact(verdict, ledger)
            if earmark != ledger.earmarks.get(holder):
                changed.add(holder)
            if isinstance(holder, PodKey) and self._is_news_to_scheduler(verdict) and holder != asked:
                self._wake(holder, now)
            if isinstance(verdict, SendBack):
                queue.calls.pop(holder, None)
                self._requeue(holder)
        if changed:
            self._note_earmarks(changed)
        for key, why in plan.gangs.items():
            self._tell_gang(ledger.gang(key), why, now)
        self._long_searches.update(due.holder for due in plan.left_over if due.searched and due.searched.for_moves)
        for holder in self._long_searches.intersection(plan.no_victims):
            self._long_searches.discard(holder)
            ledger.searched_in_vain |= dict.fromkeys(parties.fellows_of(ledger, holder), now + moves.PAUSE_SECONDS)
        queue.note_no_victims(plan.no_victims)
        queue.leave_over(plan.left_over, plan.verdicts[-1].holder if plan.verdicts else None)

    def _begin(self, hold: Hold, now: float, asked: PodKey | None) -> Hold:
        """Takes its holder off the queue, and gives a pod that has yet to be bound a limited time."""
        ledger, holder, call = self.ledger, hold.holder, self._queue.calls.get(hold.holder)
        self._queue.put(holder, None)
        self._long_searches.discard(holder)
        self._to_reconcile.add(holder)
        pod = ledger.pod_of(holder)
        if call and pod:
            call.is_patient = bool(pod.preempting_on) or (pod.has_claims and holder == asked)
            call.earlier_error = pod.scheduler_error
        places = (ledger.earmarks[key].vacancy for key in vacancies.open_to(ledger, holder))
        if any(each and each.moved_for for each in places):
            ledger.cooling[holder] = now + moves.COOLING_SECONDS
        seconds = GANG_HOLD_SECONDS if ledger.short_gang_of(holder) else HOLD_SECONDS
        seconds = steering.HOLD_SECONDS if pod and pod.is_steered else seconds
        return replace(hold, expires=now + seconds if call else None)

    def _note_earmarks(self, holders: set[Holder]) -> None:
        """A reservation among the victims gives way by its own reconciler, once the pods among them have gone."""
        ledger = self.ledger
        leads = {parties.lead_of(ledger, holder) for holder in holders}
        self._to_reconcile.update(holders, leads)
        fellows = (
            each for lead in (leads if ledger.reclaimable_on else ()) for each in parties.fellows_of(ledger, lead)
        )
        for earmark in filter(None, map(ledger.earmarks.get, fellows)):
            self._to_reconcile.update(key for key in earmark.victims or () if isinstance(key, AllocationKey))

    def _is_news_to_scheduler(self, verdict: Verdict) -> bool:
        """Only the scheduler can rewrite the reason that a pod shows, so a new one is worth a wake-up too."""
        call = self._queue.calls.get(verdict.holder)
        if call and isinstance(verdict, Wait) and verdict.why and verdict.why != call.told:
            call.told = verdict.why
            return True
        return isinstance(verdict, SendBack) or (call is not None and isinstance(verdict, Place))

    def _tell_gang(self, gang: Gang, why: Why, now: float) -> None:
        """New numbers alone would cost a write for each member at each change of the fleet."""
        muster = self._musters[gang.key]
        earlier, muster.why = muster.why, why
        for pod in gang.waiting if earlier is None or earlier.reason != why.reason else ():
            call = self._queue.calls.get(pod.key)
            if call and call.told and call.told.reason != why.reason and pod.key not in self.ledger.holds:
                call.told = why
                self._wake(pod.key, now)
            self._to_reconcile.add(pod.key)

    # Keeping up with the ledger

    def _concerned_by(self, changes: Changes) -> set[Holder]:
        ledger = self.ledger
        reserved = (holder for holder in changes.holders if isinstance(holder, AllocationKey))
        concerned = changes.holders | {pod.key for holder in reserved for pod in ledger.pods_naming[holder]}
        concerned.update(pod.names for key in changes.holders if (pod := ledger.pod_of(key)) and pod.names)
        if namespaces := {key.namespace for key in changes.quotas}:
            concerned.update(holder for holder in self._queue.entries if holder.namespace in namespaces)
        return concerned

    def _quota_statuses_concerned_by(self, changes: Changes) -> set[QuotaKey]:
        ledger = self.ledger
        namespaces = {holder.namespace for holder in changes.holders} if ledger.quota_statuses else ()
        return changes.quota_statuses.union(quota.key for each in namespaces for quota in ledger.quotas_in[each])

    def _earmarks_concerned_by(self, changes: Changes) -> list[Earmark]:
        ledger = self.ledger
        found = [each for node in changes.nodes for each in ledger.earmarks_on[node]]
        if ledger.earmarks_against:
            members = (key for gang in changes.gangs for key in ledger.gang(gang).present)
            kin = (pod.key for lineage in changes.lineages for pod in ledger.pods_of[lineage])
            found += [each for key in (*changes.holders, *members, *kin) for each in ledger.earmarks_against[key]]
        return found

    def _review(self, holder: Holder, now: float) -> None:
        """Ends a promise that has served its purpose, and puts the holder in the queue or takes it out."""
        ledger, queue = self.ledger, self._queue
        if isinstance(holder, VacancyKey):
            return
        if isinstance(holder, PodKey):
            self._review_pod(holder, now)
        elif (reservation := ledger.allocations.get(holder)) is None:
            self._learned.discard(holder)
        elif not reservations.is_template(reservation):
            self._learn(holder, Demand((Ask(reservation.spec),)), now)
        hold = ledger.holds.get(holder)
        if hold and (kept := holds.still_held(ledger, hold)) != hold:
            self._apply(Plan([Place(holder, (kept,)) if kept else Wait(holder)]), now)
        if entry := self._requeue(holder):
            queue.mark(Due(entry, everywhere=True))
            pod, call = ledger.pod_of(holder), queue.calls.get(holder)
            if not (call and call.candidates) or (pod and pod.is_steered):  # No question of a scheduler's will come.
                queue.mark_for_victims(ledger, entry)
        elif holder in ledger.earmarks:
            self._apply(Plan([Wait(holder)]), now)

    def _review_pod(self, key: PodKey, now: float) -> None:
        ledger, pod, calls = self.ledger, self.ledger.pods.get(key), self._queue.calls
        if pod is None or pod.node or not pod.wants_room:
            calls.pop(key, None)
            self.wake_ups.pop(key, None)
        elif key in calls and pod.scheduler_error != calls[key].earlier_error:
            calls[key].is_patient = False
        if pod and pod.is_steered and key not in calls:
            calls[key] = self._steering.call_for(pod, now)
        if pod and pod.evicted and pod.lineage and ledger.idleness_of(pod):
            ledger.idled[pod.lineage] = now
        elif pod and pod.lineage and pod.node and key in ledger.holds:
            ledger.idled.pop(pod.lineage, None)
        if pod is None or not pod.wants_room:
            self._learned.discard(key)
            self._long_searches.discard(key)
        elif key not in self._learned:
            self._learn(key, Demand(pods.own_asks(ledger, pod), host=pod.host), now)
            if pod.preempting_on and not pod.gates and key not in ledger.holds and key not in ledger.earmarks:
                # We have restarted. It keeps its place there, and evicts nobody on its annotation's word.
                if pod.node is None:
                    calls.setdefault(key, Call(frozenset([pod.preempting_on])))
                self._apply(Plan([Displace(key, Earmark(key, pod.preempting_on, (), frozenset()))]), now)
        is_refused = pod and pod.unschedulable and pod.wants_devices and pod.scheduler == names.SCHEDULER
        if pod and is_refused and not pod.member and key not in calls and moves.are_allowed_for(ledger, key):
            calls[key] = Call(frozenset())  # The scheduler does not ask about a pod whose CPUs fit nowhere.

    def _review_gang(self, gang: Gang, now: float) -> None:
        ledger, queue = self.ledger, self._queue
        if gang.key not in ledger.members_of:
            self._musters.pop(gang.key, None)
            return
        muster, held = self._musters[gang.key], [pod.key for pod in gang.waiting if pod.key in ledger.holds]
        if held and (gang.disbanding or (not gang.has_begun and len(held) < gang.missing)):
            self._apply(Plan([Wait(key) for key in held]), now)  # All or none.
        if muster.standing != (standing := standing_of(gang)):
            muster.standing = standing
            for pod in gang.waiting:
                was_waiting = pod.key in queue.entries
                self._review(pod.key, now)
                if was_waiting and not gang.is_short and pod.key in queue.calls:
                    self._wake(pod.key, now)  # It was refused for the gang's sake.
        if gang.disbanding:
            self._to_reconcile.add(gang.disbanding.key)
        if gang.is_short:
            self._mark_gang(gang.key)

    def _mark_gang(self, key: GangKey) -> None:
        queue = self._queue
        if entry := next(filter(None, (queue.entries.get(pod.key) for pod in self.ledger.gang(key).waiting)), None):
            queue.expect_new_victims(key)
            queue.mark(Due(entry, everywhere=True))
            queue.mark_for_victims(self.ledger, entry)

    def _review_vacancies(self, changes: Changes, now: float) -> None:
        """Before anyone is judged, since the room of a pod that has gone is about to be released."""
        ledger, queue, lineages = self.ledger, self._queue, set(changes.lineages)
        for pod in changes.departed:
            if pod.lineage and (verdict := vacancies.left_by(ledger, pod)):
                self._apply(Plan([verdict]), now)
                lineages.add(pod.lineage)
                ledger.unread.add(pod.lineage)
        if not ledger.vacancies_of:
            return
        for earmark in (each for lineage in lineages for each in ledger.vacancies_of[lineage]):
            if earmark.vacancy and earmark.vacancy.moved_for and not vacancies.is_early(ledger, earmark):
                ledger.cooling[earmark.vacancy.moved_for] = now + moves.COOLING_SECONDS
        self._apply(Plan(vacancies.to_end(ledger, changes.nodes, lineages)), now)
        lineages.update(e.vacancy.lineage for node in changes.nodes for e in ledger.earmarks_on[node] if e.vacancy)
        for pod in (each for lineage in lineages for each in ledger.pods_of[lineage]):
            if entry := queue.entries.get(pod.key):
                queue.mark(Due(entry, everywhere=True))

    def _requeue(self, holder: Holder) -> Entry | None:
        want = None if holder in self.ledger.holds else self.want_of(holder)
        self._queue.put(holder, entry := None if want is None else entry_of(self.ledger, holder, want))
        return entry

    def want_of(self, holder: Holder) -> Want:
        return wants.of(self.ledger, holder, self._queue.candidates_of(holder))

    def _learn(self, holder: Holder, demand: Demand, now: float) -> None:
        pod = self.ledger.pod_of(holder)
        if holder not in self._learned and (demand.asks or (pod and not pod.wants_devices)):
            self._learned.add(holder)
            self._placer.learn(demand)
            if self.ledger.rules.defragment:
                self.ledger.newcomers[holder] = now + moves.NEWCOMER_SECONDS

    def _wake(self, key: PodKey, now: float) -> None:
        self.wake_ups[key] = f"{now:.6f}"
        self._to_reconcile.add(key)

"""The cycle's steps for a whole gang: room, victims, kept room. Each succeeds for all its members or none."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import takewhile
from typing import NamedTuple

from gpuslice_operator.ledger.gangs import Gang
from gpuslice_operator.ledger.keys import Holder, PodKey
from gpuslice_operator.ledger.promises import Earmark, Hold
from gpuslice_operator.ledger.snapshot import Snapshot
from gpuslice_operator.ledger.trial import Trial
from gpuslice_operator.placement import gang_wording
from gpuslice_operator.placement.fleet import Why
from gpuslice_operator.placement.place import Placer
from gpuslice_operator.scheduling import (
    displacement,
    holds,
    lending,
    members,
    precedence,
    preemption,
    starvation,
    wants,
)
from gpuslice_operator.scheduling.displacement import Searched
from gpuslice_operator.scheduling.effort import Deadline
from gpuslice_operator.scheduling.parties import party_of
from gpuslice_operator.scheduling.queue import Draft, Due, Heard
from gpuslice_operator.scheduling.ranks import rank_of
from gpuslice_operator.scheduling.requests import Request, Want
from gpuslice_operator.scheduling.verdicts import Displace, Keep, Place, SendBack, Verdict, Wait, enact

_ROOM, _VICTIMS, _KEPT = range(3)
_MOST_FAILURES = 8
"""Of members that differ. Each costs a search, and a gang may have any number beyond its size."""

_Step = Callable[[Trial, PodKey, Want], Verdict | None]


class GangPlan(NamedTuple):
    verdicts: Sequence[Verdict] = ()
    why: Why | None = None
    """What those of its members are told that get no room now."""
    unfinished: Due | None = None
    has_no_victims: bool = False


def want_of(ledger: Snapshot, key: Holder, heard: Heard, may_borrow: bool) -> Want:
    call = heard.calls.get(key)
    want = wants.of(ledger, key, call.candidates if call else None)
    return replace(want, may_borrow=may_borrow).minding_host(ledger) if isinstance(want, Request) else want


class _OutOfTime(Exception):
    def __init__(self, verdicts: Sequence[Verdict], searched: Searched | None) -> None:
        self.verdicts, self.searched = tuple(verdicts), searched


class Planner:
    def __init__(
        self,
        ledger: Snapshot,
        gang: Gang,
        ready: Sequence[PodKey],
        needed: int,
        due: Due,
        heard: Heard,
        placer: Placer,
        deadline: Deadline,
    ) -> None:
        self._step = due.draft.step if due.draft else _ROOM
        self._why = due.draft.why if due.draft else None
        self._ledger, self._gang, self._needed, self._due, self._heard = ledger, gang, needed, due, heard
        self._placer, self._deadline = placer, deadline
        self._ready = members.largest_first(ledger, ready)
        self._earlier: dict[Holder, Earmark] = {
            key: earmark for key in self._ready if (earmark := ledger.earmarks.get(key))
        }
        self._searched = due.searched
        self._ignoring = list(dict.fromkeys(precedence.behind(ledger, ready[0])))
        self._borrows = bool(lending.share_if_served(ledger, ready[0]))
        self._nodes: dict[PodKey, str] = {}
        """Of the members in the plan so far."""

    def plan(self) -> GangPlan:
        try:
            return self._step_by_step()
        except _OutOfTime as stop:
            draft = Draft(self._step, stop.verdicts, self._why)
            return GangPlan((), self._why, self._due._replace(draft=draft, searched=stop.searched))

    def _step_by_step(self) -> GangPlan:
        if self._step == _ROOM:
            placed = self._for_each(self._room)
            if self._suffice(placed):
                others = [] if self._gang.has_begun else self._waiting_but(placed)
                return GangPlan(
                    [*others, *placed], gang_wording.gang_binding(self._gang.key.name, self._gang.size or 0)
                )
            self._step = _VICTIMS
        may_search = self._searched is not None or any(each.victims is not None for each in self._earlier.values())
        if self._step == _VICTIMS and may_search:
            self._searched = self._searched or Searched()
            if len(displacing := self._for_each(self._victims)) == self._needed:
                return self._evicting(self._pruned(displacing))
        self._step, self._ignoring = _KEPT, starvation.only_waiting(self._ledger, self._ignoring)
        kept = self._for_each(self._kept) if self._may_keep() else []
        return self._promising(kept if len(kept) == self._needed else [])._replace(has_no_victims=may_search)

    def _for_each(self, step: _Step, drafts: Mapping[Holder, Verdict] | None = None) -> list[Verdict]:
        """What earlier cycles drafted is taken on trust until the plan is complete, and is then checked once."""
        draft = self._due.draft
        if drafts is not None or draft is None or draft.step != self._step:
            return self._in_a_trial(step, self._from_earmarks() if drafts is None else drafts, ())
        trusted = {each.holder: each for each in draft.verdicts}
        verdicts = self._in_a_trial(step, self._from_earmarks() | trusted, trusted)
        return (
            self._in_a_trial(step, {each.holder: each for each in verdicts}, ())
            if self._suffice(verdicts)
            else verdicts
        )

    def _in_a_trial(self, step: _Step, drafts: Mapping[Holder, Verdict], trusted: Collection[Holder]) -> list[Verdict]:
        """The largest member first. What was planned earlier is kept if it still holds."""
        trial, verdicts, failed, self._nodes = Trial(self._ledger), list[Verdict](), dict[object, Why | None](), {}
        for key in self._earlier:
            trial.set_earmark(key, None)
        time = None
        for key in sorted(self._ready, key=lambda each: (each not in trusted, each not in drafts)):
            if len(verdicts) == self._needed or len(failed) > _MOST_FAILURES:
                break
            verdict = drafts[key] if key in trusted else None
            if verdict is None and key in drafts:
                verdict = self._as_drafted(trial, self._want(trial, key), drafts[key])
            if is_new := verdict is None:
                time = time or self._deadline.for_a_step()
                verdict = self._anew(step, trial, key, verdicts, failed)
            if verdict:
                enact(verdict, trial)
                verdicts.append(verdict)
                if promise := trial.holds.get(key) or trial.earmarks.get(key):
                    self._nodes[key] = promise.node
                if is_new and time and time.has_passed() and len(verdicts) < self._needed:
                    raise _OutOfTime(verdicts, self._searched and Searched())
        if lack := next(iter(failed.values()), None):
            size = self._gang.size or 0
            fitting = size - self._gang.missing + sum(pod.key in trial.holds for pod in self._gang.waiting)
            self._why = gang_wording.gang_does_not_fit(self._gang.key.name, size, fitting, lack)
        return verdicts

    def _anew(
        self, step: _Step, trial: Trial, key: PodKey, so_far: list[Verdict], failed: dict[object, Why | None]
    ) -> Verdict | None:
        """The first member that finds no room is the one that the gang's reason speaks of."""
        if failed and members.likeness(trial, key, self._heard) in failed:
            return None
        try:
            verdict = step(trial, key, want := self._want(trial, key))
        except _OutOfTime as stop:
            raise _OutOfTime(so_far, stop.searched) from None
        if verdict is None:
            is_told = self._step == _ROOM and not failed
            lack = members.lack(trial, key, want, self._nodes, self._placer, self._ignoring) if is_told else None
            failed[members.likeness(trial, key, self._heard)] = lack
        return verdict

    def _suffice(self, verdicts: Sequence[Verdict]) -> bool:
        return len(verdicts) == self._needed or (bool(verdicts) and self._step == _ROOM and self._gang.has_begun)

    # The steps, for one member

    def _room(self, trial: Trial, key: PodKey, want: Want) -> Verdict | None:
        offer = members.room_for(trial, key, want, self._nodes, self._placer, self._ignoring)
        return Place(key, offer.holds) if offer else None

    def _victims(
        self, trial: Trial, key: PodKey, want: Want, among: Collection[Holder] | None = None
    ) -> Verdict | None:
        if free := self._earmark_of_free_room(trial, key, want, frozenset()):
            return Displace(key, free) if isinstance(free, Earmark) else free
        if not precedence.may_earmark(want, trial):
            return None
        call = self._heard.calls.get(key)
        request = replace(want, nodes=call.candidates | call.after_evictions) if call else want
        request = members.apart(trial, request, self._nodes)
        if among is not None:
            earmark = preemption.search(trial, request, self._ignoring, (), self._deadline, among)[0]
            return Displace(key, earmark) if earmark else None
        searched, self._searched = self._searched or Searched(), Searched()
        found = displacement.search(trial, request, self._placer, self._ignoring, searched, self._deadline)
        if isinstance(found, Searched):
            raise _OutOfTime((), found)
        return found

    def _kept(self, trial: Trial, key: PodKey, want: Want) -> Verdict | None:
        if free := self._earmark_of_free_room(trial, key, want, None):
            return Keep(key, free) if isinstance(free, Earmark) else free
        if not precedence.may_earmark(want, trial) or not want.demand.asks:
            return None
        request, rank = members.apart(trial, want, self._nodes), rank_of(trial, key)
        places, step = request.places(trial), self._deadline.for_a_step()
        for node in (each for each in self._nodes_with_latecomers if each in places):
            if earmark := starvation.plan_on(trial, request, rank, node, self._ignoring):
                return Keep(key, earmark)
            if step.has_passed():
                break
        return None

    def _earmark_of_free_room(
        self, trial: Trial, key: PodKey, want: Want, victims: frozenset[Holder] | None
    ) -> Earmark | Wait | None:
        """A turn on a reservation needs none."""
        offer = members.room_for(trial, key, want, self._nodes, self._placer, self._ignoring)
        if offer is None:
            return None
        is_own = precedence.may_earmark(want, trial)
        return Earmark(key, offer.holds[0].node, offer.holds[0].grants, victims) if is_own else Wait(key)

    # What was planned earlier

    def _from_earmarks(self) -> dict[Holder, Verdict]:
        found: dict[Holder, Verdict] = {}
        for key, earmark in self._earlier.items():
            if self._step == _ROOM:
                found[key] = Place(key, (Hold(key, earmark.node, earmark.grants),))
            elif (earmark.victims is not None) == (self._step == _VICTIMS):
                found[key] = Displace(key, earmark) if self._step == _VICTIMS else Keep(key, earmark)
        return found

    def _as_drafted(self, trial: Trial, want: Want, verdict: Verdict) -> Verdict | None:
        if not precedence.may_earmark(want, trial) or isinstance(verdict, Wait | SendBack):
            return None
        if isinstance(verdict, Displace):
            for place in verdict.vacancies:  # They are checked once they are in the ledger.
                trial.set_earmark(place.holder, place)
            earmark = preemption.as_it_stands(trial, want, verdict.earmark, self._ignoring)
            return replace(verdict, earmark=earmark) if earmark else None
        promise = verdict.earmark if isinstance(verdict, Keep) else verdict.holds[0]
        gone = {*self._ignoring, *holds.starving_beside(trial, self._earlier.get(want.holder))}
        call = self._heard.calls.get(want.holder)
        if isinstance(verdict, Keep):
            gone |= starvation.latecomers_on(trial, promise.node, rank_of(trial, want.holder)) | trial.departing(
                promise.node
            )
        is_reachable = promise.node in want.places(trial) or (call and promise.node in call.after_evictions)
        if not is_reachable or not holds.has_room(trial, promise, want.within_quota(trial, self._ignoring), gone):
            return None
        return (
            verdict if isinstance(verdict, Keep) else Place(want.holder, (replace(verdict.holds[0], asked=want.asked),))
        )

    # Finishing

    def _pruned(self, verdicts: list[Verdict]) -> list[Verdict]:
        """A victim that was chosen for a later member may leave room enough for an earlier one too."""
        if any(isinstance(each, Displace) and each.earmark.is_presumed for each in verdicts):
            return verdicts
        known = {key for each in self._earlier.values() for key in each.victims or ()}
        parties = dict.fromkeys(party_of(self._ledger, key) for key in _victims_of(verdicts) if key not in known)
        time = self._deadline.for_a_step()
        for party in takewhile(lambda _: not time.has_passed(), parties if len(parties) > 1 else ()):
            others = {key for key in _victims_of(verdicts) if party_of(self._ledger, key) != party}
            try:
                fewer = self._for_each(partial(self._victims, among=others), drafts={})
            except _OutOfTime:
                break
            verdicts = fewer if len(fewer) == self._needed else verdicts
        return verdicts

    def _evicting(self, verdicts: list[Verdict]) -> GangPlan:
        known = {key for each in self._earlier.values() for key in each.victims or ()}
        calls = {key: call for key in self._ready if (call := self._heard.calls.get(key))}
        is_stale = not self._due.draft and any(call.is_stale(self._heard.now) for call in calls.values())
        if is_stale and not known.issuperset(_victims_of(verdicts)):
            return GangPlan([SendBack(key) for key in calls], self._why)
        return self._promising(verdicts)

    def _promising(self, verdicts: list[Verdict]) -> GangPlan:
        earmarks = [each.earmark for each in verdicts if isinstance(each, Displace | Keep)]
        why = members.with_earmarks(self._why, earmarks) if self._why else None
        return GangPlan([*self._waiting_but(verdicts), *verdicts], why)

    def _waiting_but(self, verdicts: Sequence[Verdict]) -> list[Wait]:
        planned = {each.holder for each in verdicts}
        return [Wait(key) for key in self._earlier if key not in planned]

    def _may_keep(self) -> bool:
        is_kept = any(each.victims is None for each in self._earlier.values())
        is_due = is_kept or ((self._due.gained or self._due.draft) and self._nodes_with_latecomers)
        return bool(is_due) and precedence.may_keep(self._ledger, self._ready[0])

    @cached_property
    def _nodes_with_latecomers(self) -> list[str]:
        ledger, rank = self._ledger, rank_of(self._ledger, self._ready[0])
        lower = (each for each in ledger.placed_at_priority.groups() if each <= -rank.urgency)
        later = (pod for each in lower for pod in ledger.placed_at_priority[each] if pod.created > rank.created)
        return sorted({pod.node for pod in later if pod.node and pod.key not in self._gang.present})

    def _want(self, trial: Trial, key: PodKey) -> Want:
        """Evictions are either all for a gang within its guarantee, or all for one that borrows."""
        return want_of(trial, key, self._heard, self._borrows or self._step != _VICTIMS)


def _victims_of(verdicts: Sequence[Verdict]) -> Iterator[Holder]:
    earmarks = (each.earmark for each in verdicts if isinstance(each, Displace))
    return (key for each in earmarks for key in sorted(each.victims or (), key=repr))

"""The cycle's steps for a gang that is short of members: room, victims, kept room. Each succeeds for all or none."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

from gpuslice_operator.dialects.gangs import MOST_MEMBERS
from gpuslice_operator.ledger.gangs import Gang
from gpuslice_operator.ledger.keys import Holder, PodKey
from gpuslice_operator.ledger.promises import Earmark, Hold
from gpuslice_operator.ledger.snapshot import Snapshot
from gpuslice_operator.ledger.trial import Trial
from gpuslice_operator.placement import wording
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
from gpuslice_operator.scheduling.entitlement import party_of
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


def plan(ledger: Snapshot, gang: Gang, due: Due, heard: Heard, placer: Placer, deadline: Deadline) -> GangPlan:
    unheld = [pod for pod in gang.waiting if pod.key not in ledger.holds]
    ready = [pod.key for pod in unheld if pod.node or pod.key in heard.calls]
    needed = gang.missing - (len(gang.waiting) - len(unheld))
    if why := _not_ready(gang, len(ready), needed, heard):
        return GangPlan([Wait(pod.key) for pod in unheld if pod.key in ledger.earmarks], why)
    planner = _Planner(ledger, gang, ready, min(needed, len(ready)), due, heard, placer, deadline)
    try:
        return planner.plan()
    except _OutOfTime as stop:
        draft = Draft(planner.step, stop.verdicts, planner.why)
        return GangPlan((), planner.why, due._replace(draft=draft, searched=stop.searched))


def _not_ready(gang: Gang, ready: int, needed: int, heard: Heard) -> Why | None:
    name = gang.key.name
    if gang.disbanding:
        return wording.gang_disbanding(name, len(gang.present))
    if gang.size is None:
        sources = (pod.member.membership for pod in gang.waiting if pod.member)
        return next((wording.gang_unsized(name, each.source, each.group) for each in sources if each.source), None)
    if gang.size > MOST_MEMBERS:
        return wording.gang_too_large(name, gang.size, MOST_MEMBERS)
    if needed <= 0:
        return wording.gang_binding(name, gang.size)
    if gang.key in heard.resting:
        return wording.gang_resting(name, gang.size)
    if ready < (1 if gang.has_begun else needed):
        existing = len(gang.present) + gang.succeeded + len(gang.waiting)
        return wording.gang_incomplete(name, gang.size, existing, gang.size - needed + ready)
    return None


class _OutOfTime(Exception):
    def __init__(self, verdicts: Sequence[Verdict], searched: Searched | None) -> None:
        self.verdicts, self.searched = tuple(verdicts), searched


class _Planner:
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
        self.step = due.draft.step if due.draft else _ROOM
        self.why = due.draft.why if due.draft else None
        self._ledger, self._gang, self._needed, self._due, self._heard = ledger, gang, needed, due, heard
        self._placer, self._deadline, self._time = placer, deadline, deadline.for_a_step()
        self._ready = sorted(ready, key=partial(members.largest_first, ledger))
        self._earlier = {key: earmark for key in self._ready if (earmark := ledger.earmarks.get(key))}
        self._searched = due.searched
        self._ignoring = list(dict.fromkeys(precedence.behind(ledger, ready[0])))
        self._borrows = bool(lending.share_if_served(ledger, ready[0]))
        self._nodes: dict[PodKey, str] = {}
        """Of the members in the plan so far."""

    def plan(self) -> GangPlan:
        if self.step == _ROOM:
            placed = self._for_each(self._room)
            if len(placed) == self._needed or (placed and self._gang.has_begun):
                others = [] if self._gang.has_begun else self._waiting_but(placed)
                return GangPlan([*others, *placed], wording.gang_binding(self._gang.key.name, self._gang.size or 0))
            self.step = _VICTIMS
        may_search = self._searched is not None or any(each.victims is not None for each in self._earlier.values())
        if self.step == _VICTIMS and may_search:
            self._searched = self._searched or Searched()
            if len(displacing := self._for_each(self._victims)) == self._needed:
                return self._evicting(self._pruned(displacing))
        self.step, self._ignoring = _KEPT, starvation.only_waiting(self._ledger, self._ignoring)
        kept = self._for_each(self._kept) if self._may_keep() else []
        return self._promising(kept if len(kept) == self._needed else [])._replace(has_no_victims=may_search)

    def _for_each(self, step: _Step, drafts: Mapping[Holder, Verdict] | None = None) -> list[Verdict]:
        """In a trial of its own, the largest member first. What was planned earlier is kept if it still holds."""
        trial, verdicts, failed = Trial(self._ledger), list[Verdict](), set[object]()
        for key in self._earlier:
            trial.set_earmark(key, None)
        drafts, self._nodes = self._drafts() if drafts is None else drafts, {}
        for key in sorted(self._ready, key=lambda each: each not in drafts):
            if len(verdicts) == self._needed or len(failed) > _MOST_FAILURES:
                break
            want, likeness = self._want(trial, key), members.likeness(trial, key, self._heard)
            verdict = self._as_drafted(trial, want, drafts[key]) if key in drafts else None
            is_new = verdict is None
            if is_new and likeness not in failed:
                try:
                    verdict = step(trial, key, want)
                except _OutOfTime as stop:
                    raise _OutOfTime(verdicts, stop.searched) from None
            if verdict is None:
                if self.step == _ROOM and likeness not in failed and not failed:
                    lack = members.lack(trial, key, want, self._nodes, self._placer, self._ignoring)
                failed.add(likeness)
                continue
            enact(verdict, trial)
            verdicts.append(verdict)
            if promise := trial.holds.get(key) or trial.earmarks.get(key):
                self._nodes[key] = promise.node
            if is_new and len(verdicts) < self._needed and self._time.has_passed():
                raise _OutOfTime(verdicts, self._searched and Searched())
        if self.step == _ROOM and failed:
            size = self._gang.size or 0
            fitting = size - self._gang.missing + sum(pod.key in trial.holds for pod in self._gang.waiting)
            self.why = wording.gang_does_not_fit(self._gang.key.name, size, fitting, lack)
        return verdicts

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

    def _drafts(self) -> dict[Holder, Verdict]:
        found: dict[Holder, Verdict] = {}
        for key, earmark in self._earlier.items():
            if self.step == _ROOM:
                found[key] = Place(key, (Hold(key, earmark.node, earmark.grants),))
            elif (earmark.victims is not None) == (self.step == _VICTIMS):
                found[key] = Displace(key, earmark) if self.step == _VICTIMS else Keep(key, earmark)
        draft = self._due.draft
        return found | {each.holder: each for each in draft.verdicts} if draft and draft.step == self.step else found

    def _as_drafted(self, trial: Trial, want: Want, verdict: Verdict) -> Verdict | None:
        if not precedence.may_earmark(want, trial) or isinstance(verdict, Wait | SendBack):
            return None
        if isinstance(verdict, Displace):
            for place in verdict.vacancies:  # They are checked once they are in the ledger.
                trial.set_earmark(place.holder, place)
            earmark = preemption.as_it_stands(trial, want, verdict.earmark, self._ignoring)
            return replace(verdict, earmark=earmark) if earmark else None
        promise = verdict.earmark if isinstance(verdict, Keep) else verdict.holds[0]
        gone, call = set(self._ignoring), self._heard.calls.get(want.holder)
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
        self._time = self._deadline.for_a_step()
        for party in parties if len(parties) > 1 else ():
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
            return GangPlan([SendBack(key) for key in calls], self.why)
        return self._promising(verdicts)

    def _promising(self, verdicts: list[Verdict]) -> GangPlan:
        earmarks = [each.earmark for each in verdicts if isinstance(each, Displace | Keep)]
        why = members.with_earmarks(self.why, earmarks) if self.why else None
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
        call = self._heard.calls.get(key)
        want = wants.of(trial, key, call.candidates if call else None)
        if not isinstance(want, Request):
            return want
        # Evictions are either all for a gang within its guarantee, or all for one that borrows.
        return replace(want, may_borrow=self._borrows or self.step != _VICTIMS).minding_host(trial)


def _victims_of(verdicts: Sequence[Verdict]) -> Iterator[Holder]:
    earmarks = (each.earmark for each in verdicts if isinstance(each, Displace))
    return (key for each in earmarks for key in sorted(each.victims or (), key=repr))

"""One scheduling cycle: who of those that are due gets room now, who gets it soon, and who goes on waiting.

It judges each in its turn, in a trial that has what those before it took. It changes nothing itself.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gpuslice_operator.ledger.gangs import Gang
from gpuslice_operator.ledger.keys import GangKey, Holder, PodKey
from gpuslice_operator.ledger.promises import Earmark, Hold
from gpuslice_operator.ledger.snapshot import Snapshot
from gpuslice_operator.ledger.trial import Trial
from gpuslice_operator.placement.fleet import Why
from gpuslice_operator.placement.place import Placer
from gpuslice_operator.scheduling import displacement, gangs, holds, moves, parties, precedence, vacancies, wants
from gpuslice_operator.scheduling.displacement import Searched
from gpuslice_operator.scheduling.effort import UNLIMITED, Deadline
from gpuslice_operator.scheduling.queue import Due, Heard, most_free_mib
from gpuslice_operator.scheduling.requests import Offer, Request
from gpuslice_operator.scheduling.turns import Turns
from gpuslice_operator.scheduling.verdicts import Displace, Keep, Place, SendBack, Verdict, Wait, enact

_NOTHING_HEARD = Heard()
_VACANCIES_TRIED_FIRST = 4


class Plan(NamedTuple):
    verdicts: Sequence[Verdict]
    left_over: Sequence[Due] = ()
    """What there was no time for. It stays due."""
    no_victims: Collection[Holder] = ()
    """Those for which no eviction would help."""
    gangs: Mapping[GangKey, Why] = {}
    """Why each of those that were judged waits."""


def cycle(
    snapshot: Snapshot,
    queue: Sequence[Due],
    placer: Placer,
    deadline: Deadline = UNLIMITED,
    heard: Heard = _NOTHING_HEARD,
) -> Plan:
    """The first in the queue is judged whatever the deadline."""
    judge, verdicts = _Judge(Trial(snapshot), placer, deadline, heard), list[Verdict]()
    turns = Turns(judge.trial, queue)
    for at, due in enumerate(turns):
        if at and deadline.has_passed():
            break
        if due.holder in judge.trial.holds and due.holder not in snapshot.holds:
            continue  # A reservation that has just moved for one of its pods.
        gang = snapshot.short_gang_of(due.holder)
        for verdict in judge.verdicts_on_gang(gang, due) if gang else [judge.verdict_on(due)]:
            verdicts.append(verdict)
            enact(verdict, judge.trial)
    return Plan(verdicts, [*judge.unfinished, *turns.rest()], judge.no_victims.values(), judge.gangs)


@dataclass
class _Judge:
    trial: Trial
    placer: Placer
    deadline: Deadline
    heard: Heard
    gangs: dict[GangKey, Why] = field(default_factory=dict)
    unfinished: list[Due] = field(default_factory=list)
    # What has failed for one entry would fail for those of its likeness behind it.
    no_victims: dict[object, Holder] = field(default_factory=dict)
    _no_room: set[object] = field(default_factory=set)
    _free_mib: dict[frozenset[str], int] = field(default_factory=dict)
    _starving: int = 0

    def verdict_on(self, due: Due) -> Verdict:
        holder = due.holder
        request = due.entry.request or wants.of(self.trial, holder, due.candidates)
        if isinstance(request, Offer):  # A pod's turn on a reservation, which needs no new room.
            return Place(holder, request.holds)
        if not isinstance(request, Request):
            return Wait(holder, request)

        earlier = self.trial.earmarks.get(holder)
        is_special = earlier or due.entry.likeness is None or vacancies.open_to(self.trial, holder)
        failure = None if is_special else (due.entry.likeness, due.nodes)
        is_foregone = failure in self._no_room
        if not is_foregone and (offer := self._room_for(request, due) or self._as_promised(request, due)):
            return Place(holder, offer.holds)
        if failure:
            self._no_room.add(failure)

        earmark = earlier and precedence.renewed(self.trial, earlier, request, self.deadline)
        if earmark and earmark.victims is not None:
            return Displace(holder, earmark)
        is_thwarted = earlier and earlier.victims  # Say, a disruption budget shields a victim.
        if (due.searched is not None or is_thwarted) and (displacing := self._victims_for(request, due)):
            pod = self.trial.pod_of(holder)
            needs_no_word = pod and displacing.earmark.is_presumed and pod.node_rules.are_complete
            return SendBack(holder) if due.is_stale and isinstance(holder, PodKey) and not needs_no_word else displacing
        if not earmark and not is_foregone:
            earmark = self._against_starvation(request, due)
        return Keep(holder, earmark) if earmark else Wait(holder)

    def verdicts_on_gang(self, gang: Gang, due: Due) -> Sequence[Verdict]:
        """The same steps, for all its members or none."""
        plan = gangs.plan(self.trial, gang, due, self.heard, self.placer, self.deadline)
        if plan.why:
            self.gangs[gang.key] = plan.why
        if plan.unfinished:
            self.unfinished.append(plan.unfinished)
        if plan.has_no_victims:
            self.no_victims[gang.key] = due.holder
        return plan.verdicts

    def _room_for(self, request: Request, due: Due) -> Offer | None:
        trial, nodes = self.trial, due.nodes
        if nodes is not None and nodes not in self._free_mib:
            self._free_mib[nodes] = most_free_mib(map(trial.view, nodes))
        if nodes is not None and (not nodes or due.entry.least_mib > self._free_mib[nodes]):
            return None
        offer = room_for(trial, request, self.placer, nodes)
        if offer and nodes and len(nodes) < 16:  # For more, the sum would cost more than it saves.
            del self._free_mib[nodes]
        return offer

    def _as_promised(self, request: Request, due: Due) -> Offer | None:
        """A search for several containers is bounded, and may miss the very room that was held or made for them.

        So may one among the scheduler's nodes, if pods were moved off a node whose CPUs they had.
        """
        trial, holder = self.trial, request.holder
        promise = trial.holds.get(holder) or trial.earmarks.get(holder)
        if isinstance(promise, Earmark) and promise.is_presumed and not due.is_asked_about:
            request = request.minding_host(trial)
        elif (
            promise is None
            or promise.node not in request.places(trial)
            or (len(promise.grants) < 2 and not holds.starving_beside(trial, promise))
        ):
            return None
        ignoring = precedence.behind(trial, holder)
        if not holds.has_room(trial, promise, request.within_quota(trial, ignoring), ignoring):
            return None
        return Offer((Hold(holder, promise.node, promise.grants, request.asked),), (promise.node,))

    def _victims_for(self, request: Request, due: Due) -> Displace | None:
        trial, likeness, holder = self.trial, due.entry.likeness, due.holder
        if likeness is None or likeness in self.no_victims:
            return None
        ignoring = precedence.behind(trial, holder)
        found = displacement.search(trial, request, self.placer, ignoring, due.searched or Searched(), self.deadline)
        if isinstance(found, Searched):
            self.unfinished.append(Due(due.entry, due.candidates, searched=found))
            return None
        if found is None and self._speaks_for_its_like(holder):
            self.no_victims[likeness] = holder
        return found

    def _speaks_for_its_like(self, holder: Holder) -> bool:
        """Not if it has fewer rights than they may have."""
        trial = self.trial
        may_not_move = (trial.rules.defragment or trial.defragment_for) and not moves.are_allowed_for(trial, holder)
        return parties.may_evict(trial, holder) and not may_not_move

    def _against_starvation(self, request: Request, due: Due) -> Earmark | None:
        if not due.gained or due.entry.likeness is None or self._starving >= precedence.MOST_KEPT_FOR_THE_STARVED:
            return None
        self._starving += 1
        return precedence.against_starvation(self.trial, request, due.gained, self.deadline)


def room_for(snapshot: Snapshot, request: Request, placer: Placer, within: Collection[str] | None) -> Offer | None:
    """It takes room that is kept for those behind it only if there is no other."""
    beside = holds.earmarked_beside(snapshot, snapshot.holds.get(request.holder))
    if vacancies.keep_cpus(snapshot):
        request = request.minding_host(snapshot)
    if own := vacancies.open_to(snapshot, request.holder):
        places = request.places(snapshot, within)
        beside += [key for key in own if snapshot.earmarks[key].node in places][:_VACANCIES_TRIED_FIRST]
    offer = request.offer(snapshot, placer, within, beside)
    if offer is None and (behind := precedence.behind(snapshot, request.holder)):
        return request.offer(snapshot, placer, within, [*beside, *behind])
    return offer

"""One scheduling cycle: who of those that are due gets room now, who gets it soon, and who goes on waiting.

It judges each in the order of the queue, in a trial that has what those before it took. It changes nothing itself.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gpuslice_operator.ledger.keys import Holder, PodKey
from gpuslice_operator.ledger.promises import Earmark, Hold
from gpuslice_operator.ledger.snapshot import Snapshot
from gpuslice_operator.ledger.trial import Trial
from gpuslice_operator.placement import victims
from gpuslice_operator.placement.place import Placer
from gpuslice_operator.scheduling import holds, precedence, preemption, wants
from gpuslice_operator.scheduling.effort import UNLIMITED, Deadline
from gpuslice_operator.scheduling.queue import Due, most_free_mib
from gpuslice_operator.scheduling.requests import Offer, Request
from gpuslice_operator.scheduling.verdicts import Displace, Keep, Place, SendBack, Verdict, Wait, enact


class Plan(NamedTuple):
    verdicts: Sequence[Verdict]
    left_over: Sequence[Due] = ()
    """What there was no time for. It stays due."""
    no_victims: Collection[Holder] = ()
    """Those for which no eviction would help."""


def cycle(snapshot: Snapshot, queue: Sequence[Due], placer: Placer, deadline: Deadline = UNLIMITED) -> Plan:
    """The first in the queue is judged whatever the deadline."""
    judge, verdicts = _Judge(Trial(snapshot), placer, deadline), list[Verdict]()
    for at, due in enumerate(queue):
        if at and deadline.has_passed():
            return Plan(verdicts, [*judge.unfinished, *queue[at:]], judge.no_victims.values())
        if due.holder in judge.trial.holds and due.holder not in snapshot.holds:
            continue  # A reservation that has just moved for one of its pods.
        verdicts.append(verdict := judge.verdict_on(due))
        enact(verdict, judge.trial)
    return Plan(verdicts, judge.unfinished, judge.no_victims.values())


@dataclass
class _Judge:
    trial: Trial
    placer: Placer
    deadline: Deadline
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
        failure = None if earlier or due.entry.likeness is None else (due.entry.likeness, due.nodes)
        is_foregone = failure in self._no_room
        if not is_foregone and (offer := self._room_for(request, due) or self._as_promised(request)):
            return Place(holder, offer.holds)
        if failure:
            self._no_room.add(failure)

        earmark = earlier and precedence.renewed(self.trial, earlier, request, self.deadline)
        if earmark and earmark.victims is not None:
            return Displace(holder, earmark)
        is_thwarted = earlier and earlier.victims  # Say, a disruption budget shields a victim.
        if (due.searched is not None or is_thwarted) and (eviction := self._victims_for(request, due)):
            return SendBack(holder) if due.is_stale and isinstance(holder, PodKey) else Displace(holder, eviction)
        if not earmark and not is_foregone:
            earmark = self._against_starvation(request, due)
        return Keep(holder, earmark) if earmark else Wait(holder)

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

    def _as_promised(self, request: Request) -> Offer | None:
        """A search for several containers is bounded, and may miss the very room that was held or made for them."""
        trial, holder = self.trial, request.holder
        promise = trial.holds.get(holder) or trial.earmarks.get(holder)
        if promise is None or len(promise.grants) < 2 or promise.node not in request.places(trial):
            return None
        view = trial.view(promise.node, [holder, *precedence.behind(trial, holder)])
        if not victims.have_room(promise.grants, request.within_quota(trial), view):
            return None
        return Offer((Hold(holder, promise.node, promise.grants, request.asked),), (promise.node,))

    def _victims_for(self, request: Request, due: Due) -> Earmark | None:
        likeness = due.entry.likeness
        if likeness is None or likeness in self.no_victims:
            return None
        ignoring = precedence.behind(self.trial, due.holder)
        eviction, searched = preemption.search(self.trial, request, ignoring, due.searched or (), self.deadline)
        if searched:
            self.unfinished.append(Due(due.entry, due.candidates, searched=searched))
        elif eviction is None:
            self.no_victims[likeness] = due.holder
        return eviction

    def _against_starvation(self, request: Request, due: Due) -> Earmark | None:
        if not due.gained or due.entry.likeness is None or self._starving >= precedence.MOST_KEPT_FOR_THE_STARVED:
            return None
        self._starving += 1
        return precedence.against_starvation(self.trial, request, due.gained, self.deadline)


def room_for(snapshot: Snapshot, request: Request, placer: Placer, within: Collection[str] | None) -> Offer | None:
    """It takes room that is kept for those behind it only if there is no other."""
    beside = holds.earmarked_beside(snapshot, snapshot.holds.get(request.holder))
    offer = request.offer(snapshot, placer, within, beside)
    if offer is None and (behind := precedence.behind(snapshot, request.holder)):
        return request.offer(snapshot, placer, within, [*beside, *behind])
    return offer

"""The one queue of pods and reservations, by priority and then by age."""

import sys
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import NamedTuple

from gpuslice_crds.vendors import traits_of
from gpuslice_operator.ledger.keys import GangKey, Holder
from gpuslice_operator.ledger.snapshot import Snapshot
from gpuslice_operator.placement.fleet import DeviceView, NodeView, Why
from gpuslice_operator.scheduling import parties
from gpuslice_operator.scheduling.displacement import Searched
from gpuslice_operator.scheduling.ranks import Rank as Rank
from gpuslice_operator.scheduling.ranks import rank_of as rank_of
from gpuslice_operator.scheduling.requests import Request, Want
from gpuslice_operator.scheduling.verdicts import Verdict

_FRESH_SECONDS = 10.0
"""Nobody is evicted on the strength of an older word from the scheduler that a pod could use the node."""
_CYCLES_BEFORE_OTHERS = 8
"""A namespace whose requests have used up this many cycles of a backlog lets the other namespaces go first."""
_but_load = attrgetter(*(name for name in DeviceView.__slots__ if name != "load"))


class Entry(NamedTuple):
    rank: Rank
    holder: Holder
    least_mib: int = 0
    """A device with less free cannot help it."""
    likeness: object = None
    """Entries with the same one need the same room, so one's failure speaks for all. None is like no other.

    For the members of a gang that is short it is the gang's key, and they are judged together.
    """
    request: Request | None = None
    """None if what it wants depends on what others are given, and so is worked out in each cycle."""


class Draft(NamedTuple):
    """As much of a gang's plan as there was time for."""

    step: int
    verdicts: tuple[Verdict, ...]
    why: Why | None


class Due(NamedTuple):
    """An entry that a cycle must judge, and what has not failed for it already."""

    entry: Entry
    candidates: frozenset[str] | None = None
    """The nodes that our scheduler has offered the pod."""
    everywhere: bool = False
    gained: frozenset[str] = frozenset()
    """The nodes on which something has been freed since it was last judged."""
    searched: Searched | None = None
    """None if it is not to look for victims."""
    is_stale: bool = False
    """Whether the scheduler's offer is too old to evict anyone for."""
    is_asked_about: bool = False
    """Whether the scheduler waits for the verdict, and so `candidates` are all that it would take."""
    draft: Draft | None = None
    doubted: frozenset[Holder] = frozenset()
    """The members of its gang whose earmarks may no longer hold."""

    @property
    def holder(self) -> Holder:
        return self.entry.holder

    @property
    def nodes(self) -> frozenset[str] | None:
        """Where to look for room; None for anywhere."""
        return None if self.everywhere else self.gained

    def merged_with(self, later: "Due | None") -> "Due":
        if later is None:
            return self
        # A search goes on where it was, or a busy fleet would never let it reach the last nodes.
        searched = later.searched if self.searched is None else self.searched
        gained = self.gained | later.gained if self.gained else later.gained
        everywhere, draft = self.everywhere or later.everywhere, self.draft or later.draft
        searched = later.searched if later.draft and not self.draft else searched
        return Due(
            later.entry,
            everywhere=everywhere,
            gained=gained,
            searched=searched,
            draft=draft,
            doubted=self.doubted | later.doubted,
        )


@dataclass(slots=True)
class Call:
    """The scheduler's last question about a pod that it has yet to bind."""

    candidates: frozenset[str]
    at: float = 0
    told: Why | None = None
    is_patient: bool = False
    """Whether its hold lasts until the scheduler binds the pod or says that it has failed."""
    earlier_error: str | None = None
    after_evictions: frozenset[str] = frozenset()
    """For a gang's member, the nodes that the scheduler would offer too, without their pods of lower priority."""

    def is_stale(self, now: float) -> bool:
        return now > self.at + _FRESH_SECONDS


class Heard(NamedTuple):
    """What a gang's plan needs to know of all its members, and not only of the one that is due."""

    calls: Mapping[Holder, Call] = {}
    now: float = 0
    resting: Collection[GangKey] = ()


class Queue:
    """Who waits, and what has happened since each was last judged."""

    def __init__(self) -> None:
        self.entries: dict[Holder, Entry] = {}
        self.calls: dict[Holder, Call] = {}
        self.backlog: dict[Holder, Due] = {}
        """What was due in a cycle that had no time for it."""
        self._due: dict[Holder, Due] = {}
        self._offered: dict[str, NodeView] = {}
        """Each node as the entries last saw it."""
        self._no_victims: dict[object, Rank] = {}
        """By likeness. Looking for victims is costly, and the scheduler asks again and again."""
        self._cycles_used: Counter[str] = Counter()

    def candidates_of(self, holder: Holder) -> frozenset[str] | None:
        return call.candidates if (call := self.calls.get(holder)) else None

    def put(self, holder: Holder, entry: Entry | None) -> None:
        if entry:
            self.entries[holder] = entry
        else:
            for each in (self.entries, self.backlog, self._due):
                each.pop(holder, None)

    def mark(self, due: Due) -> None:
        self._due[due.holder] = earlier.merged_with(due) if (earlier := self._due.get(due.holder)) else due

    def mark_for_victims(self, ledger: Snapshot, entry: Entry) -> None:
        failed = self._no_victims.get(entry.likeness)
        has_prospects = parties.preemptor(ledger, entry.holder) or parties.others_may_give_way(ledger)
        if entry.likeness is not None and has_prospects and (failed is None or entry.rank < failed):
            self.mark(Due(entry, searched=Searched()))

    def mark_for_gains(self, ledger: Snapshot, changed: Collection[str]) -> None:
        if not self.entries:
            self._offered.clear()
            return
        views = {node: ledger.view(node) for node in changed}
        gained = frozenset(node for node, view in views.items() if has_gained(self._offered.get(node), view))
        self._offered |= views
        largest_mib = max((device.allocatable_mib for node in gained for device in views[node].devices), default=0)
        for entry in self.entries.values() if gained else ():
            # What a namespace frees on one node, its quota lets it use on any other.
            if (has_quota := entry.holder.namespace in ledger.quotas_in) or entry.least_mib <= largest_mib:
                self.mark(Due(entry, everywhere=has_quota, gained=gained))

    def note_no_victims(self, holders: Iterable[Holder]) -> None:
        self._no_victims |= {each.likeness: each.rank for each in map(self.entries.get, holders) if each}

    def expect_new_victims(self, likeness: object = None) -> None:
        """For all, unless a likeness is given."""
        if likeness is None:
            self._no_victims.clear()
        self._no_victims.pop(likeness, None)

    def take_due(self, now: float, with_backlog: bool = False) -> list[Due]:
        """In the order in which they are to be judged."""
        marked, self._due = self._due, {}
        for holder in list(self.backlog) if with_backlog else marked.keys() & self.backlog.keys():
            marked[holder] = self.backlog.pop(holder).merged_with(marked.get(holder))

        first_of_gang: dict[object, Holder] = {}
        for holder in [each for each in marked if isinstance(self.entries[each].likeness, GangKey)]:
            if (first := first_of_gang.setdefault(self.entries[holder].likeness, holder)) != holder:
                marked[first] = marked[first].merged_with(marked.pop(holder)._replace(entry=self.entries[first]))

        def complete(due: Due) -> Due:
            entry, call = self.entries[due.holder], self.calls.get(due.holder)
            is_stale = call is not None and call.is_stale(now)
            return Due(
                entry, call.candidates if call else None, *due[2:5], is_stale, draft=due.draft, doubted=due.doubted
            )

        def order(due: Due) -> tuple[int, Rank]:
            return self._cycles_used[due.holder.namespace] // _CYCLES_BEFORE_OTHERS, due.entry.rank

        return sorted(map(complete, marked.values()), key=order)

    def leave_over(self, left_over: Sequence[Due], last_judged: Holder | None) -> None:
        self.backlog |= {due.holder: due for due in left_over if due.holder in self.entries}
        if not self.backlog:
            self._cycles_used.clear()
        elif left_over and last_judged:
            self._cycles_used[last_judged.namespace] += 1


def entry_of(ledger: Snapshot, holder: Holder, want: Want) -> Entry:
    rank = rank_of(ledger, holder)
    if gang := ledger.short_gang_of(holder):
        return Entry(rank, holder, likeness=gang.key)
    if not isinstance(want, Request) or holds_something(ledger, want):
        return Entry(rank, holder)
    sizes = (ask.fixed_mib or 1 for ask in want.demand.asks if not traits_of(ask.spec.vendor).by_template)
    nodes = want.nodes if want.nodes is None else frozenset(want.nodes)
    pod = ledger.pod_of(holder)
    demand = want.demand
    if pod and pod.claims:
        if not all(each.is_generated for each in pod.claims):  # Another pod may be given that room first.
            return Entry(rank, holder, 0, holder)
        demand = replace(demand, asks=tuple(replace(ask, container=str(at)) for at, ask in enumerate(demand.asks)))
    likeness = sys.intern(repr(demand)), nodes, holder.namespace, rank.urgency, pod and pod.node_rules
    return Entry(rank, holder, max(sizes, default=1), likeness, want)


def holds_something(ledger: Snapshot, request: Request) -> bool:
    return request.on_behalf_of is not None or any(each.bound for each in ledger.held_by[request.holder])


def has_gained(before: NodeView | None, after: NodeView) -> bool:
    """Whether something may fit now that did not. Most changes only fill a node, and those wake nobody."""
    if before is None or len(before.devices) != len(after.devices):
        return True
    if (before.labels, before.taints, before.closed) != (after.labels, after.taints, after.closed):
        return True
    if any(after.spare_totals.get(total, sys.maxsize) > spare for total, spare in before.spare_totals.items()):
        return True
    return any(
        old is not new and (old.load.peak(new.load) != new.load or _but_load(old) != _but_load(new))
        for old, new in zip(before.devices, after.devices, strict=True)
    )


def most_free_mib(nodes: Iterable[NodeView]) -> int:
    """A device that is kept for someone may be free to whoever is ahead of them."""
    return max((each.capacity_mib if each.kept else each.free_mib for n in nodes for each in n.devices), default=0)

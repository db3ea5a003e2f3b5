"""Whose recorded reason is brought up to date, and when. Each costs a write, and a long queue would want thousands."""

import heapq
from itertools import islice

from gpuslice_operator.ledger.keys import Holder
from gpuslice_operator.ledger.snapshot import Snapshot
from gpuslice_operator.ledger.store import Changes
from gpuslice_operator.scheduling.queue import Entry, Queue

HEADS = 8
"""In each namespace, this many of the queue's first have numbers that follow what others hold."""
_PER_TICK = 32


class Messages:
    def __init__(self) -> None:
        self._nodes: set[str] = set()
        self._machines: set[str] = set()
        self._outdated: dict[Holder, None] = {}

    def note(self, changes: Changes) -> None:
        self._nodes |= changes.nodes
        self._machines |= changes.machines

    def take_outdated(self, ledger: Snapshot, queue: Queue) -> list[Holder]:
        """A change of a machine reaches all, since it may change the reason itself. The scheduler tells its pods."""
        nodes, machines, self._nodes, self._machines = self._nodes, self._machines, set(), set()
        by_namespace: dict[str, list[Entry]] = {}
        for holder in queue.entries.keys() - queue.calls.keys() if nodes else ():
            pod = ledger.pod_of(holder)
            if pod is None or pod.node is None or pod.node in nodes or holder.namespace in ledger.quotas_in:
                by_namespace.setdefault(holder.namespace, []).append(queue.entries[holder])
        for entries in by_namespace.values():
            first = heapq.nsmallest(len(entries) if machines else HEADS, entries, key=lambda entry: entry.rank)
            self._outdated |= dict.fromkeys(entry.holder for entry in first)
        taken = list(islice(self._outdated, _PER_TICK))
        for holder in taken:
            del self._outdated[holder]
        return taken

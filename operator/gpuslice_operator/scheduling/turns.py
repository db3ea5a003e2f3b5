"""The order in which a cycle judges: as queued, but those that would borrow come last, the least served first."""

from collections import deque
from collections.abc import Iterator, Sequence

from gpuslice_operator.ledger.trial import Trial
from gpuslice_operator.scheduling import lending
from gpuslice_operator.scheduling.queue import Due


class Turns:
    """Whether one would borrow depends on what those before it got, so each turn is chosen when it comes."""

    def __init__(self, trial: Trial, queue: Sequence[Due]) -> None:
        self._trial = trial
        self._queued = deque(queue)
        self._borrowers: dict[str, deque[Due]] = {}

    def __iter__(self) -> Iterator[Due]:
        """One that is yielded stays among the `rest` until the next is asked for."""
        borrowing: set[object] = set()
        while self._queued:
            due = self._queued[0]
            likeness = due.entry.likeness
            if (likeness and likeness in borrowing) or lending.share_if_served(self._trial, due.holder):
                borrowing.add(likeness)
                self._borrowers.setdefault(due.holder.namespace, deque()).append(due)
            else:
                yield due
            self._queued.popleft()
        shares = {name: self._share_of(name) for name in self._borrowers}
        while shares:
            name = min(shares, key=lambda each: (shares[each], self._borrowers[each][0].entry.rank))
            yield self._borrowers[name][0]
            self._borrowers[name].popleft()
            del shares[name]
            if self._borrowers[name]:
                shares[name] = self._share_of(name)

    def rest(self) -> list[Due]:
        return [*self._queued, *(due for each in self._borrowers.values() for due in each)]

    def _share_of(self, namespace: str) -> float:
        return lending.share_if_served(self._trial, self._borrowers[namespace][0].holder)

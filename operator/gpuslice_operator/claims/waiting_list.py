"""Released names, which are now in `scheduling`."""

from typing import NamedTuple

from gpuslice_operator.ledger.keys import Holder
from gpuslice_operator.ledger.ledger import Ledger
from gpuslice_operator.scheduling import queue
from gpuslice_operator.scheduling.queue import Rank as Rank
from gpuslice_operator.scheduling.requests import Request, Want

rank_of, has_gained, most_free_mib = queue.rank_of, queue.has_gained, queue.most_free_mib


class Waiter(NamedTuple):
    rank: Rank
    holder: Holder
    least_mib: int = 0
    likeness: object = None


def waiter_of(ledger: Ledger, holder: Holder, claim: Want) -> Waiter:
    return Waiter(*queue.entry_of(ledger, holder, claim)[:4])


def holds_something(ledger: Ledger, need: Request) -> bool:
    return queue.holds_something(ledger, need)

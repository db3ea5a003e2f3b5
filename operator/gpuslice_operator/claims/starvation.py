"""Released names, which are now in `scheduling`."""

from collections.abc import Collection

from gpuslice_operator.ledger.keys import Holder
from gpuslice_operator.ledger.ledger import Ledger
from gpuslice_operator.ledger.promises import Earmark
from gpuslice_operator.scheduling import starvation
from gpuslice_operator.scheduling.queue import Rank
from gpuslice_operator.scheduling.requests import Request


def plan_on(ledger: Ledger, need: Request, rank: Rank, node: str, ignoring: Collection[Holder] = ()) -> Earmark | None:
    return starvation.plan_on(ledger, need, rank, node, ignoring)

"""Released names, which are now in `scheduling`."""

from collections.abc import Collection

from gpuslice_operator.ledger.keys import Holder, PodKey
from gpuslice_operator.ledger.ledger import Ledger
from gpuslice_operator.ledger.promises import Earmark
from gpuslice_operator.scheduling import preemption
from gpuslice_operator.scheduling.requests import Request

preemptor = preemption.preemptor


def plan(ledger: Ledger, need: Request, ignoring: Collection[Holder] = ()) -> Earmark | None:
    return preemption.search(ledger, need, ignoring)[0]


def plan_on(
    ledger: Ledger, need: Request, node: str, ignoring: Collection[Holder] = (), among: Collection[PodKey] | None = None
) -> Earmark | None:
    return preemption.plan_on(ledger, need, node, ignoring, among)

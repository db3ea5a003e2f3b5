"""Released names, which are now in `scheduling`."""

from collections.abc import Collection

from gpuslice_operator.ledger.ledger import Ledger
from gpuslice_operator.ledger.promises import Earmark
from gpuslice_operator.placement.fleet import Why
from gpuslice_operator.scheduling import precedence, preemption, wants
from gpuslice_operator.scheduling.requests import Want

MOST_KEPT_FOR_THE_STARVED, behind = precedence.MOST_KEPT_FOR_THE_STARVED, precedence.behind


def renewed(ledger: Ledger, earmark: Earmark, claim: Want) -> Earmark | None:
    return precedence.renewed(ledger, earmark, claim)


def by_preemption(ledger: Ledger, claim: Want) -> Earmark | None:
    if not precedence.may_earmark(claim, ledger):
        return None
    return preemption.search(ledger, claim, behind(ledger, claim.holder))[0]


def against_starvation(ledger: Ledger, claim: Want, nodes: Collection[str]) -> Earmark | None:
    return precedence.against_starvation(ledger, claim, nodes)


def told(why: Why, earmark: Earmark | None) -> Why:
    return wants.with_earmark(why, earmark)

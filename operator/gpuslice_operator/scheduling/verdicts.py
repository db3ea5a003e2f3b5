"""What a cycle decides. A verdict says all that is promised to its holder from then on."""

from dataclasses import dataclass

from gpuslice_operator.ledger.keys import Holder, PodKey
from gpuslice_operator.ledger.ledger import Ledger
from gpuslice_operator.ledger.promises import Earmark, Hold
from gpuslice_operator.ledger.trial import Trial
from gpuslice_operator.placement.fleet import Why


@dataclass(frozen=True)
class Place:
    """It gets room now. A pod's reservation may move for it, and has a hold here too."""

    holder: Holder
    holds: tuple[Hold, ...]


@dataclass(frozen=True)
class Displace:
    """It gets the earmark's room once the earmark's victims have been evicted."""

    holder: Holder
    earmark: Earmark
    vacancies: tuple[Earmark, ...] = ()
    """The places that are kept for those victims which are only moved."""


@dataclass(frozen=True)
class Keep:
    """It gets the earmark's room as later pods end by themselves."""

    holder: Holder
    earmark: Earmark


@dataclass(frozen=True)
class Wait:
    holder: Holder
    why: Why | None = None
    """None if it lacks only room. What exactly it lacks costs a search, so it is worked out when someone asks."""


@dataclass(frozen=True)
class SendBack:
    """It leaves the queue until the scheduler asks about it again, or it could keep room that it cannot use."""

    holder: PodKey


Verdict = Place | Displace | Keep | Wait | SendBack


def enact(verdict: Verdict, ledger: Ledger | Trial) -> None:
    """The only code that changes holds and earmarks."""
    if isinstance(verdict, Place):
        for hold in verdict.holds:
            ledger.set_hold(hold.holder, hold)
            ledger.set_earmark(hold.holder, None)
    else:
        ledger.set_hold(verdict.holder, None)
        ledger.set_earmark(verdict.holder, verdict.earmark if isinstance(verdict, Displace | Keep) else None)
    for vacancy in verdict.vacancies if isinstance(verdict, Displace) else ():
        ledger.set_earmark(vacancy.holder, vacancy)
        ledger.moves_left -= 1

"""Bounds on work. The operator has one thread, so whatever one tenant's request takes, all others wait for."""

from collections.abc import Callable
from typing import NamedTuple

Clock = Callable[[], float]
"""Seconds of work. With one that stands still nothing is cut short, and every decision can be repeated."""

TURN_SECONDS = 0.03
"""For all cycles in one turn of the event loop."""
STEP_SECONDS = 0.04
"""For each part of the search for one request's victims, or for room to keep for it."""


def stopped() -> float:
    return 0


class Deadline(NamedTuple):
    clock: Clock
    at: float

    def has_passed(self) -> bool:
        return self.clock() > self.at

    def for_a_step(self, steps: int = 1) -> "Deadline":
        """A step has its own time, so that who is evicted does not depend on how late in a cycle it came."""
        return Deadline(self.clock, self.clock() + steps * STEP_SECONDS)


UNLIMITED = Deadline(stopped, 0)

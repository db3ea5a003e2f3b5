"""The guarantee: keeps the books of one device, by which a slice gets what it booked and no time is left idle. No I/O.

Each tenant that wants the device has a fair share: what it booked, and an equal part of the rest. While a slice is
behind, it has a *turn*, in which those who are ahead of their fair share are paused. Nobody else ever is.

A slice that waits for its input leaves the device idle in its turns. It is owed only that part of its booking which it
would use alone, and gets no turns for a while if it wastes most of one.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from gpuslice_agent.usage.demand import Demand, Tenant

TURN_AT_SECONDS = 0.3
"""How far behind a slice must be. Samples are noisy, and a pause for less would only chase the noise."""
_TOLERANCE = 0.05
"""How much of its part of the rest a slice may go without, for the same reason."""
_SMALLEST_SHARE = 0.01
"""Even on a device that is fully booked, so that nobody is stopped for good."""
_LONGEST_DEBT_SECONDS = 30.0
_KEPT_SAMPLES = 12
"""How much a tenant can be owed, or can save up, in the time that samples cover."""
_STALE_SECONDS = 2.5

_HUNGRY = 0.9
"""A slice that fills this much of its turns is given its part of the rest too."""
_WASTEFUL = 0.5
_APPETITE_SECONDS = 1.0
_SHORTEST_TURN_SECONDS = 0.3
"""A shorter one proves little."""
_REST_SAMPLES = 150
_AVERAGED_SAMPLES = 12


@dataclass(frozen=True)
class Standing:
    """Of a tenant that wants the device while another does."""

    ahead: float
    """Seconds of the device that it has had beyond its fair share."""
    owed: float
    """Seconds by which it is behind what it can claim."""
    is_far_ahead: bool
    is_far_behind: bool
    """By more than noise explains."""
    has_work: bool
    """Whether it is known to have some just now, so that a turn would not be wasted."""


@dataclass
class _Account:
    fair: float = 1
    ahead: float = 0
    owed: float = 0
    turns: float = 0
    unused: float = 0
    """The seconds of its latest turns that no other tenant took, and those in which the device was idle."""
    turn_since_sample: float = 0
    had_turn: bool = False
    """In the time of the previous sample. The next may still cover some of it."""
    rests_until: float = 0
    use_at_rest: float = 0

    @property
    def appetite(self) -> float:
        """The part of the device that it would use alone."""
        return max(0, 1 - self.unused / max(self.turns, _SHORTEST_TURN_SECONDS))


class Guarantee:
    def __init__(self, now: float) -> None:
        self.standings: dict[str, Standing] = {}
        self._demand = Demand()
        self._accounts: dict[str, _Account] = {}
        self._last = self._sampled_at = now
        self._last_seen: Mapping[Tenant, float] = {}

    def step(
        self,
        busy: Mapping[Tenant, float],
        window: float,
        percents: Mapping[str, int],
        now: float,
        launched: Mapping[str, bool],
        idle: float,
        paused: Collection[str],
        in_turn: Collection[str],
    ) -> None:
        """As `Governor.step`. `idle` is a part of the window. The last two say what was done since the last step."""
        elapsed, self._last = now - self._last, now
        wanting = self._demand.note(busy, window, launched, now).union(paused)
        wanting -= {name for name in self._accounts if name not in percents}
        known = self._accounts
        contenders = [name for name in percents if name in wanting] if len(wanting) > 1 else []
        self._accounts = {name: known.get(name) or _Account() for name in contenders}
        rest = max(0, 1 - sum(percents[name] for name in contenders) / 100) / max(len(wanting), 1)

        for name, account in self._accounts.items():
            account.turn_since_sample += elapsed * (name in in_turn)
            # A newcomer's first sample is mostly of the time before it came.
            if window and name in known:
                used = busy.get(name, 0)
                others = (sum(busy.values()) - used) * window
                self._learn_appetite(account, others, idle * window)
                self._rest_or_wake(account, used, len(wanting), now)
                self._book(account, used, window, percents[name] / 100, rest, now)
        if window:
            self._sampled_at, self._last_seen = now, busy

        is_measured, far = now <= self._sampled_at + _STALE_SECONDS, 0.75 * _KEPT_SAMPLES * self._demand.period
        self.standings = {
            name: Standing(
                ahead=account.ahead,
                owed=account.owed,
                is_far_ahead=account.ahead > min(far, account.fair * _LONGEST_DEBT_SECONDS / 2),
                is_far_behind=account.owed > far,
                # A long kernel makes no launches.
                has_work=is_measured and (launched.get(name, True) or name in self._last_seen),
            )
            for name, account in self._accounts.items()
        }

    def _learn_appetite(self, account: _Account, others_seconds: float, idle_seconds: float) -> None:
        in_turn, account.turn_since_sample = account.turn_since_sample, 0
        turn = max(0, in_turn - others_seconds)
        kept = math.exp(-turn / max(_APPETITE_SECONDS, 2 * self._demand.period))
        account.turns = account.turns * kept + turn
        account.unused = account.unused * kept + (idle_seconds if in_turn or account.had_turn else 0)
        account.had_turn = in_turn > 0

    def _rest_or_wake(self, account: _Account, used: float, crowd: int, now: float) -> None:
        account.use_at_rest += (used - account.use_at_rest) / _AVERAGED_SAMPLES
        if account.appetite < _WASTEFUL:
            if now >= account.rests_until:
                account.rests_until, account.use_at_rest = now + _REST_SAMPLES * self._demand.period, 0
            account.turns = account.unused = account.owed = 0
            account.had_turn = False
        elif account.use_at_rest > max(0.2, 0.7 / crowd):  # Near what the driver gives one that always has work.
            account.rests_until = 0

    def _book(self, account: _Account, used: float, window: float, booked: float, rest: float, now: float) -> None:
        account.fair = fair = max(booked + rest, _SMALLEST_SHARE)
        most = _KEPT_SAMPLES * self._demand.period
        account.ahead = min(max(account.ahead + (used - fair) * window, -most), fair * _LONGEST_DEBT_SECONDS)
        if booked and now >= account.rests_until:
            extra = max(0, rest - _TOLERANCE) if account.appetite >= _HUNGRY else 0
            claim = (booked + extra) * account.appetite
            account.owed = min(max(account.owed + (claim - used) * window, -most), most)
        else:
            account.owed = 0

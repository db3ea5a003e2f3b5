"""Decides whose launches are paused, over all the devices of a node. No I/O.

A slice of several devices is paused on them together. The ranks of a job wait for each other in kernels that spin, so
one that ran on alone would only use up its share.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from statistics import fmean

from gpuslice_agent.usage.compute import Governor
from gpuslice_agent.usage.demand import Tenant
from gpuslice_agent.usage.guarantee import TURN_AT_SECONDS, Guarantee, Standing
from gpuslice_crds.compute_mode import ComputeMode

_TURN_SECONDS = 1.0
"""Each step renews a turn or ends it, so this only says how soon it lapses if the steps stop."""
_DRAIN_SECONDS = 0.3
"""How long queued work is expected to run on into a pause."""
_CATCH_UP_SECONDS = 0.15
_FORGOTTEN_AFTER_SECONDS = 10.0

Pauses = dict[tuple[str, str], float]
"""Seconds, by a budget's name and a device's UUID."""


@dataclass(frozen=True, kw_only=True)
class Observation:
    """Of one device, since the last."""

    percents: Mapping[str, int]
    """What is booked by each tenant that has processes there and can be paused."""
    window: float = 0
    """The seconds that the driver's new samples cover."""
    busy: Mapping[Tenant, float] = field(default_factory=dict)
    idle: float = 0
    """Both are parts of the window."""
    launched: Mapping[str, bool] = field(default_factory=dict)
    """For the tenants whose launches are counted: whether any are new."""


class Pacer:
    def __init__(self, mode: ComputeMode) -> None:
        self._mode = mode
        self._latest: dict[str, tuple[float, Observation]] = {}
        self._governors: dict[str, Governor] = {}
        self._guarantees: dict[str, Guarantee] = {}
        self._pauses: Pauses = {}
        self._turns: set[tuple[str, str]] = set()
        self._paused_since: dict[str, float] = {}
        self._catching_up_until: dict[str, float] = {}

    def step(self, observations: Mapping[str, Observation], now: float) -> Pauses:
        """`observations` are by UUID. Returns a pause, or 0, for every tenant that can be paused."""
        for uuid in [uuid for uuid, (at, _) in self._latest.items() if now > at + _FORGOTTEN_AFTER_SECONDS]:
            for books in (self._latest, self._governors, self._guarantees):
                books.pop(uuid, None)
        self._latest |= {uuid: (now, each) for uuid, each in observations.items()}
        decide = self._under_ceiling if self._mode == ComputeMode.CEILING else self._under_guarantee
        pauses = decide(observations, now)
        self._pauses = self._without_spinners(pauses, observations, now)
        return {
            (name, uuid): self._pauses.get((name, uuid), 0)
            for uuid, (_, each) in self._latest.items()
            for name in each.percents
        }

    def _under_ceiling(self, observations: Mapping[str, Observation], now: float) -> Pauses:
        for uuid, each in observations.items():
            governor = self._governors.setdefault(uuid, Governor(now))
            governor.step(each.busy, each.window, each.percents, now, each.launched)
        to_pay_off: defaultdict[str, dict[str, float]] = defaultdict(dict)
        for uuid, governor in self._governors.items():
            for name, debt in governor.debts.items():
                to_pay_off[name][uuid] = debt * 100 / self._latest[uuid][1].percents[name]
        # The mean, since the worst of several noisy debts would keep a job well below its share.
        means = {name: fmean(seconds.values()) for name, seconds in to_pay_off.items()}
        return {(name, uuid): mean for name, mean in means.items() if mean > 0 for uuid in to_pay_off[name]}

    def _under_guarantee(self, observations: Mapping[str, Observation], now: float) -> Pauses:
        for uuid, each in observations.items():
            paused, in_turn = _on(uuid, self._pauses), _on(uuid, self._turns)
            books = self._guarantees.setdefault(uuid, Guarantee(now))
            books.step(each.busy, each.window, each.percents, now, each.launched, each.idle, paused, in_turn)

        standings: defaultdict[str, dict[str, Standing]] = defaultdict(dict)
        for uuid, books in self._guarantees.items():
            for name, standing in books.standings.items():
                standings[name][uuid] = standing
        ahead = {name for name, by_uuid in standings.items() if _is_ahead(by_uuid.values())}
        claims = {name: _claim(by_uuid.values()) for name, by_uuid in standings.items()}

        yielding: set[str] = set()
        self._turns = set()
        for name in sorted(filter(claims.get, claims), key=lambda name: -claims[name]):
            if name not in yielding:
                ahead.discard(name)  # So that somebody always runs.
                for uuid in standings[name]:
                    if others := ahead.intersection(self._guarantees[uuid].standings):
                        yielding |= others
                        self._turns.add((name, uuid))
        return {(name, uuid): _TURN_SECONDS for name in yielding for uuid in standings[name]}

    def _without_spinners(self, pauses: Pauses, observations: Mapping[str, Observation], now: float) -> Pauses:
        """A pause can fall between the launches of two ranks. The first then spins, and runs up a debt, until it ends.

        So a slice of several devices that goes on computing in a pause is let go for a step, for the rest to catch up.
        """
        names = {name for name, _ in pauses}
        self._catching_up_until = {name: until for name, until in self._catching_up_until.items() if until > now}
        self._paused_since = {
            name: self._paused_since.get(name, now) for name in names.difference(self._catching_up_until)
        }
        for name, since in list(self._paused_since.items()):
            spans_devices = sum(name in each.percents for _, each in self._latest.values()) > 1
            if spans_devices and any(
                each.busy.get(name) and now - min(each.window, _DRAIN_SECONDS) > since + _DRAIN_SECONDS
                for uuid, each in observations.items()
                if (name, uuid) in pauses
            ):
                self._catching_up_until[name] = now + _CATCH_UP_SECONDS
                del self._paused_since[name]
        return {key: seconds for key, seconds in pauses.items() if key[0] in self._paused_since}


def _is_ahead(standings: Collection[Standing]) -> bool:
    """By the mean, since the worst of several noisy figures would keep a job well below its share."""
    return fmean(each.ahead for each in standings) > 0 or any(each.is_far_ahead for each in standings)


def _claim(standings: Collection[Standing]) -> float:
    """The seconds that it is owed, if it should have a turn now; else 0."""
    is_due = fmean(each.owed for each in standings) > TURN_AT_SECONDS or any(each.is_far_behind for each in standings)
    return max(each.owed for each in standings) if is_due and any(each.has_work for each in standings) else 0


def _on(uuid: str, pairs: Collection[tuple[str, str]]) -> set[str]:
    return {name for name, device in pairs if device == uuid}

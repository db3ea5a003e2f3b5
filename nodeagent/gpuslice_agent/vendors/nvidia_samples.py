"""From NVML's coarse samples of one card to figures that are right on average. No I/O.

The driver ticks every sixth of a second to every second. It notes how busy the card has been, which is exact, and
credits all of that to the one process that has the card at that instant. If none has, the work is nobody's. So a lone
process that computes for a tenth of the time is seen at every tenth tick, and NVML's figures for it average 1 percent.

We hand nobody's work to those who are seen, by the idle part of their ticks. Each tick then counts in full for its
process, which is unbiased, while the total follows the card's own. A driver that is exact leaves nothing to hand out.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from gpuslice_agent.vendors.vendor import Sample

_SECOND = 1_000_000
_LONGEST_TICK = _SECOND
_LONGEST_SILENCE = 5 * _SECOND
_CLOCK_SLACK = _SECOND
_SLACK_SECONDS = 2.0
"""About how far the total that is handed out may differ from the card's."""
_NAMELESS_TICKS = 20
"""Fully busy ticks' worth of work in which no process was seen. That happens by chance once in 500 million times."""


class Tick(NamedTuple):
    stamp: int
    """In microseconds of the wall clock, as all times here."""
    percent: int


class Entry(NamedTuple):
    """A process's mean over all the ticks that were asked for, stamped with the last in which it was seen."""

    stamp: int
    percent: int
    pid: int


class Sampler:
    def __init__(self, now: int) -> None:
        self._since = self._heard_at = now
        self._nobodys_seconds = 0.0
        self._nameless_ticks = 0.0

    def since(self, now: int) -> int:
        """The time to ask NVML from. It follows a clock that is set back, which would otherwise hide every sample."""
        if self._since > now + _CLOCK_SLACK:
            self._since = self._heard_at = now
        return self._since

    def take(self, ticks: Sequence[Tick] | None, entries: Sequence[Entry], now: int, in_use: bool) -> Sample:
        """`ticks` is None if the driver has no samples of the whole card."""
        fresh = [each for each in entries if self._is_fresh(each, now)]
        if not fresh and any(each.percent > 100 or each.stamp > now + _CLOCK_SLACK for each in entries):
            return Sample(is_blind=True, problem="NVML's samples are garbage")
        if ticks is None:
            return self._of_processes_alone(fresh)

        ticks = sorted(each for each in ticks if self._is_fresh(each, now))
        if ticks or not in_use:  # A card that nobody has open may sleep.
            self._heard_at = now
        if not ticks and fresh:
            return self._of_processes_alone(fresh)
        sample = self._of_ticks(ticks, fresh) if ticks else Sample()
        if now > max(self._heard_at, self._since) + _LONGEST_SILENCE:
            return Sample(is_blind=True, problem="NVML has stopped sampling")
        if self._nameless_ticks >= _NAMELESS_TICKS:
            return Sample(is_blind=True, problem="NVML names no process, although the GPU is busy")
        return sample

    def _is_fresh(self, sample: Tick | Entry, now: int) -> bool:
        return self._since < sample.stamp <= now + _CLOCK_SLACK and sample.percent <= 100

    def _of_processes_alone(self, entries: Sequence[Entry]) -> Sample:
        if not entries:
            return Sample()
        before, self._since = self._since, max(each.stamp for each in entries)
        return Sample(
            min(self._since - before, _LONGEST_TICK) / _SECOND,
            {each.pid: each.percent / 100 for each in _merged(entries)},
        )

    def _of_ticks(self, ticks: Sequence[Tick], entries: Sequence[Entry]) -> Sample:
        # Not from the last call where there are several, since the driver may have dropped the oldest.
        apart = (ticks[-1].stamp - ticks[0].stamp) / (len(ticks) - 1) if ticks[1:] else ticks[0].stamp - self._since
        seconds = len(ticks) * min(apart, _LONGEST_TICK) / _SECOND
        self._since = max(ticks[-1].stamp, *(each.stamp for each in entries), 0)
        device_busy = sum(each.percent for each in ticks) / len(ticks) / 100
        self._nameless_ticks = 0 if entries else self._nameless_ticks + device_busy * len(ticks)

        generosity = 1 + self._nobodys_seconds / _SLACK_SECONDS
        busy = {}
        for entry in _merged(entries):
            tick = min(ticks, key=lambda each: abs(each.stamp - entry.stamp))
            idle_part = (100 - tick.percent) / max(tick.percent, entry.percent, 1)
            busy[entry.pid] = entry.percent / 100 * (1 + max(generosity, 0) * idle_part)
        nobodys = self._nobodys_seconds + (device_busy - sum(busy.values())) * seconds
        self._nobodys_seconds = min(max(nobodys, -2 * _SLACK_SECONDS), 2 * _SLACK_SECONDS)
        return Sample(seconds, busy, device_busy=device_busy)


def _merged(entries: Sequence[Entry]) -> list[Entry]:
    """The header promises one for each process. Several are taken to cover equal times."""
    by_pid = defaultdict(list)
    for entry in entries:
        by_pid[entry.pid].append(entry)
    return [
        Entry(max(own).stamp, round(sum(each.percent for each in own) / len(own)), pid) for pid, own in by_pid.items()
    ]

"""What each slice uses, and the most that it has used, in figures that seldom change. No I/O."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from gpuslice_crds.node import SliceUse

Slice = tuple[str, str]
"""An allocation's UID, and a device's UUID."""

_SMALLEST_STEP_MIB = 64
_STEPS_PER_DOUBLING = 32
_USED_STEP_MIB = 256
_PAUSES_SECONDS = (10.0, 300.0)
"""The least and most between two changes of a slice's use. Each costs two writes, so a restless one is slowed down."""
_READINGS_TO_GIVE_UP = 3


def stepped(mib: int, limit_mib: int) -> int:
    """Rounds up, so that a peak is never understated; but not across the limit, which would look like overuse."""
    step = max(_SMALLEST_STEP_MIB, 2 ** mib.bit_length() // (2 * _STEPS_PER_DOUBLING))
    rounded = -(-mib // step) * step
    return min(rounded, limit_mib) if mib <= limit_mib else rounded


@dataclass(frozen=True)
class _Shown:
    used_mib: int | None = 0
    peak_mib: int = 0
    changed_at: float = float("-inf")
    pause: float = 0
    blank_readings: int = 0

    def after(self, mib: int | None, limit_mib: int, now: float) -> "_Shown":
        if mib is None:
            blanks = self.blank_readings + 1
            return replace(
                self, blank_readings=blanks, used_mib=self.used_mib if blanks < _READINGS_TO_GIVE_UP else None
            )
        if mib > self.peak_mib:
            return replace(self, used_mib=mib, peak_mib=stepped(mib, limit_mib), blank_readings=0)
        shown, rested = self.used_mib, now - self.changed_at
        is_news = shown is None or (mib != shown and (not mib or not shown or abs(mib - shown) >= _USED_STEP_MIB))
        if not is_news or rested < self.pause:
            return replace(self, blank_readings=0)
        shortest, longest = _PAUSES_SECONDS
        return _Shown(mib, self.peak_mib, now, min(2 * self.pause, longest) if rested < 2 * self.pause else shortest)


class Peaks:
    """It starts from nothing with each agent. The allocation's status is what remembers."""

    def __init__(self) -> None:
        self._shown: dict[str, dict[str, _Shown]] = {}
        """By UUID, then UID."""

    def update(
        self, uuids: Iterable[str], measured: Mapping[Slice, int], limits: Mapping[Slice, int], now: float
    ) -> None:
        """`uuids` could be read. `measured` has the slices with processes, and 0 if the driver gives no amounts."""
        earlier, self._shown = self._shown, {uuid: {} for uuid in uuids}
        for (uid, uuid), limit_mib in limits.items():
            if uuid in self._shown:
                mib = (measured[uid, uuid] or None) if (uid, uuid) in measured else 0
                self._shown[uuid][uid] = earlier.get(uuid, {}).get(uid, _Shown()).after(mib, limit_mib, now)
        self._shown = earlier | self._shown

    def on(self, uuid: str) -> tuple[SliceUse, ...] | None:
        if uuid not in self._shown:
            return None
        return tuple(
            SliceUse(uid=uid, used_mib=each.used_mib, peak_mib=each.peak_mib)
            for uid, each in sorted(self._shown[uuid].items())
            if each.used_mib != 0 or each.peak_mib
        )

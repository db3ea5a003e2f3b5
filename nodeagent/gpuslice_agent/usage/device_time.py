"""How much of each device's time each ticket has used, and where that cannot be told. No I/O."""

from collections import defaultdict, deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

_RECENT_SECONDS = 5.0
"""A sample names one process, so it takes many to show how the time is divided."""
_PATIENCE_SECONDS = 10.0
"""The driver keeps its samples for longer than this, so a shorter failure loses none."""


@dataclass
class _Device:
    heard_at: float
    measured_at: float
    """When the driver last answered without an error."""
    problem: str = ""
    recent: deque[tuple[float, float, Mapping[str | None, float]]] = field(default_factory=deque)
    """When each sample came, its seconds, and each ticket's part of them."""
    totals: dict[str, float] = field(default_factory=dict)


class DeviceTime:
    def __init__(self) -> None:
        self._devices: dict[str, _Device] = {}

    def note(
        self, uuid: str, seconds: float, parts: Mapping[str | None, float], tickets: Collection[str], now: float
    ) -> None:
        """`tickets` are all that have a slice of the device. `seconds` is 0 if the driver had no news."""
        device = self._heard_of(uuid, now)
        device.measured_at, device.problem = now, ""
        if seconds:
            device.recent.append((now, seconds, parts))
            while device.recent[0][0] < now - _RECENT_SECONDS:
                device.recent.popleft()
            device.totals = {each: device.totals.get(each, 0) + parts.get(each, 0) * seconds for each in tickets}

    def note_failure(self, uuid: str, problem: str, now: float) -> None:
        self._heard_of(uuid, now).problem = problem

    def recent(self, uuid: str, now: float) -> dict[str | None, float]:
        """Each ticket's part of the last few seconds. They add up to 1 at most."""
        used: defaultdict[str | None, float] = defaultdict(float)
        covered = 0.0
        for at, seconds, parts in self._devices[uuid].recent if uuid in self._devices else ():
            if at >= now - _RECENT_SECONDS:
                covered += seconds
                for ticket, part in parts.items():
                    used[ticket] += part * seconds
        whole = max(covered, sum(used.values()))
        return {ticket: seconds / whole for ticket, seconds in used.items()}

    def totals(self, now: float) -> dict[tuple[str, str], float]:
        """Seconds by ticket and UUID. Those of a device that cannot be measured are left out, and go on afterwards."""
        return {
            (ticket, uuid): seconds
            for uuid, device in self._devices.items()
            if now <= device.measured_at + _PATIENCE_SECONDS
            for ticket, seconds in device.totals.items()
        }

    def unmeasured(self, now: float) -> dict[str, str]:
        """By UUID: why the driver has lastingly failed to tell."""
        return {
            uuid: device.problem
            for uuid, device in self._devices.items()
            if device.problem and device.measured_at + _PATIENCE_SECONDS < now <= device.heard_at + _PATIENCE_SECONDS
        }

    def _heard_of(self, uuid: str, now: float) -> _Device:
        device = self._devices.setdefault(uuid, _Device(now, now))
        if now > device.heard_at + _PATIENCE_SECONDS:  # Nobody asked meanwhile, so nothing failed.
            device.measured_at = now
        device.heard_at = now
        return device

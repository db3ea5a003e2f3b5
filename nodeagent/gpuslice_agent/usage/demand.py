"""Who wants one device just now. No I/O."""

from collections.abc import Mapping

Tenant = str | None
"""A budget's name; None for all the processes that have none."""

WANTS_FOR_SECONDS = 1.5
_WANTS_FOR_SAMPLES = 4
_UNCOUNTED_WANTS_FOR_SAMPLES = 40
"""Of a tenant whose launches are not counted there are only samples, and a light one is in every tenth."""


class Demand:
    def __init__(self) -> None:
        self.period = 0.2
        """About how many seconds lie between two samples."""
        self._wanted_until: dict[Tenant, float] = {}

    def note(
        self, busy: Mapping[Tenant, float], window: float, launched: Mapping[str, bool], now: float
    ) -> set[Tenant]:
        """Returns those who want it. `launched` has the tenants whose launches are counted, and whether any are new."""
        if window:
            self.period += (min(window, 1) - self.period) / 3
        until = {tenant: time for tenant, time in self._wanted_until.items() if time > now}
        for tenant in (tenant for tenant, part in busy.items() if part > 0):
            samples = _WANTS_FOR_SAMPLES if tenant in launched else _UNCOUNTED_WANTS_FOR_SAMPLES
            until[tenant] = now + max(WANTS_FOR_SECONDS, samples * self.period)
        for name in (name for name, is_new in launched.items() if is_new):
            until[name] = max(until.get(name, now), now + WANTS_FOR_SECONDS)
        self._wanted_until = until
        return set(until)

"""Holds each slice of one device to its share of the time, while others want the device. No I/O.

A slice runs into debt by the time that it uses beyond its share, and is paused until its share has paid that off. So
the average comes out right however long its kernels are, and however much work it queues at once.
"""

from collections.abc import Mapping

WANTING = 0.05
"""The part of the device's time from which a neighbour counts. A display server stays below it."""
WANTS_FOR_SECONDS = 1.5
CREDIT_SECONDS = 1.0
"""How long an unused share is kept, so that measuring in steps costs a slice nothing."""
LONGEST_DEBT_SECONDS = 30.0

Tenant = str | None
"""A budget's name; None for all the processes that have none."""


class Governor:
    def __init__(self, now: float) -> None:
        self._debts: dict[str, float] = {}
        self._wanted_until: dict[Tenant, float] = {}
        self._last = now

    def step(
        self, busy: Mapping[Tenant, float], window: float, percents: Mapping[str, int], now: float
    ) -> dict[str, float]:
        """Returns how long to pause each of `percents`, the tenants that have booked compute and have processes.

        `busy` is the part of the last `window` seconds that each tenant used; it is empty if there is no news.
        """
        elapsed, self._last = now - self._last, now
        self._wanted_until = {tenant: until for tenant, until in self._wanted_until.items() if until > now}
        self._wanted_until |= {tenant: now + WANTS_FOR_SECONDS for tenant, part in busy.items() if part >= WANTING}
        # One that is paused uses nothing, and wants the device all the same.
        wanting = self._wanted_until.keys() | {each for each in percents if self._debts.get(each, 0) > 0}

        debts = {}
        for tenant, percent in percents.items():
            if 0 < percent < 100 and wanting - {tenant}:
                share = percent / 100
                debt = self._debts.get(tenant, 0) + busy.get(tenant, 0) * window - share * elapsed
                debts[tenant] = min(max(debt, -share * CREDIT_SECONDS), share * LONGEST_DEBT_SECONDS)
        self._debts = debts
        return {tenant: max(0, debts[tenant]) * 100 / percents[tenant] if tenant in debts else 0 for tenant in percents}

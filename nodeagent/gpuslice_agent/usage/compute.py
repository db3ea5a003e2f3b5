"""The ceiling: holds each slice of one device to its share of the time, while others want the device. No I/O.

A slice runs into debt by the time that it uses beyond its share, and is paused until its share has paid that off. So
the average comes out right however long its kernels are, and however much work it queues at once.
"""

from collections import defaultdict
from collections.abc import Mapping

from gpuslice_agent.usage.demand import WANTS_FOR_SECONDS as WANTS_FOR_SECONDS
from gpuslice_agent.usage.demand import Demand
from gpuslice_agent.usage.demand import Tenant as Tenant

WANTING = 0.05
"""The part of the device's time from which a neighbour counts. A display server stays below it."""
CREDIT_SECONDS = 1.0
"""How long an unused share is kept at least, so that measuring in steps costs a slice nothing."""
LONGEST_DEBT_SECONDS = 30.0

_CREDIT_SAMPLES = 10
_AVERAGED_SAMPLES = 60
"""It takes that many to tell a neighbour of 10 percent from one of 2."""
_FORGOTTEN = 0.001


class Governor:
    def __init__(self, now: float) -> None:
        self.debts: dict[str, float] = {}
        """In seconds of the device, for the tenants that are being held to their share."""
        self._demand = Demand()
        self._averages: dict[Tenant, float] = {}
        self._counting: set[Tenant] = set()
        self._uncharged: list[tuple[float, Tenant, float]] = []
        """When each falls due, whose it is, and its seconds."""
        self._last = now

    def step(
        self,
        busy: Mapping[Tenant, float],
        window: float,
        percents: Mapping[str, int],
        now: float,
        launched: Mapping[str, bool] | None = None,
    ) -> dict[str, float]:
        """Returns how long to pause each of `percents`, the tenants that have booked compute and have processes.

        `busy` is the part of the last `window` seconds that each tenant used; it is empty if there is no news.
        `launched` has the tenants whose launches are counted, and whether any are new.
        """
        elapsed, self._last = now - self._last, now
        # One that is paused uses nothing, and wants the device all the same.
        wanting = self._neighbours(busy, window, launched or {}, now)
        wanting |= {each for each in percents if self.debts.get(each, 0) > 0}
        credit_seconds = max(CREDIT_SECONDS, _CREDIT_SAMPLES * self._demand.period)
        used = self._falling_due(busy, window, elapsed, now)

        debts = {}
        for tenant, percent in percents.items():
            if 0 < percent < 100 and wanting - {tenant}:
                share = percent / 100
                debt = self.debts.get(tenant, 0) + used.get(tenant, 0) - share * elapsed
                debts[tenant] = min(max(debt, -share * credit_seconds), share * LONGEST_DEBT_SECONDS)
        self.debts = debts
        return {tenant: max(0, debts[tenant]) * 100 / percents[tenant] if tenant in debts else 0 for tenant in percents}

    def _falling_due(
        self, busy: Mapping[Tenant, float], window: float, elapsed: float, now: float
    ) -> dict[Tenant, float]:
        """A sample stands for the time on both sides of its instant, so it is charged half a period after that.

        A slice that was paused as soon as it was seen would pay for a half that it never had.
        """
        due = now + self._demand.period / 2 - elapsed  # Polling adds half a step at each end.
        charges = [*self._uncharged, *((due, tenant, part * window) for tenant, part in busy.items())]
        self._uncharged = [each for each in charges if each[0] > now]
        used: defaultdict[Tenant, float] = defaultdict(float)
        for at, tenant, seconds in charges:
            used[tenant] += seconds * (at <= now)
        return used

    def _neighbours(
        self, busy: Mapping[Tenant, float], window: float, launched: Mapping[str, bool], now: float
    ) -> set[Tenant]:
        """Those who want the device, and enough of it to count."""
        active = self._demand.note(busy, window, launched, now)
        # One that begins to launch has the benefit of the doubt, since samples are slow to tell.
        averages = {tenant: 2 * WANTING if tenant in launched else 0 for tenant in active}
        averages |= {tenant: part for tenant, part in self._averages.items() if tenant in launched or part > _FORGOTTEN}
        if window:
            averages = {
                tenant: part + (busy.get(tenant, 0) - part) / _AVERAGED_SAMPLES for tenant, part in averages.items()
            }
        self._averages = averages
        # The average is noisy, so one that counts goes on counting until it is well below the mark.
        self._counting = {
            tenant for tenant, part in averages.items() if part >= WANTING * (0.7 if tenant in self._counting else 1)
        }
        return active & self._counting

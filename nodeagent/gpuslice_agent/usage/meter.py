"""Takes the driver's measurements, and tells the limiter what follows from them."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gpuslice_agent.delivery.records import Delivery
from gpuslice_agent.limits.budget import Budget
from gpuslice_agent.usage.compute import Governor, Tenant
from gpuslice_agent.usage.memory import Memory, Process, Unseen
from gpuslice_agent.usage.quiet import Quiet

_LONGEST_PAUSE_SECONDS = 2.0
"""A longer one is renewed in steps, so that nothing waits long for an agent that has died."""
_IDLE_AFTER_SECONDS = 2.0


@dataclass(frozen=True)
class Activity:
    """The part of the last `seconds` for which the processes of each ticket kept a device busy."""

    seconds: float
    by_ticket: Mapping[str | None, float]
    is_blind: bool = False


class Meter:
    def __init__(self, deliveries: Mapping[str, Delivery], budgets: Mapping[str, Budget]) -> None:
        """Both are live views: by ticket, and by name."""
        self.memory = Memory()
        self.quiet = Quiet(deliveries)
        self.processes: Mapping[str, Sequence[Process]] = {}
        """By UUID."""
        self._deliveries = deliveries
        self._budgets = budgets
        self._unseen = Unseen()
        self._governors: dict[str, Governor] = {}
        self._latest: dict[str, tuple[float, Activity]] = {}

    def busy(self, uuid: str) -> Mapping[str | None, float]:
        at, activity = self._latest.get(uuid, (0, None))
        return activity.by_ticket if activity and time.monotonic() < at + _IDLE_AFTER_SECONDS else {}

    def note_memory(self, processes: Mapping[str, Sequence[Process]]) -> None:
        was_in_use, self.processes = bool(self.memory.by_share), processes
        self.memory.update(processes, self._deliveries, time.monotonic())
        if not (was_in_use or self.memory.by_share):
            return
        measured = {share: mib for share, mib in self.memory.by_share.items() if share[0] in self._budgets}
        unseen = self._unseen.update(measured, lambda share: self._budgets[share[0]].booked_mib(share[1]))
        for name, uuid in {(each.budget, held.uuid) for each in self._limited() for held in each.devices}:
            self._budgets[name].charge_unseen(uuid, unseen.get((name, uuid), 0))
            if (name, uuid) not in measured:
                self._budgets[name].pause(uuid, 0)

    def note_activity(self, uuid: str, activity: Activity) -> None:
        now = time.monotonic()
        self.quiet.note_activity(uuid, [None] if activity.is_blind else activity.by_ticket, now)
        if activity.by_ticket:
            self._latest[uuid] = now, activity
        busy: defaultdict[Tenant, float] = defaultdict(float)
        for ticket, part in activity.by_ticket.items():
            delivery = self._deliveries.get(ticket or "")
            busy[delivery.budget if delivery else None] += part
        percents = {
            each.budget: held.compute
            for each in self._limited()
            if (held := each.slice_on(uuid)) and (self.memory.by_share[each.budget, uuid] or each.budget in busy)
        }
        governor = self._governors.setdefault(uuid, Governor(now))
        for name, seconds in governor.step(busy, activity.seconds, percents, now).items():
            self._budgets[name].pause(uuid, min(seconds, _LONGEST_PAUSE_SECONDS))

    def _limited(self) -> list[Delivery]:
        return [each for each in self._deliveries.values() if each.budget in self._budgets]

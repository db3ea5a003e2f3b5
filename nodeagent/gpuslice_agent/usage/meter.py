"""Takes the driver's measurements, and tells the limiter what follows from them."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from gpuslice_agent.delivery.records import Delivery
from gpuslice_agent.limits.budget import Budget
from gpuslice_agent.usage.demand import Tenant
from gpuslice_agent.usage.device_time import DeviceTime
from gpuslice_agent.usage.memory import Memory, Process, Unseen
from gpuslice_agent.usage.pacing import Observation, Pacer
from gpuslice_agent.usage.quiet import Quiet
from gpuslice_crds.compute_mode import ComputeMode

_LONGEST_PAUSE_SECONDS = 2.0
"""A longer one is renewed in steps, so that nothing waits long for an agent that has died."""


@dataclass(frozen=True)
class Activity:
    """The part of the last `seconds` for which the processes of each ticket kept a device busy."""

    seconds: float
    by_ticket: Mapping[str | None, float]
    is_blind: bool = False
    problem: str = ""
    device_busy: float | None = None
    """The part for which anything did, if the driver says."""


class Meter:
    def __init__(
        self,
        deliveries: Mapping[str, Delivery],
        budgets: Mapping[str, Budget],
        mode: ComputeMode = ComputeMode.GUARANTEE,
    ) -> None:
        """Both are live views: by ticket, and by name."""
        self.memory = Memory()
        self.quiet = Quiet(deliveries)
        self.processes: Mapping[str, Sequence[Process]] = {}
        """By UUID."""
        self.delivered_on: frozenset[str] = frozenset()
        """The UUIDs of the devices that carry slices. The devices' thread reads it."""
        self._deliveries = deliveries
        self._budgets = budgets
        self._unseen = Unseen()
        self._time = DeviceTime()
        self._pacer = Pacer(mode)
        self._launches: dict[str, dict[str, int | None]] = {}
        """By UUID and budget: the count when the device was last sampled."""

    def busy(self, uuid: str) -> Mapping[str | None, float]:
        """The part of the device's last few seconds that each ticket used."""
        return self._time.recent(uuid, time.monotonic())

    @property
    def busy_seconds(self) -> Mapping[tuple[str, str], float]:
        """By ticket and UUID: the device's time used since the agent started. No entry where it cannot be measured."""
        return {
            key: seconds for key, seconds in self._time.totals(time.monotonic()).items() if key[0] in self._deliveries
        }

    @property
    def unmeasured(self) -> Mapping[str, str]:
        """By UUID: why there is no telling who computes on the device."""
        return self._time.unmeasured(time.monotonic())

    def note_memory(self, processes: Mapping[str, Sequence[Process]]) -> None:
        was_in_use, self.processes = bool(self.memory.by_share), processes
        self.delivered_on = frozenset(held.uuid for each in self._deliveries.values() for held in each.devices)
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
        self.note_activities({uuid: activity})

    def note_activities(self, activities: Mapping[str, Activity]) -> None:
        """By UUID."""
        now = time.monotonic()
        observations = {uuid: self._observe(uuid, activity, now) for uuid, activity in activities.items()}
        for (name, uuid), seconds in self._pacer.step(observations, now).items():
            if name in self._budgets:
                self._budgets[name].pause(uuid, min(seconds, _LONGEST_PAUSE_SECONDS))

    def _observe(self, uuid: str, activity: Activity, now: float) -> Observation:
        slices = {ticket: held for ticket, each in self._deliveries.items() if (held := each.slice_on(uuid))}
        budgets = {ticket: self._deliveries[ticket].budget for ticket in slices}
        launched = self._launched(uuid, set(budgets.values()))
        if activity.is_blind:
            self._time.note_failure(uuid, activity.problem or "the driver cannot tell", now)
        else:
            self._time.note(uuid, activity.seconds, activity.by_ticket, slices, now)
        self.quiet.note_activity(uuid, [None] if activity.is_blind else activity.by_ticket, now)
        counted = {ticket: launched[name] for ticket, name in budgets.items() if name in launched}
        self.quiet.note_launches(uuid, counted, bool(activity.device_busy or activity.by_ticket), now)

        busy: defaultdict[Tenant, float] = defaultdict(float)
        for ticket, part in activity.by_ticket.items():
            busy[budgets.get(ticket or "")] += part
        percents = {
            name: slices[ticket].compute
            for ticket, name in budgets.items()
            if name in self._budgets and ((name, uuid) in self.memory.by_share or name in busy)
        }
        return Observation(
            percents=percents,
            window=activity.seconds,
            busy=busy,
            idle=max(0, 1 - (sum(busy.values()) if activity.device_busy is None else activity.device_busy)),
            launched={name: is_new for name, is_new in launched.items() if name in percents},
        )

    def _launched(self, uuid: str, names: Iterable[str]) -> dict[str, bool]:
        """For the budgets whose launches are counted: whether there have been any since the device was last sampled."""
        counts = {name: self._budgets[name].launches() for name in names if name in self._budgets}
        before, self._launches[uuid] = self._launches.get(uuid, {}), counts
        return {name: count != before.get(name, count) for name, count in counts.items() if count}

    def _limited(self) -> list[Delivery]:
        return [each for each in self._deliveries.values() if each.budget in self._budgets]

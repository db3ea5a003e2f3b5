"""From the memory of each process to that of each allocation, and to figures that do not flap. No I/O."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from gpuslice_agent.delivery.records import Delivery
from gpuslice_agent.usage.peaks import Peaks, Slice
from gpuslice_crds.node import Device, Overuse

READINGS_TO_BELIEVE = 3
UNMANAGED_STEP_MIB = 64
"""Smaller changes are not worth a write."""
USED_STEP_MIB = 256
USED_EVERY_SECONDS = 10.0

Share = tuple[str, str]
"""A budget's name, and a device's UUID."""


@dataclass(frozen=True)
class Process:
    pid: int
    ticket: str | None
    mib: int


def steadied(shown: int, measured: int, step: int) -> int:
    return shown if shown and measured and abs(measured - shown) < step else measured


def _portions(delivery: Delivery, uuid: str) -> list[tuple[str, float]]:
    """By allocation. Joined requests have one budget, so what is used of a device is put down to each by its size."""
    sizes = {each.allocation_uid: held.memory_mib for each in delivery.split() if (held := each.slice_on(uuid))}
    return [(uid, mib / sum(sizes.values())) for uid, mib in sizes.items()]


class Memory:
    def __init__(self) -> None:
        self.by_ticket: Counter[tuple[str, str]] = Counter()
        """MiB by ticket and UUID."""
        self.by_device: Counter[str] = Counter()
        self.by_share: Counter[Share] = Counter()
        self.by_slice: Counter[Slice] = Counter()
        self.overuse: dict[Share, Overuse] = {}
        self._readings_over: Counter[Share] = Counter()
        self._unmanaged: dict[str, int] = {}
        self._used: dict[str, int] = {}
        self._used_shown_at = float("-inf")
        self._peaks = Peaks()

    def update(self, devices: Mapping[str, Iterable[Process]], deliveries: Mapping[str, Delivery], now: float) -> None:
        """`devices` are by UUID. One that could not be read is left out, and keeps the figures that it shows."""
        self.by_ticket, self.by_share, self.by_device, self.by_slice = Counter(), Counter(), Counter(), Counter()
        unmanaged: Counter[str] = Counter()
        for uuid, process in ((uuid, process) for uuid, processes in devices.items() for process in processes):
            self.by_device[uuid] += process.mib
            delivery = deliveries.get(process.ticket or "")
            if delivery and delivery.slice_on(uuid):
                self.by_ticket[delivery.ticket, uuid] += process.mib
                self.by_share[delivery.budget, uuid] += process.mib
                for uid, portion in _portions(delivery, uuid):
                    self.by_slice[uid, uuid] += round(process.mib * portion)
            else:  # Also a privileged container on a device that is not its own.
                unmanaged[uuid] += process.mib

        limits = {
            (each.allocation_uid, held.uuid): held.memory_mib
            for delivery in deliveries.values()
            for each in delivery.split()
            for held in each.devices
        }
        self._peaks.update(devices, self.by_slice, limits, now)

        over = self._over(deliveries.values() if self.by_share else ())
        for (_, uuid), each in over.items():
            unmanaged[uuid] += each.used_mib - each.limit_mib  # So that it is not handed to anyone else.
        self._readings_over = Counter({share: self._readings_over[share] + 1 for share in over})
        self.overuse = {
            share: self._steadied_overuse(share, each)
            for share, each in sorted(over.items())
            if self._readings_over[share] >= READINGS_TO_BELIEVE
        }
        for uuid in devices:
            self._unmanaged[uuid] = steadied(self._unmanaged.get(uuid, 0), unmanaged[uuid], UNMANAGED_STEP_MIB)
        used = {uuid: steadied(self._used.get(uuid, 0), self.by_device[uuid], USED_STEP_MIB) for uuid in devices}
        if used.items() - self._used.items() and now >= self._used_shown_at + USED_EVERY_SECONDS:
            self._used, self._used_shown_at = self._used | used, now

    def shown_on(self, device: Device) -> Device:
        return device.changed(
            unmanaged_mib=self._unmanaged.get(device.uuid, 0),
            used_mib=self._used.get(device.uuid, 0),
            slice_use=self._peaks.on(device.uuid),
        )

    def _over(self, deliveries: Iterable[Delivery]) -> dict[Share, Overuse]:
        return {
            (delivery.budget, held.uuid): Overuse(
                uid=delivery.allocation_uid,
                namespace=delivery.namespace,
                name=delivery.allocation,
                uuid=held.uuid,
                used_mib=used,
                limit_mib=held.memory_mib,
            )
            for delivery in deliveries
            for held in delivery.devices
            if not held.whole and (used := self.by_share[delivery.budget, held.uuid]) > held.memory_mib
        }

    def _steadied_overuse(self, share: Share, measured: Overuse) -> Overuse:
        shown = self.overuse.get(share, measured)
        same = shown.limit_mib == measured.limit_mib and abs(shown.used_mib - measured.used_mib) < UNMANAGED_STEP_MIB
        return shown if same else measured


class Unseen:
    """What a slice holds beyond its ledger: loaded code, a context that is larger than its estimate, a bypass."""

    def __init__(self) -> None:
        self._gaps: defaultdict[Share, deque[int]] = defaultdict(lambda: deque(maxlen=READINGS_TO_BELIEVE))

    def update(self, measured: Mapping[Share, int], booked: Callable[[Share], int]) -> dict[Share, int]:
        """The two are read at different moments, so only what several readings in a row agree on counts."""
        for share in self._gaps.keys() - measured.keys():
            del self._gaps[share]
        for share, mib in measured.items():
            self._gaps[share].append(max(0, mib - booked(share)))
        return {share: min(gaps) for share, gaps in self._gaps.items() if len(gaps) == READINGS_TO_BELIEVE}

"""How long each pod is known to have computed nothing. Whatever cannot be measured counts as computing."""

from collections.abc import Collection, Mapping, Sequence

from gpuslice_agent.delivery.records import Delivery
from gpuslice_agent.usage.memory import Process

_LONGEST_GAP_SECONDS = 10.0
"""Between two readings. Anything may have run in a longer one."""


class Quiet:
    def __init__(self, deliveries: Mapping[str, Delivery]) -> None:
        """`deliveries` is a live view, by ticket."""
        self._deliveries = deliveries
        self._since: dict[str, float] = {}
        self._processes: set[tuple[str, Process]] = set()
        self._read_at = float("-inf")

    def note_reading(self, processes: Mapping[str, Sequence[Process]], now: float) -> None:
        """`processes` has the devices whose activity can be told. One that starts, ends or takes memory is at work."""
        found = {(uuid, process) for uuid, on_device in processes.items() for process in on_device}
        at_work = {process.ticket for _, process in found ^ self._processes}
        earlier = self._since if self._is_current(now) else {}
        self._since = {
            ticket: now if ticket in at_work else earlier.get(ticket, now)
            for ticket, delivery in self._deliveries.items()
            if all(held.uuid in processes for held in delivery.devices)
        }
        self._processes, self._read_at = found, now

    def note_activity(self, uuid: str, tickets: Collection[str | None], now: float) -> None:
        """None stands for work that cannot be told to be anyone's, and so may be that of any slice of the device."""
        if None in tickets:
            tickets = [ticket for ticket, delivery in self._deliveries.items() if delivery.slice_on(uuid)]
        self._since |= {ticket: now for ticket in tickets if ticket and ticket in self._since}

    def note_launches(self, uuid: str, launched: Mapping[str, bool], device_worked: bool, now: float) -> None:
        """`launched` has the tickets whose launches are counted, and whether any are new.

        Samples can miss a light user for hours. So one whose launches are not counted is at work whenever its device
        is, if it has a process there or the device is all its own.
        """
        present = {process.ticket for device, process in self._processes if device == uuid}
        for ticket in self._since.keys() & self._deliveries.keys():
            held = self._deliveries[ticket].slice_on(uuid)
            if held and launched.get(ticket, device_worked and (held.whole or ticket in present)):
                self._since[ticket] = now

    def seconds_by_pod(self, now: float) -> dict[str, float]:
        """By UID. A pod is as quiet as the least quiet of its containers."""
        seconds: dict[str, float] = {}
        for ticket, delivery in self._deliveries.items() if self._is_current(now) else ():
            quiet_for = now - self._since.get(ticket, now)
            seconds[delivery.pod_uid] = min(quiet_for, seconds.get(delivery.pod_uid, quiet_for))
        return seconds

    def _is_current(self, now: float) -> bool:
        return now <= self._read_at + _LONGEST_GAP_SECONDS

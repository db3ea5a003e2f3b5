"""Finds the containers that should run under the limiter and do not: musl and static programs never load it."""

import asyncio
from collections.abc import Callable, Collection, Mapping

from gpuslice_agent import processes
from gpuslice_agent.delivery.records import Delivery
from gpuslice_agent.usage.meter import Meter

_LOOK_SECONDS = 4.0


class Inspector:
    def __init__(self, deliveries: Mapping[str, Delivery], meter: Meter, on_change: Callable[[], None]) -> None:
        self.unenforced: frozenset[str] = frozenset()
        """Tickets."""
        self._deliveries = deliveries
        self._meter = meter
        self._on_change = on_change
        # A process's maps are slow to read, so neither of these is looked at again.
        self._good_pids: set[int] = set()
        self._good_tickets: set[str] = set()

    async def run(self) -> None:
        suspects: set[str] = set()
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            limited = {ticket for ticket, delivery in self._deliveries.items() if delivery.limited}
            on_devices = {
                process.pid: process.ticket
                for on_device in self._meter.processes.values()
                for process in on_device
                if process.ticket and process.ticket in limited
            }
            earlier, suspects = suspects, await asyncio.to_thread(self._lacking, limited, on_devices)
            # Twice in a row, because a container's first moments are the runtime's own program's.
            if (found := frozenset(earlier & suspects)) != self.unenforced:
                self.unenforced = found
                self._on_change()

    def _lacking(self, limited: Collection[str], on_devices: Mapping[int, str]) -> set[str]:
        """Those where a process on a device lacks it, or where no process at all has it."""
        self._good_pids &= on_devices.keys()
        self._good_tickets &= set(limited)
        verdicts = {pid: processes.has_limiter(pid) for pid in on_devices.keys() - self._good_pids}
        self._good_pids |= {pid for pid, has in verdicts.items() if has}
        lacking = {on_devices[pid] for pid, has in verdicts.items() if has is False}

        undecided = set(limited) - self._good_tickets
        for ticket, pids in processes.by_ticket().items() if undecided else ():
            answers = {processes.has_limiter(pid) for pid in pids} if ticket in undecided else set()
            if True in answers:
                self._good_tickets.add(ticket)
            elif False in answers:
                lacking.add(ticket)
        return lacking

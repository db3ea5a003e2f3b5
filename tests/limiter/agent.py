"""The agent's own monitor, meter and NVML reader around a rig's programs, with no cluster and no containers."""

import asyncio
import threading
from contextlib import suppress
from unittest import mock

from gpuslice_agent import processes
from gpuslice_agent.cluster import Cluster
from gpuslice_agent.delivery.records import Delivery
from gpuslice_agent.inventory.monitor import Monitor
from gpuslice_agent.usage.meter import Meter
from gpuslice_crds.allocation import DeviceSlice
from gpuslice_crds.compute_mode import ComputeMode

MIB_EACH = 2048


class Tenant:
    def __init__(self, ticket, launcher, tickets):
        self.ticket, self.programs = ticket, []
        self._launcher, self._tickets = launcher, tickets

    def use_gpu(self, *steps):
        program = self._launcher(*steps)
        self._tickets[program.process.pid] = self.ticket
        self.programs.append(program)
        return program


class Agent:
    """It lasts as long as the rig. Only the way to a process's ticket is replaced, as there are no mounts to read."""

    def __init__(self, rig, vendor, state_dir, mode=ComputeMode.GUARANTEE):
        self._rig, self._tickets, self.deliveries, self._budgets = rig, {}, {}, {}
        self.meter = Meter(self.deliveries, self._budgets, mode)
        rig.enter_context(mock.patch.object(processes, "ticket_of", self._tickets.get))
        self._loop = asyncio.new_event_loop()
        monitor = Monitor(vendor, state_dir, Cluster("rig", lambda: None), self.meter, lambda: None)
        self._task = self._loop.create_task(monitor.run())
        self._others = set(threading.enumerate())
        self._thread = threading.Thread(target=self._run)
        self._thread.start()
        rig.callback(self._stop)

    def tenant(self, percent, cards=(0,), limited=True):
        """With a slice of each of those cards. One that is not limited has not loaded the limiter."""
        uuids, ticket = [self._rig.machine.uuids[card] for card in cards], f"t{len(self.deliveries)}"
        devices = [DeviceSlice(uuid=uuid, index=0, memory_mib=MIB_EACH, compute=percent) for uuid in uuids]
        names = dict.fromkeys(("ticket", "pod_uid", "container", "allocation", "allocation_uid"), ticket)
        delivery = Delivery(role="app", order=0, reserved=False, devices=devices, **names)
        part = self._rig.slice_of(dict.fromkeys(uuids, MIB_EACH))

        def deliver():
            self._budgets[delivery.budget], self.deliveries[ticket] = part.budget, delivery

        self.ask(deliver)
        return Tenant(ticket, part.use_gpu if limited else self._rig.unlimited, self._tickets)

    def ask(self, question):
        """Calls it on the agent's loop, as the meter requires."""

        async def answer():
            return question()

        return asyncio.run_coroutine_threadsafe(answer(), self._loop).result(30)

    def _run(self):
        with suppress(asyncio.CancelledError):
            self._loop.run_until_complete(self._task)

    def _stop(self):
        """The devices' thread ends when it finds the loop closed, and must have before NVML is unloaded."""
        self._loop.call_soon_threadsafe(self._task.cancel)
        self._thread.join()
        self._loop.close()
        for thread in set(threading.enumerate()) - self._others:
            if thread.name == "devices":
                thread.join(30)
        assert self._task.cancelled(), self._task.exception()

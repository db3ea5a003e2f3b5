"""Watches the devices from a thread of its own, so that a hung driver call hangs nothing else."""

import asyncio
import logging
import threading
from collections.abc import Callable
from pathlib import Path

from pydantic import ValidationError

from gpuslice_agent import processes
from gpuslice_agent.files import write_atomically
from gpuslice_agent.inventory.health import Health, Inventory
from gpuslice_agent.vendors.vendor import DriverUnavailable, Reading, Vendor

log = logging.getLogger(__name__)

_READ_SECONDS = 2.0
_FILE_NAME = "inventory.json"


def stored_inventory(state_dir: Path) -> Inventory:
    """The last that an agent saw on this node, which may be from before a reboot."""
    try:
        return Inventory.model_validate_json((state_dir / _FILE_NAME).read_bytes())
    except (OSError, ValidationError):
        return Inventory()


def this_boots(stored: Inventory) -> Inventory:
    """Indexes change at a reboot, and faults end with it, so only this boot's inventory counts."""
    fresh = Inventory(boot_id=Path("/proc/sys/kernel/random/boot_id").read_text().strip())
    return stored if stored.boot_id == fresh.boot_id else fresh


class Monitor:
    def __init__(self, vendor: Vendor, state_dir: Path, on_change: Callable[[], None]) -> None:
        self._vendor = vendor
        self._file = state_dir / _FILE_NAME
        self._on_change = on_change
        self.inventory = this_boots(stored_inventory(state_dir))
        self.has_read = False
        self.driver_error: str | None = None

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        crash: asyncio.Future[None] = loop.create_future()

        def watch() -> None:
            try:
                self._watch(lambda: loop.call_soon_threadsafe(self._on_change))
            except Exception as error:
                loop.call_soon_threadsafe(crash.set_exception, error)

        # A daemon, since Python would otherwise wait at exit for a call that may never return.
        threading.Thread(target=watch, name="devices", daemon=True).start()
        await crash

    def _watch(self, announce: Callable[[], object]) -> None:
        health = Health(self.inventory)
        while True:
            error = None
            try:
                readings = self._vendor.read()
                readable = (each for each in readings if isinstance(each, Reading))
                health.update(readings, {each.device.uuid: _unmanaged_mib(each) for each in readable})
            except DriverUnavailable as unavailable:
                error = str(unavailable)
            if (health.inventory, error, True) != (self.inventory, self.driver_error, self.has_read):
                self.inventory, self.driver_error, self.has_read = health.inventory, error, True
                announce()
                self._remember()
            if fault := self._vendor.wait_for_fault(_READ_SECONDS):
                log.warning("%s reported %s", fault.uuid, fault.description)
                health.note(fault)

    def _remember(self) -> None:
        try:
            write_atomically(self._file, self.inventory.model_dump_json(by_alias=True))
        except OSError as error:
            log.error("cannot save the inventory, so a restart would forget device faults: %s", error)


def _unmanaged_mib(reading: Reading) -> int:
    return sum(mib for pid, mib in reading.processes.items() if processes.is_outsider(pid))

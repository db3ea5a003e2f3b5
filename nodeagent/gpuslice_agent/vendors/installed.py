"""Whichever vendors' drivers the node turns out to have, as one vendor."""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from gpuslice_agent.vendors.vendor import DriverUnavailable, Edits, Fault, Reading, Sample, Unreadable, Vendor
from gpuslice_crds.allocation import DeviceSlice
from gpuslice_crds.node import Device

_ABSENT_RETRY_SECONDS = 30.0
"""Looking for a driver that is not there costs as much as reading one that is."""


class Installed:
    def __init__(self, vendors: Mapping[str, Vendor], seen: Collection[str] = ()) -> None:
        """`seen` have shown devices since the node booted. For them a missing driver is a fault."""
        self._vendors = vendors
        self._seen = set(seen)
        self._next_search = 0.0

    def read(self) -> list[Reading | Unreadable]:
        readings: list[Reading | Unreadable] = []
        errors = []
        searching = not self._seen or time.monotonic() >= self._next_search
        if searching:
            self._next_search = time.monotonic() + _ABSENT_RETRY_SECONDS
        for name, vendor in self._vendors.items():
            if not searching and name not in self._seen:
                continue
            try:
                found = vendor.read()
            except DriverUnavailable as error:
                if name in self._seen:
                    raise
                errors.append(str(error))
                continue
            if found:
                self._seen.add(name)
            readings += [_shifted(each, len(readings)) for each in found]
        if errors and not readings:
            raise DriverUnavailable("; ".join(errors))
        return readings

    def wait_for_fault(self, seconds: float) -> Fault | None:
        present = [vendor for name, vendor in self._vendors.items() if name in self._seen]
        if not present:
            time.sleep(seconds)
        return next(filter(None, (vendor.wait_for_fault(seconds / len(present)) for vendor in present)), None)

    def activity(self, uuid: str) -> Sample:
        samples = (vendor.activity(uuid) for vendor in self._vendors.values())
        return next((each for each in samples if each.seconds or each.busy or each.is_blind), Sample())

    def release(self) -> None:
        for vendor in self._vendors.values():
            vendor.release()

    def edits(self, devices: Sequence[Device], slices: Sequence[DeviceSlice] = ()) -> Edits:
        return self._vendors[devices[0].vendor].edits(devices, slices)


def _shifted(reading: Reading | Unreadable, by: int) -> Reading | Unreadable:
    """Indexes run on from one vendor to the next, so that each names one device."""
    if isinstance(reading, Unreadable):
        return replace(reading, index=reading.index + by)
    device = reading.device
    links = device.links and tuple(index + by for index in device.links)
    return replace(reading, device=device.changed(index=device.index + by, links=links))

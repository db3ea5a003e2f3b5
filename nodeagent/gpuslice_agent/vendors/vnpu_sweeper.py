"""Destroys the vNPUs that Huawei's runtime made for containers that are gone."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterable

from gpuslice_agent.vendors.dcmi import Address, Dcmi, DcmiError
from gpuslice_crds.allocation import DeviceSlice

log = logging.getLogger(__name__)


class Sweeper:
    def __init__(self, occupied: Callable[[], Iterable[DeviceSlice]]) -> None:
        """`occupied` gives the slices of the containers that run or are starting."""
        self._occupied = occupied

    def sweep(self, dcmi: Dcmi, at: Address, uuid: str, suspects: Collection[int]) -> None:
        """The driver's word that one is idle is not enough: its container may not have opened it yet."""
        wanted = Counter(each.template for each in self._occupied() if each.uuid == uuid)
        try:
            vnpus = dcmi.vnpus(at)
        except DcmiError:
            return
        wanted -= Counter(each.template for each in vnpus if each.in_use)
        for vnpu in vnpus:
            if vnpu.id in suspects and not vnpu.in_use and not wanted[vnpu.template]:
                try:
                    dcmi.destroy_vnpu(at, vnpu.id)
                    log.info("destroyed the stray vNPU %d (%s) of NPU %s", vnpu.id, vnpu.template, uuid)
                except DcmiError as error:
                    log.warning("cannot destroy the stray vNPU %d of NPU %s: %s", vnpu.id, uuid, error)

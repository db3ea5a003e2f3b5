"""Carries what the agent measures of a slice into its allocation, where its owner can read it."""

from collections import Counter

from gpuslice_crds.allocation import AllocationStatus, DeviceSlice, GPUAllocation, Phase
from gpuslice_crds.base import timestamp
from gpuslice_crds.node import GPUNode, SliceUse
from gpuslice_operator.ledger.snapshot import Snapshot


def with_use(status: AllocationStatus, allocation: GPUAllocation, node: GPUNode | None, now: float) -> AllocationStatus:
    """The peak only rises, so it outlasts the agent, a reservation's pods and its moves."""
    if status.phase is Phase.TEMPLATE:
        return status
    old = allocation.status
    used, peak, since = None, old.peak_mib, old.measured_since
    reports = [_report(node, allocation.metadata.uid, held) for held in status.devices]
    if known := [each for each in reports if each]:
        peak, since = max(peak or 0, *(each.peak_mib for each in known)), since or timestamp(now)
        amounts = [each.used_mib for each in known if each.used_mib is not None]
        used = max(amounts) if len(amounts) == len(reports) else None
    if (used, peak, since) == (status.used_mib, status.peak_mib, status.measured_since):
        return status
    return status.changed(used_mib=used, peak_mib=peak, measured_since=since)


def by_namespace(ledger: Snapshot) -> Counter[str]:
    """The MiB in use. A namespace of which nothing is measured is left out."""
    used: Counter[str] = Counter()
    for allocation in ledger.allocations.values():
        node = ledger.gpu_nodes.get(allocation.status.node_name or "")
        for held in allocation.status.devices:
            if (mib := used_on(node, allocation, held)) is not None:
                used[allocation.metadata.namespace] += mib
    return used


def used_on(node: GPUNode | None, allocation: GPUAllocation, held: DeviceSlice) -> int | None:
    report = _report(node, allocation.metadata.uid, held)
    return report.used_mib if report else None


def _report(node: GPUNode | None, uid: str, held: DeviceSlice) -> SliceUse | None:
    device = next((each for each in node.status.devices if each.uuid == held.uuid), None) if node else None
    return device.use_of(uid, held) if device else None

"""What keeps a load off a device, or a demand off a node, in numbers."""

from dataclasses import replace

from gpuslice_crds.charging import Load
from gpuslice_crds.quantity import MAX_COMPUTE
from gpuslice_operator.placement import matching
from gpuslice_operator.placement.demand import Demand
from gpuslice_operator.placement.fleet import DeviceView, NodeView

WHOLE_TOLERATES_MIB = 512
"""Unmanaged use that does not stop a device being given whole, such as a display server's."""


def device_obstacle(device: DeviceView, added: Load) -> str | None:
    """The end of a sentence about the device, or None if `added` fits."""
    held = device.load
    if device.closed:
        return device.closed
    if device.kept and device_obstacle(replace(device, kept=False), added):
        return "is kept for a request that is ahead in the queue"
    if held.whole:
        return "is held whole"
    if added.whole:
        return _obstacle_to_whole(device, added)
    if added.memory_mib > device.free_mib:
        return f"has {free_memory(device)}"
    if chip := device.chip:
        if added.ai_cores > chip.ai_cores - held.ai_cores:
            return f"has {chip.ai_cores - held.ai_cores} AI cores free, and the vNPU takes {added.ai_cores}"
        if added.ai_cpus > chip.ai_cpus - held.ai_cpus:
            return f"has {plural(chip.ai_cpus - held.ai_cpus, 'AI CPU')} free, and the vNPU takes {added.ai_cpus}"
    # As in HAMi, a fully booked device refuses even a slice that books no compute.
    if max(added.compute, 1) > MAX_COMPUTE - held.compute:
        return f"has {MAX_COMPUTE - held.compute}% compute free"
    if added.compute == MAX_COMPUTE and held.slices:
        return f"carries {plural(held.slices, 'slice')}, and 100% compute needs it alone"
    if held.slices + added.slices > device.max_slices:
        return f"carries {held.slices} of at most {plural(device.max_slices, 'slice')} (maxSlicesPerDevice)"
    return None


def _obstacle_to_whole(device: DeviceView, added: Load) -> str | None:
    if device.load.slices:
        return f"carries {plural(device.load.slices, 'slice')} of {device.load.memory_mib} MiB in all"
    if added.slices > 1:
        return "is needed by another container of the pod"
    if device.unmanaged_mib > WHOLE_TOLERATES_MIB:
        return f"has {device.unmanaged_mib} MiB of unmanaged memory in use"
    return None


def node_obstacle(demand: Demand, node: NodeView) -> str | None:
    """The end of a sentence about the node, or None if its devices decide."""
    if node.closed:
        return node.closed.message
    for taint in matching.untolerated_taints(demand, node):
        return f"has the taint {taint.key}:{taint.effect}, which spec.tolerations does not tolerate"
    for total, amount in demand.totals.items():
        if amount > node.spare_totals.get(total, amount):
            return f"has {node.spare_totals[total]} of {total} left by the pods on it, and this pod counts {amount}"
    return None


def free_memory(device: DeviceView) -> str:
    parts = [f"{device.allocatable_mib} allocatable"]
    if device.capacity_mib != device.allocatable_mib:
        parts.append(f"overcommitted to {device.capacity_mib}")
    parts.append(f"{device.load.memory_mib} allocated")
    if device.unmanaged_mib:
        parts.append(f"{device.unmanaged_mib} unmanaged")
    return f"{device.free_mib} MiB free ({', '.join(parts)})"


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"

"""The status of an allocation in each phase."""

from collections.abc import Iterable

from gpuslice_crds.allocation import AllocationStatus, AllocationSummary, DeviceSlice, GPUAllocation, Phase
from gpuslice_crds.base import READY, next_condition
from gpuslice_operator.placement.fleet import Why


def pending(allocation: GPUAllocation, why: Why, now: float) -> AllocationStatus:
    return _status(allocation, Phase.PENDING, False, why, _asked(allocation), now)


def template(allocation: GPUAllocation, now: float) -> AllocationStatus:
    why = Why("Template", "each pod that names it gets its own slice of this shape")
    return _status(allocation, Phase.TEMPLATE, True, why, _asked(allocation), now)


def bound(
    allocation: GPUAllocation,
    node: str,
    devices: tuple[DeviceSlice, ...],
    now: float,
    trouble: Why | None = None,
) -> AllocationStatus:
    summary = AllocationSummary(
        devices=",".join(str(held.index) for held in devices),
        memory=_per_device(f"{held.memory_mib}Mi" for held in devices),
        compute=_per_device(f"{held.compute}%" for held in devices),
        reason="",
    )
    slices = ", ".join(f"{held.memory_mib} MiB of GPU {held.index}" for held in devices)
    why = trouble or Why("Reserved", f"holds {slices} on node {node}")
    return _status(allocation, Phase.BOUND, trouble is None, why, summary, now).changed(node_name=node, devices=devices)


def refused(allocation: GPUAllocation, now: float) -> AllocationStatus:
    why = Why("Refused", f"the agent of node {allocation.status.node_name} could not deliver it; it is placed anew")
    return pending(allocation, why, now)


def _status(
    allocation: GPUAllocation, phase: Phase, ready: bool, why: Why, summary: AllocationSummary, now: float
) -> AllocationStatus:
    return AllocationStatus(
        phase=phase,
        summary=summary.changed(reason="" if ready else why.message),
        conditions=(next_condition(allocation.status.conditions, READY, ready, *why, now),),
        observed_generation=allocation.metadata.generation,
    )


def _asked(allocation: GPUAllocation) -> AllocationSummary:
    spec = allocation.spec
    memory = "whole" if spec.whole else spec.memory or f"{spec.memory_percent}%"
    return AllocationSummary(devices="", memory=memory, compute=f"{spec.compute}%", reason="")


def _per_device(amounts: Iterable[str]) -> str:
    each = list(amounts)
    return each[0] if len(set(each)) == 1 else ",".join(each)

"""The CDI spec that gives a ticket its meaning. No I/O."""

from collections.abc import Sequence
from pathlib import Path

from gpuslice_agent.delivery.records import Delivery
from gpuslice_agent.kubelet.tickets import CDI_KIND
from gpuslice_agent.vendors.mounts import bind_mount
from gpuslice_agent.vendors.vendor import Edits
from gpuslice_crds.allocation import DeviceSlice
from gpuslice_crds.base import Json

_OLDEST_VERSION = "0.5.0"
"""The first that takes a device name which starts with a digit."""


def variables(allocation: str, devices: Sequence[DeviceSlice]) -> dict[str, str]:
    computes = [str(each.compute) for each in devices]
    return {
        "GPUSLICE_ALLOCATION": allocation,
        "GPUSLICE_DEVICES": ",".join(each.uuid for each in devices),
        "GPUSLICE_MEMORY_MIB": ",".join(str(each.memory_mib) for each in devices),
        # They differ only where colocated slices fall unevenly on the devices.
        "GPUSLICE_COMPUTE": computes[0] if len(set(computes)) == 1 else ",".join(computes),
    }


def spec(delivery: Delivery, vendor: Edits, mounts: Sequence[tuple[Path, Path, bool]]) -> Json:
    """Each of `mounts` is the host's path, the container's, and whether it is writable."""
    ours = {**vendor.variables, **delivery.variables, **variables(delivery.allocation, delivery.devices)}
    edits = dict(vendor.container_edits)
    kept = [entry for entry in edits.get("env", []) if entry.partition("=")[0] not in ours]
    edits["env"] = [*kept, *(f"{name}={value}" for name, value in ours.items())]
    edits["mounts"] = [*edits.get("mounts", []), *(bind_mount(*each) for each in mounts)]
    return {
        "cdiVersion": max(_OLDEST_VERSION, vendor.cdi_version, key=lambda text: tuple(map(int, text.split(".")))),
        "kind": CDI_KIND,
        "devices": [{"name": delivery.ticket, "containerEdits": edits}],
    }

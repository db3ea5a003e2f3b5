"""Which of the placements that fit is best. A policy only ranks: it never decides what fits."""

from dataclasses import dataclass
from typing import Protocol

from gpuslice_crds.charging import Load, Loads
from gpuslice_operator.placement.demand import Cost
from gpuslice_operator.placement.fleet import DeviceView, NodeView


class Policy(Protocol):
    """Lower costs win, and ties go to the lower device index and node name."""

    def device_cost(self, node: NodeView, device: DeviceView, added: Load) -> Cost: ...

    def node_cost(self, node: NodeView, added: Loads) -> Cost: ...


class BestFit:
    """The tightest device, then the fullest node, so that large holes stay whole."""

    def device_cost(self, node: NodeView, device: DeviceView, added: Load) -> Cost:
        return max(0, device.free_mib - added.memory_mib), added.memory_mib

    def node_cost(self, node: NodeView, added: Loads) -> Cost:
        costs = [self.device_cost(node, device, added[device.uuid]) for device in node.devices if device.uuid in added]
        return *map(sum, zip(*costs, strict=True)), sum(device.free_mib for device in node.devices)


class Binpack(BestFit):
    """The fullest node, then the tightest device on it, so that whole nodes stay free."""

    def node_cost(self, node: NodeView, added: Loads) -> Cost:
        return _free_share(node, added), *super().node_cost(node, added)


class Spread:
    """The emptiest node and device, so that slices have the fewest neighbours."""

    def device_cost(self, node: NodeView, device: DeviceView, added: Load) -> Cost:
        return (added.memory_mib - device.free_mib) / device.capacity_mib, device.load.slices

    def node_cost(self, node: NodeView, added: Loads) -> Cost:
        return (-_free_share(node, added),)


@dataclass(frozen=True)
class Combined:
    for_nodes: Policy
    for_devices: Policy

    def device_cost(self, node: NodeView, device: DeviceView, added: Load) -> Cost:
        return self.for_devices.device_cost(node, device, added)

    def node_cost(self, node: NodeView, added: Loads) -> Cost:
        return self.for_nodes.node_cost(node, added)


NAMED: dict[str, Policy] = {"binpack": Binpack(), "spread": Spread()}


def _free_share(node: NodeView, added: Loads) -> float:
    left = sum(device.free_mib for device in node.devices) - sum(load.memory_mib for load in added.values())
    return left / sum(device.capacity_mib for device in node.devices)

"""Which of the placements that fit is best. A policy only ranks: it never decides what fits."""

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

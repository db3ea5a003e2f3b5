"""The agent's Prometheus metrics. They are read off its state at each scrape, so no series outlives its pod."""

from collections.abc import Iterator, Mapping

from prometheus_client import Histogram
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gpuslice_agent.delivery.decision import held_by
from gpuslice_agent.node import Node
from gpuslice_crds.charging import IDLE
from gpuslice_crds.quantity import MIB

_DEVICE = {
    "memory_capacity_bytes": "Memory that slices can have.",
    "memory_allocated_bytes": "Memory that has been delivered to slices.",
    "memory_used_bytes": "Memory that processes hold.",
    "memory_unmanaged_bytes": "Memory held by processes with no slice, or beyond a slice's limit.",
    "compute_allocated_ratio": "The part of its time that is booked.",
    "compute_used_ratio": "The part of its time that was just used.",
    "slices": "How many slices have been delivered on it.",
    "healthy": "1 if it may be given out.",
}
_CONTAINER = {
    "memory_allocated_bytes": "Its allocation's limit on the device. Containers that share one each show all of it.",
    "memory_used_bytes": "Memory that its processes hold on the device.",
    "compute_allocated_ratio": "The part of the device's time that its allocation has booked.",
    "compute_used_ratio": "The part of the device's time that it just used.",
    "unenforced": "1 if it should run under the limiter and does not.",
}
_ALLOCATION = {"memory_excess_bytes": "How far it stays above its limit."}
_AGENT = {"ready": "1 if the node takes new pods.", "waiting_pods": "Pods on the node that wait for their slices."}

Row = tuple[Mapping[str, str], Mapping[str, float]]
"""Labels, and values by name."""


class NodeMetrics(Collector):
    def __init__(self, node: Node) -> None:
        self._node = node
        self._start_wait = Histogram(
            "gpuslice_agent_start_wait_seconds",
            "How long kubelet waited for leave to start a container.",
            ["node"],
            buckets=(0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30),
            registry=None,
        )
        node.gate.on_answer = self._start_wait.labels(node.cluster.node_name).observe

    def collect(self) -> Iterator[Metric]:
        node = self._node
        agent = {"ready": node.known and not node.trouble(), "waiting_pods": len(node.courier.waiting_pods)}
        yield from self._gauges("agent", _AGENT, [({}, agent)])
        yield from self._gauges("device", _DEVICE, list(self._devices()))
        yield from self._gauges("container", _CONTAINER, list(self._containers()))
        yield from self._gauges("allocation", _ALLOCATION, list(self._allocations()))
        yield from self._start_wait.collect()

    def _gauges(self, subject: str, meanings: Mapping[str, str], rows: list[Row]) -> Iterator[Metric]:
        for name, meaning in meanings.items():
            family = GaugeMetricFamily(f"gpuslice_{subject}_{name}", meaning)
            for labels, values in rows:
                family.add_sample(family.name, {"node": self._node.cluster.node_name, **labels}, float(values[name]))
            yield family

    def _devices(self) -> Iterator[Row]:
        meter, held = self._node.meter, held_by(self._node.store.deliveries.values())
        for device in self._node.devices():
            load = held.get(device.uuid, IDLE)
            labels = {"uuid": device.uuid, "index": str(device.index), "vendor": device.vendor, "model": device.model}
            values = {
                "memory_capacity_bytes": device.allocatable_mib * MIB,
                "memory_allocated_bytes": load.memory_mib * MIB,
                "memory_used_bytes": meter.memory.by_device[device.uuid] * MIB,
                "memory_unmanaged_bytes": device.unmanaged_mib * MIB,
                "compute_allocated_ratio": load.compute / 100,
                "compute_used_ratio": min(1, sum(meter.busy(device.uuid).values())),
                "slices": load.slices,
                "healthy": device.healthy,
            }
            yield labels, values

    def _containers(self) -> Iterator[Row]:
        meter, pods = self._node.meter, self._node.cluster.pods.by_uid
        # A force-deleted pod's name may be in use again, and two series must not have the same labels.
        live_last = sorted(self._node.store.deliveries.values(), key=lambda each: each.pod_uid in pods)
        for delivery in {each.label: each for each in live_last}.values():
            for held in delivery.devices:
                names = {"namespace": delivery.namespace, "pod": delivery.pod, "container": delivery.container}
                values = {
                    "memory_allocated_bytes": held.memory_mib * MIB,
                    "memory_used_bytes": meter.memory.by_ticket[delivery.ticket, held.uuid] * MIB,
                    "compute_allocated_ratio": held.compute / 100,
                    "compute_used_ratio": meter.busy(held.uuid).get(delivery.ticket, 0),
                    "unenforced": delivery.ticket in self._node.inspector.unenforced,
                }
                yield {"uuid": held.uuid, **names, "allocation": delivery.allocation}, values

    def _allocations(self) -> Iterator[Row]:
        for each in self._node.meter.memory.overuse.values():
            labels = {"uuid": each.uuid, "namespace": each.namespace, "allocation": each.name}
            yield labels, {"memory_excess_bytes": (each.used_mib - each.limit_mib) * MIB}

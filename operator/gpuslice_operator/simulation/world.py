"""A fleet in memory that pods arrive at and leave."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from gpuslice_crds import charging
from gpuslice_crds.charging import Loads
from gpuslice_operator.placement import shortlist
from gpuslice_operator.placement import table as t
from gpuslice_operator.placement.demand import Demand
from gpuslice_operator.placement.explain import explain
from gpuslice_operator.placement.fleet import NO_HOST, Host, NodeView
from gpuslice_operator.placement.place import Placer
from gpuslice_operator.placement.table import Array, FleetTable

CpuPods = Literal["policy", "kube-scheduler"]
"""Who chooses the node of a pod that wants no device."""


@dataclass(frozen=True)
class Start:
    """The nodes as they are before the first arrival."""

    nodes: tuple[NodeView, ...]
    requested: Mapping[str, Host]
    live: tuple[Demand, ...] = ()
    """The requests that the policy has already seen."""


@dataclass(frozen=True, eq=False)
class Tenant:
    node: str
    loads: Loads
    host: Host

    @property
    def memory_mib(self) -> int:
        return sum(load.memory_mib for load in self.loads.values())


class World:
    def __init__(self, start: Start, policy: str, cpu_pods: CpuPods = "policy", seed: int = 0) -> None:
        self.table = FleetTable(start.nodes)
        self.capacity_mib = sum(device.capacity_mib for node in start.nodes for device in node.devices)
        self.allocated_mib = sum(device.load.memory_mib for node in start.nodes for device in node.devices)
        self._start = start
        self._placer = Placer(policy)
        self._cpu_pods = cpu_pods
        self._random = np.random.default_rng(seed)
        self._tenants: dict[str, set[Tenant]] = {node.name: set() for node in start.nodes}
        self._hosts = np.array([node.host for node in start.nodes]).T
        for name, requested in start.requested.items():
            self.table.put_requested(name, requested)
        for demand in start.live:
            self._placer.learn(demand)

    def admit(self, demand: Demand) -> Tenant | None:
        self._placer.learn(demand)
        rows = self._candidates(demand.host)
        if not len(rows):
            return None
        if not demand.asks:
            tenant = Tenant(self._node_for_cpus(demand, rows), {}, demand.host)
        elif placement := self._placer.place(demand, self.table, rows):
            tenant = Tenant(placement.node, charging.charge(placement.grants), demand.host)
        else:
            return None
        self._tenants[tenant.node].add(tenant)
        self._update(tenant, tenant.memory_mib)
        return tenant

    def remove(self, tenant: Tenant) -> None:
        self._tenants[tenant.node].remove(tenant)
        self._update(tenant, -tenant.memory_mib)

    def why_not(self, demand: Demand) -> str:
        rows = self._candidates(demand.host)
        if not len(rows):
            return f"no node has {demand.host.cpu_milli / 1000:g} CPUs and {demand.host.memory_mib} MiB of memory free"
        return explain(demand, *shortlist.closest(demand, self.table, rows)).message

    def _candidates(self, host: Host) -> Array:
        """The scheduler's own filter."""
        free = self.table.nodes
        return np.flatnonzero((free[t.FREE_CPU] >= host.cpu_milli) & (free[t.FREE_HOST_MIB] >= host.memory_mib))

    def _node_for_cpus(self, demand: Demand, rows: Array) -> str:
        if self._cpu_pods == "policy":
            return self._placer.place_host_only(demand, self.table, rows)
        # kube-scheduler's default scores, least allocated and balanced allocation, with ties broken at random.
        left = self.table.nodes[t.FREE_CPU : t.SPARE, rows] - np.array(demand.host)[:, None]
        free = left / np.maximum(1, self._hosts[:, rows])
        scores = np.floor(100 * free).sum(axis=0) // 2 + np.floor(100 * (1 - abs(free[0] - free[1]) / 2))
        return self.table.views[self._random.choice(rows[scores == scores.max()])].name

    def _update(self, tenant: Tenant, change_mib: int) -> None:
        self.allocated_mib += change_mib
        first, tenants = self._start.nodes[self.table.rows[tenant.node]], self._tenants[tenant.node]
        if tenant.loads:
            loads = charging.total(each.loads for each in tenants)
            devices = (replace(d, load=d.load + loads[d.uuid]) if d.uuid in loads else d for d in first.devices)
            self.table.put(replace(first, devices=tuple(devices)))
        hosts: Iterable[Host] = (self._start.requested.get(first.name, NO_HOST), *(each.host for each in tenants))
        self.table.put_requested(first.name, Host._make(map(sum, zip(*hosts, strict=True))))

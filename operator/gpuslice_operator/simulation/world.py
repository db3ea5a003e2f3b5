"""A fleet in memory that pods arrive at and leave. It stands in for Kubernetes around the operator's own broker."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from gpuslice_crds import charging
from gpuslice_crds.charging import Loads
from gpuslice_operator.dialects.gangs import Membership
from gpuslice_operator.dialects.request import PodRequest
from gpuslice_operator.ledger.keys import GangKey, PodKey
from gpuslice_operator.ledger.quotas import QuotaRecord
from gpuslice_operator.ledger.records import Member, PodRecord
from gpuslice_operator.ledger.rules import Rules
from gpuslice_operator.ledger.ties import Distance, Lineage
from gpuslice_operator.placement import shortlist
from gpuslice_operator.placement import table as t
from gpuslice_operator.placement.demand import Demand
from gpuslice_operator.placement.explain import explain
from gpuslice_operator.placement.fleet import Host, NodeView, Why
from gpuslice_operator.placement.grounds import Moved
from gpuslice_operator.placement.place import Placer
from gpuslice_operator.placement.table import Array, FleetTable
from gpuslice_operator.scheduling.broker import Broker
from gpuslice_operator.simulation.given import GivenLedger, blank_pod

CpuPods = Literal["policy", "kube-scheduler"]
"""Who chooses the node of a pod that wants no device."""


@dataclass(frozen=True)
class Start:
    """The nodes as they are before the first arrival."""

    nodes: tuple[NodeView, ...]
    requested: Mapping[str, Host]
    live: tuple[Demand, ...] = ()
    """The requests that the policy has already seen."""
    quotas: tuple[QuotaRecord, ...] = ()


class Standing(NamedTuple):
    """What a pod is to the others."""

    namespace: str = "default"
    priority: int = 0
    movable: bool = True
    gang: Membership | None = None


PLAIN = Standing()


@dataclass(frozen=True, eq=False)
class Tenant:
    """Where it was first put. It may be moved or evicted later."""

    node: str
    loads: Loads
    host: Host

    @property
    def memory_mib(self) -> int:
        return sum(load.memory_mib for load in self.loads.values())


class World:
    def __init__(
        self, start: Start, policy: str, cpu_pods: CpuPods = "policy", seed: int = 0, defragment: bool = False
    ) -> None:
        self.capacity_mib = sum(device.capacity_mib for node in start.nodes for device in node.devices)
        self.allocated_mib = sum(device.load.memory_mib for node in start.nodes for device in node.devices)
        self.seconds_per_arrival = 1.0
        self.moves = self.evictions = 0
        self.last_refusal: str | None = None
        self._now = 0.0
        self._ledger = GivenLedger(start.nodes, start.requested, start.quotas, Rules(defragment=defragment))
        self._placer = Placer(policy)
        self._broker = Broker(self._ledger, self._placer)
        self._cpu_pods = cpu_pods
        self._random = np.random.default_rng(seed)
        self._uids = (f"{number:09}" for number in itertools.count())
        self._keys: dict[Tenant, PodKey] = {}
        self._tenants: dict[PodKey, Tenant] = {}
        self._hosts = np.array([node.host for node in start.nodes]).T
        self._names = np.array([node.name for node in start.nodes], object)
        for demand in start.live:
            self._placer.learn(demand)

    @property
    def table(self) -> FleetTable:
        return self._ledger.fleet()

    def admit(self, demand: Demand, standing: Standing = PLAIN) -> Tenant | None:
        return next(iter(self.admit_together([(demand, standing)])), None)

    def admit_together(self, pods: Sequence[tuple[Demand, Standing]]) -> list[Tenant]:
        """One pod, or the members of one gang. Those that get no room, even by moves or evictions, are not retried."""
        self._now += self.seconds_per_arrival
        self.last_refusal, membership = None, pods[0][1].gang
        gang = membership.name if membership else ""
        if GangKey(pods[0][1].namespace, gang) in self._ledger.members_of:  # It has been drawn again.
            gang += f"-{next(self._uids)}"
        records = [self._record(demand, standing, gang) for demand, standing in pods]
        for each in records:
            self._ledger.put_pod(each)
        if not self._schedule(records):
            self._broker.tick(self._now)
            movers = self._evict()
            self._schedule(records)
            for tenant, replacement in movers:
                self._ledger.put_pod(replacement)
                self._follow(tenant, replacement.key)
                if not self._schedule([replacement]):
                    self.evictions += 1
                    self._end(replacement.key)
        for each in records:
            if self._ledger.pods[each.key].node is None:
                self._end(each.key)
        return [self._tenants[each.key] for each in records if each.key in self._tenants]

    def remove(self, tenant: Tenant) -> None:
        if key := self._keys.get(tenant):
            self._end(key)

    def why_not(self, demand: Demand) -> str:
        rows = self._candidates(demand.host)
        if not len(rows):
            return f"no node has {demand.host.cpu_milli / 1000:g} CPUs and {demand.host.memory_mib} MiB of memory free"
        return explain(demand, *shortlist.closest(demand, self.table, rows)).message

    def _record(self, demand: Demand, standing: Standing, gang: str) -> PodRecord:
        key = PodKey(standing.namespace, next(self._uids))
        return replace(
            blank_pod(key, demand.host),
            priority=standing.priority,
            request=PodRequest(demand.asks, colocate=demand.colocate) if demand.asks else None,
            member=Member(GangKey(key.namespace, gang), standing.gang, Distance({})) if standing.gang else None,
            lineage=Lineage(key.namespace, "Job", key.uid) if standing.movable else None,
            movable=standing.movable,
        )

    # The scheduler

    def _schedule(self, pods: Sequence[PodRecord]) -> bool:
        """Returns whether all have nodes. A gang's first members are refused until its last has been seen."""
        for _ in range(1 + (len(pods) > 1)):
            for pod in (each for each in pods if self._ledger.pods[each.key].node is None):
                if node := self._node_for(pod):
                    self._bind(pod.key, node)
        return all(self._ledger.pods[each.key].node for each in pods)

    def _node_for(self, pod: PodRecord) -> str | None:
        rows = self._candidates(pod.host, pod.key)
        if len(rows) and not pod.wants_room:
            return self._node_for_cpus(Demand((), host=pod.host), rows)
        answer = self._broker.consider(pod.key, self._names[rows].tolist(), self._now) if len(rows) else None
        if answer and not isinstance(answer, Why):
            return answer[0]
        self.last_refusal = answer.message if isinstance(answer, Why) else None
        if answer is None:
            self._ledger.put_pod(replace(pod, unschedulable=True))
        return None

    def _candidates(self, host: Host, key: PodKey | None = None) -> Array:
        """Its own filter. It knows nothing of the CPUs that we keep for the pod."""
        ledger = self._ledger
        promised = [*ledger.holds, *ledger.earmarks] if key else []
        free = ledger.fleet(promised).nodes
        return np.flatnonzero((free[t.FREE_CPU] >= host.cpu_milli) & (free[t.FREE_HOST_MIB] >= host.memory_mib))

    def _node_for_cpus(self, demand: Demand, rows: Array) -> str:
        table = self.table
        if self._cpu_pods == "policy":
            return self._placer.place_host_only(demand, table, rows)
        # kube-scheduler's default scores, least allocated and balanced allocation, with ties broken at random.
        left = table.nodes[t.FREE_CPU : t.SPARE, rows] - np.array(demand.host)[:, None]
        free = left / np.maximum(1, self._hosts[:, rows])
        scores = np.floor(100 * free).sum(axis=0) // 2 + np.floor(100 * (1 - abs(free[0] - free[1]) / 2))
        return table.views[self._random.choice(rows[scores == scores.max()])].name

    # The API server, and the pods' controllers

    def _bind(self, key: PodKey, node: str) -> None:
        hold = self._ledger.holds.get(key)
        tenant = Tenant(node, charging.charge(hold.grants) if hold and hold.grants else {}, self._ledger.pods[key].host)
        self._ledger.bind(key, node)
        self._broker.settle(self._now)
        self.allocated_mib += tenant.memory_mib
        if key not in self._tenants:
            self._follow(tenant, key)

    def _follow(self, tenant: Tenant, key: PodKey) -> None:
        self._keys[tenant], self._tenants[key] = key, tenant

    def _evict(self) -> list[tuple[Tenant, PodRecord]]:
        """Returns the replacements of those that are moved. The others are gone for good."""
        ledger, movers = self._ledger, []
        grounds = {key: e.grounds[key] for e in ledger.earmarks.values() for key in sorted(e.victims or (), key=repr)}
        for pod in [pod for pod in map(ledger.pod_of, grounds) if pod]:
            if isinstance(grounds[pod.key], Moved):
                uid = next(self._uids)
                replacement = replace(pod, key=PodKey(pod.key.namespace, uid), name=uid, created=uid, node=None)
                movers.append((self._tenants[pod.key], replacement))
            self._end(pod.key, settle=False)
        self.moves, self.evictions = self.moves + len(movers), self.evictions + len(grounds) - len(movers)
        self._broker.settle(self._now)
        return movers

    def _end(self, key: PodKey, settle: bool = True) -> None:
        held = charging.charge([charging.grant_of(each) for each in self._ledger.held_by[key]])
        self.allocated_mib -= sum(load.memory_mib for load in held.values())
        self._ledger.end(key)
        if tenant := self._tenants.pop(key, None):
            del self._keys[tenant]
        if settle:
            self._broker.settle(self._now)
            self._broker.take_work()

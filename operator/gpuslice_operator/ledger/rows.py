"""The ledger's rows: the objects that the operator has seen and the room that it has promised, with their indexes."""

from gpuslice_crds.allocation import GPUAllocation, Reclaim
from gpuslice_crds.base import READY, find_condition
from gpuslice_crds.node import AgentEndpoint, GPUNode
from gpuslice_kube.kinds import Kind
from gpuslice_operator.dialects.dra import DeviceClass
from gpuslice_operator.dialects.gangs import Source
from gpuslice_operator.ledger.claims import ClaimRecord
from gpuslice_operator.ledger.keys import (
    AllocationKey,
    ClaimKey,
    GangKey,
    Holder,
    PodKey,
    QuotaKey,
    claim_of,
    holder_of,
    key_of,
)
from gpuslice_operator.ledger.promises import Earmark, Hold
from gpuslice_operator.ledger.quota_status import QuotaStatus
from gpuslice_operator.ledger.quotas import QuotaRecord
from gpuslice_operator.ledger.records import NamespaceRecord, NodeRecord, PodRecord
from gpuslice_operator.ledger.rules import DEFAULT_RULES, MOST_MOVES_AT_ONCE, Rules
from gpuslice_operator.ledger.table import Index, Table
from gpuslice_operator.ledger.ties import Lineage
from gpuslice_operator.ledger.versions import Versions


class Rows:
    def __init__(self, rules: Rules = DEFAULT_RULES) -> None:
        self.rules = rules
        self.pods: Table[PodKey, PodRecord] = Table()
        self.allocations: Table[AllocationKey, GPUAllocation] = Table()
        self.holds: Table[Holder, Hold] = Table()
        self.earmarks: Table[Holder, Earmark] = Table()
        self.quotas: Table[QuotaKey, QuotaRecord] = Table()
        self.quota_statuses: dict[QuotaKey, QuotaStatus] = {}
        """Apart from the quotas, because no decision depends on them."""
        self.follows_claims = False
        """Whether the cluster's ResourceClaims are read at all."""
        self.claims: dict[ClaimKey, ClaimRecord] = {}
        self.device_classes: dict[str, DeviceClass] = {}
        self.unprotectable: set[str] = set()
        """The UIDs of claims that cannot be given a finalizer."""
        self.turned_down: set[PodKey] = set()
        """Steered pods whose scheduler has just cleared a claim that named their node."""
        self.ever_turned_down: set[PodKey] = set()
        """Steered pods for which our guess at their scheduler has been wrong. They evict nobody on another."""
        self.nudges: dict[PodKey, int] = {}
        """How many times kubelet is by now to have been made to try each unprepared pod again."""
        self.nodes: dict[str, NodeRecord] = {}
        self.gpu_nodes: dict[str, GPUNode] = {}
        self.agent_endpoints: dict[str, AgentEndpoint] = {}
        self.lost_agents: set[str] = set()
        """The nodes whose agent has just died or lost its kubelet, which the API server may not show yet."""
        self.priorities: dict[str, int] = {}
        self.namespaces: dict[str, NamespaceRecord] = {}
        self.gang_sizes: dict[tuple[Source, str, str], dict[str, int]] = {}
        """By the kind, namespace and name of the object that has them, and by group."""
        self.with_idle_pods: set[str] = set()
        self.defragment_for: dict[str, frozenset[str]] = {}
        """The UIDs in each GPUNode's annotation."""
        self.leaving: set[PodKey] = set()
        """Pods that are Terminating, have ended or are gone, and whose allocations have yet to be released."""
        self.unread: set[Lineage] = set()
        """Workloads with vacancies, whose number of replicas is to be read."""
        self.moves_left: float = MOST_MOVES_AT_ONCE
        self.cooling: dict[Holder, float] = {}
        """Until when those that have just moved, or had pods moved for them, take no part in another move."""
        self.newcomers: dict[Holder, float] = {}
        """Until when each has waited too briefly for a move."""
        self.searched_in_vain: dict[Holder, float] = {}
        """Until when no moves are looked for again."""
        self.idled: dict[Lineage, float] = {}
        """Those whose idle pod was evicted and has yet to be replaced, and when each last had a pod."""
        self.protected: set[PodKey] = set()
        """Pods whose eviction was refused a moment ago."""
        self.warned: set[tuple[str, str]] = set()
        """The UID and problem of each object that has had its Event."""
        self.versions: dict[Kind, Versions] = {}

        self.pods_naming: Index[AllocationKey, PodRecord] = self.pods.index(lambda pod: [pod.names])
        self.pods_claiming: Index[ClaimKey, PodRecord] = self.pods.index(_claims_named)
        self.steered: Index[bool, PodRecord] = self.pods.index(lambda pod: [True] if pod.is_steered else ())
        self.unprepared: Index[bool, PodRecord] = self.pods.index(lambda pod: [True] if pod.is_unprepared else ())
        self.of_claim: Index[tuple[str, str], GPUAllocation] = self.allocations.index(
            lambda each: [(each.metadata.namespace, uid)] if (uid := each.claim_uid) else ()
        )
        """By the claim's namespace and UID."""
        self.of_claim_named: Index[ClaimKey, GPUAllocation] = self.allocations.index(lambda each: [claim_of(each)])
        self.failing_claims: Index[bool, GPUAllocation] = self.allocations.index(_true_if_failing_claim)
        self.held_by: Index[Holder, GPUAllocation] = self.allocations.index(lambda each: [holder_of(each)])
        self.used_by: Index[PodKey, GPUAllocation] = self.allocations.index(users_of)
        self.quotas_in: Index[str, QuotaRecord] = self.quotas.index(lambda quota: [quota.key.namespace])
        self.earmarks_on: Index[str, Earmark] = self.earmarks.index(lambda earmark: [earmark.node])
        self.earmarks_against: Index[Holder, Earmark] = self.earmarks.index(lambda earmark: earmark.victims or ())
        self.vacancies_of: Index[Lineage, Earmark] = self.earmarks.index(_lineage_if_vacancy)
        self.guarantees_in: Index[str, QuotaRecord] = self.quotas.index(lambda e: [e.key.namespace] * e.borrow)
        self.reclaimable_on: Index[str, GPUAllocation] = self.allocations.index(_node_if_reclaimable)
        self.members_of: Index[GangKey, PodRecord] = self.pods.index(lambda e: [e.member.gang] if e.member else ())
        self.disbanding: Index[bool, PodRecord] = self.pods.index(
            lambda e: [True] if e.member and e.member.disbanded else ()
        )
        self.pods_of: Index[Lineage, PodRecord] = self.pods.index(_lineage_and_foreign_gang)
        self.device_pods_on: Index[str, PodRecord] = self.pods.index(lambda pod: [_device_node(pod)])
        self.placed_at_priority: Index[int, PodRecord] = self.pods.index(_priority_if_placed)
        self.swaying_in: Index[str, PodRecord] = self.pods.index(_namespace_if_swaying)
        self.vacating_on: Index[str, GPUAllocation] = self.allocations.index(vacated_nodes)
        self.pods_on: Index[str, PodRecord] = self.pods.index(lambda pod: [None if pod.ended else pod.node])
        self._allocations_on: Index[str, GPUAllocation] = self.allocations.index(lambda each: [each.status.node_name])
        self._holds_on: Index[str, Hold] = self.holds.index(lambda hold: [hold.node])

        self._unconfirmed: Table[Holder, GPUAllocation] = Table()
        self._unconfirmed_on: Index[str, GPUAllocation] = self._unconfirmed.index(lambda each: [each.status.node_name])

    def holders_around(self, node: str) -> set[Holder]:
        """All that a change of the node itself may concern."""
        pods = (holder for pod in self.device_pods_on[node] for holder in (pod.key, pod.names) if holder)
        return self._holders_on(node).union(pods, map(key_of, self.vacating_on[node]))

    def co_claimants(self, pod: PodRecord) -> list[PodKey]:
        """The other pods that name one of its claims, and whoever pays for one."""
        named = [each for each in pod.claims if not each.is_generated]
        keys = [other.key for each in named for other in self.pods_claiming[each.key]]
        keys += [
            PodKey(pod.key.namespace, e.pod_uid or "")
            for each in named
            for e in self.of_claim[pod.key.namespace, each.uid]
        ]
        return [key for key in keys if key != pod.key]

    def _holders_on(self, node: str) -> set[Holder]:
        allocations = (*self._allocations_on[node], *self._unconfirmed_on[node])
        return {*map(holder_of, allocations), *(each.holder for each in self._promises_on(node))}

    def _promises_on(self, node: str) -> list[Hold | Earmark]:
        return [*self._holds_on[node], *self.earmarks_on[node]]


def _claims_named(pod: PodRecord) -> list[ClaimKey]:
    return [ClaimKey(pod.key.namespace, use.claim) for use in pod.claim_uses if use.claim]


def _true_if_failing_claim(allocation: GPUAllocation) -> list[bool]:
    ready = find_condition(allocation.status.conditions, READY) if allocation.claim_uid else None
    return [True] if ready and allocation.bound and not ready.holds else []


def users_of(reservation: GPUAllocation) -> list[PodKey]:
    status = reservation.status
    users = (*status.pods, *(user for old in status.vacating or () for user in old.pods))
    return [PodKey(reservation.metadata.namespace, user.uid) for user in users]


def vacated_nodes(reservation: GPUAllocation) -> list[str]:
    return [old.node_name for old in reservation.status.vacating or ()]


def _device_node(pod: PodRecord) -> str | None:
    return pod.node if pod.asks_for_devices and not pod.ended else None


def _node_if_reclaimable(each: GPUAllocation) -> list[str | None]:
    return [each.status.node_name] if each.spec.reclaim is Reclaim.WHEN_UNUSED and not each.pod_uid else []


def _lineage_if_vacancy(earmark: Earmark) -> list[Lineage]:
    return [earmark.vacancy.lineage] if earmark.vacancy else []


def foreign_gang_of(pod: PodRecord) -> Lineage | None:
    return Lineage(pod.key.namespace, "foreign gang", pod.foreign_gang) if pod.foreign_gang else None


def _lineage_and_foreign_gang(pod: PodRecord) -> tuple[Lineage | None, ...]:
    return (pod.lineage, foreign_gang_of(pod)) if (pod.lineage or pod.foreign_gang) and not pod.ended else ()


def _priority_if_placed(pod: PodRecord) -> list[int]:
    return [pod.priority] if _device_node(pod) else []


def _namespace_if_swaying(pod: PodRecord) -> list[str]:
    return [pod.key.namespace] if pod.sways_others and not pod.ended else []

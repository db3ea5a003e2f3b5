"""What decisions read: the rows, and the sums over them. A device's usage is always a sum, never a running total.

It has no method that changes a row. Nothing awaits while it is read, so it need not be a copy.
"""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import replace
from operator import sub

from gpuslice_crds import charging, names
from gpuslice_crds.allocation import GPUAllocation
from gpuslice_crds.charging import Loads
from gpuslice_crds.node import IdlePod
from gpuslice_kube import kinds
from gpuslice_operator.ledger import unrecorded, views
from gpuslice_operator.ledger.gangs import Gang, gang_of
from gpuslice_operator.ledger.keys import GangKey, Holder, PodKey, holder_of, key_of
from gpuslice_operator.ledger.promises import Earmark
from gpuslice_operator.ledger.records import PodRecord
from gpuslice_operator.ledger.rows import Rows
from gpuslice_operator.ledger.rules import DEFAULT_RULES, Rules
from gpuslice_operator.placement import allowance, wording
from gpuslice_operator.placement.allowance import Allowance
from gpuslice_operator.placement.fleet import NO_HOST, Host, NodeView
from gpuslice_operator.placement.table import FleetTable


class Snapshot(Rows):
    def __init__(self, rules: Rules = DEFAULT_RULES) -> None:
        super().__init__(rules)
        # Sums that are kept until a row under them changes. All are by node.
        self._empty_views: dict[str, NodeView] = {}
        self._views: dict[str, NodeView] = {}
        self._last_views: dict[str, tuple[object, NodeView]] = {}
        self._holdings: dict[str, dict[Holder, Loads]] = {}
        self._quota_use: dict[str, dict[str, Counter[str]]] = {}
        self._ours: frozenset[str] | None = None
        self._softly_tainted: set[str] = set()
        self._table = FleetTable()
        self._stale_holdings: dict[str, set[Holder]] = {}
        self._stale_rows: set[str] = set()
        self._stale_quota_use: set[str] = set()
        self._gangs: dict[GangKey, Gang] = {}

    def is_over(self, key: PodKey) -> bool:
        """Whether the pod has ended or is known to be gone. Merely not knowing it is not enough."""
        pod = self.pods.get(key)
        return pod.ended if pod else self.versions[kinds.PODS].is_gone(key.namespace, key.uid)

    def is_ours(self, node: str) -> bool:
        return node in self.nodes and self.nodes[node].managed

    def our_nodes(self) -> frozenset[str]:
        if self._ours is None:
            self._ours = frozenset(name for name in self.gpu_nodes if self.is_ours(name))
        return self._ours

    def is_refused(self, allocation: GPUAllocation) -> bool:
        """Whether its node's agent has sworn never to deliver this version of it."""
        gpu_node = self.gpu_nodes.get(allocation.status.node_name or "")
        identity = allocation.metadata.uid, allocation.metadata.resource_version
        return gpu_node is not None and any((r.uid, r.resource_version) == identity for r in gpu_node.status.refused)

    def scores_differ_for(self, key: PodKey) -> bool:
        """Whether someone's explicit preference could make the scheduler choose another node than ours."""
        return self.pods[key].has_preferences or bool(self._softly_tainted) or key.namespace in self.swaying_in

    def pod_of(self, holder: Holder) -> PodRecord | None:
        return self.pods.get(holder) if isinstance(holder, PodKey) else None

    def gang(self, key: GangKey) -> Gang:
        gang = self._gangs.get(key) or gang_of(self, key)
        if key in self.members_of:
            self._gangs[key] = gang
        return gang

    def gang_of(self, holder: Holder) -> Gang | None:
        pod = self.pod_of(holder)
        return self.gang(pod.member.gang) if pod and pod.member else None

    def short_gang_of(self, holder: Holder) -> Gang | None:
        """The gang that it waits in, and cannot start without. A member of a gang that works is like any pod."""
        pod = self.pod_of(holder)
        gang = self.gang(pod.member.gang) if pod and pod.member and pod.is_live else None
        return gang if gang and gang.is_short and holder not in gang.present else None

    def idle_timeout_of(self, pod: PodRecord) -> int | None:
        namespace = self.namespaces.get(pod.key.namespace)
        return min(filter(None, (pod.idle_timeout, namespace.idle_timeout if namespace else None)), default=None)

    def idleness_of(self, pod: PodRecord) -> IdlePod | None:
        """Only on the word of its own node's agent, and only while that is measuring."""
        if pod.node not in self.with_idle_pods or not pod.node or self._bare_view(pod.node).closed:
            return None
        found = next((each for each in self.gpu_nodes[pod.node].status.idle or () if each.pod_uid == pod.key.uid), None)
        timeout = self.idle_timeout_of(pod)
        return found if found and timeout and found.seconds >= timeout else None

    # Nodes

    def view(self, node: str, without: Collection[Holder] = ()) -> NodeView:
        """The node with all that is held or promised on it, except by `without`."""
        if without:
            return self._view(node, without)
        if node not in self._views:
            self._views[node] = self._view(node, ())
        return self._views[node]

    def recorded_view(self, node: str) -> NodeView:
        """The node with only what Bound allocations and running containers hold."""
        holdings = self.holdings_on(node)
        recorded = (
            _charge(self.held_by[holder], node) if holder in self.holds or holder in self._unconfirmed else loads
            for holder, loads in holdings.items()
        )
        return views.loaded(self._bare_view(node), charging.total([*recorded, *self._left_behind(node)]), {})

    def fleet(self, without: Collection[Holder] = ()) -> FleetTable:
        """All GPUNodes as `view` has them. The table is good until the next call."""
        return self._tabulate(self, without, ())

    def _tabulate(self, source: "Snapshot", without: Collection[Holder], differing: Iterable[str]) -> FleetTable:
        """A trial borrows this table, and names the nodes on which it differs."""
        if len(self._table.views) > 2 * len(self.gpu_nodes) + 64:  # Mostly nodes that an autoscaler has removed.
            self._table, self._stale_rows = FleetTable(), set(self.gpu_nodes)
        table, theirs = self._table, {node for holder in without for node in source._nodes_of(holder) if node}
        borrowed = theirs.union(differing)
        for node in self._stale_rows | borrowed:
            if node in self.gpu_nodes or node in table.rows:
                view = source.view(node, without if node in theirs else ())
                if node not in table.rows or table.views[table.rows[node]] is not view:
                    table.put(view)
                table.put_requested(node, source.requested_host(node, without if node in theirs else ()))
        self._stale_rows = borrowed
        return table

    def holdings_on(self, node: str) -> dict[Holder, Loads]:
        """The most that each holder may turn out to have there: as recorded, as being written, or as promised."""
        holdings = self._holdings.setdefault(node, {})
        for holder in self._stale_holdings.pop(node, ()):
            if loads := self._loads(holder, node):
                holdings[holder] = loads
            else:
                holdings.pop(holder, None)
        return holdings

    def departing(self, node: str) -> set[Holder]:
        """The pods whose slices there are about to be released, whether they are Terminating or already gone."""
        pods = ((key, self.pods.get(key)) for key in self.holdings_on(node) if isinstance(key, PodKey))
        return {key for key, pod in pods if pod is None or not pod.is_live or (pod.member and self.is_disbanded(key))}

    def is_disbanded(self, key: PodKey) -> bool:
        """Whether it is about to be evicted with its gang."""
        gang = self.gang_of(key)
        return bool(gang and gang.disbanding and key in gang.present and self.protected.isdisjoint(gang.present))

    def requested_totals(self, node: str, without: Collection[Holder] = ()) -> Counter[str]:
        """What the node's pods, and those that are on their way to it, count against its totals."""
        promised = (self.pods.get(each.holder) for each in self._promises_on(node) if isinstance(each.holder, PodKey))
        pods = (*self.device_pods_on[node], *(pod for pod in promised if pod and pod.node is None))
        counted = [pod.totals for pod in pods if not without or pod.key not in without]
        return +Counter({total: sum([each.get(total, 0) for each in counted]) for total in names.TOTALS})

    def requested_host(self, node: str, without: Collection[Holder] = ()) -> Host:
        promises = [each for each in self._promises_on(node) if each.holder not in without]
        arriving = (self.pod_of(each.holder) for each in promises)
        pods = (*self.pods_on[node], *(pod for pod in arriving if pod and pod.node is None))
        hosts = [pod.host for pod in pods if not without or pod.key not in without]
        hosts += [each.vacancy.host for each in promises if isinstance(each, Earmark) and each.vacancy]
        return Host._make(map(sum, zip(NO_HOST, *hosts, strict=True)))

    def spare_host(self, node: str, without: Collection[Holder] = ()) -> Host:
        return Host._make(map(sub, self._empty_view(node).host, self.requested_host(node, without)))

    # Namespaces

    def quota_use(self, namespace: str) -> Counter[str]:
        """By ResourceQuota key."""
        used: Counter[str] = Counter()
        for on_node in self.quota_use_by_namespace().get(namespace, {}).values():
            for key, amount in on_node.items():
                used[key] += amount
        return used

    def recorded_quota_use(self, namespace: str) -> Counter[str]:
        """Without what is only promised or being written, which may come to nothing."""
        used = self.quota_use(namespace)
        for holder in {key for key in (*self.holds, *self._unconfirmed) if key.namespace == namespace}:
            used.subtract(self.counted(holder))
            used.update(self._recorded(holder))
        return used

    def _recorded(self, holder: Holder) -> Counter[str]:
        amounts: Counter[str] = Counter()
        for node in filter(None, self._nodes_of(holder)):
            amounts.update(self.counted_on(node, _charge(self.held_by[holder], node)))
        return amounts

    def quota_use_by_namespace(self) -> dict[str, dict[str, Counter[str]]]:
        """By namespace and node."""
        stale, self._stale_quota_use = self._stale_quota_use, set()
        for by_node in self._quota_use.values():
            for node in stale & by_node.keys():
                del by_node[node]
        for node in stale:
            devices = self._empty_view(node).devices
            for holder, loads in (*self.holdings_on(node).items(), *self._vacated(node).items()):
                by_node = self._quota_use.setdefault(holder.namespace, {})
                by_node.setdefault(node, Counter()).update(allowance.counted(devices, loads))
        if stale:
            self._quota_use = {namespace: by_node for namespace, by_node in self._quota_use.items() if by_node}
        return self._quota_use

    def nodes_of(self, holder: Holder) -> list[str]:
        """Where it has slices, or a hold."""
        return sorted(node for node in self._nodes_of(holder) if node and holder in self.holdings_on(node))

    def counted(self, holder: Holder) -> Counter[str]:
        """What it has, by ResourceQuota key."""
        amounts: Counter[str] = Counter()
        for node in filter(None, self._nodes_of(holder)):
            amounts.update(self.counted_on(node, self.holdings_on(node).get(holder, {})))
        return amounts

    def counted_on(self, node: str, loads: Loads) -> Counter[str]:
        return allowance.counted(self._empty_view(node).devices, loads)

    def claimed(self, namespace: str, ignoring: Collection[Holder] = ()) -> Counter[str]:
        """The quota that is kept with the earmarks for which somebody has left."""
        amounts: Counter[str] = Counter()
        for each in self.earmarks.values():
            if each.victims is not None and each.holder.namespace == namespace and each.holder not in ignoring:
                amounts.update(self.counted_on(each.node, charging.charge(each.grants)))
        return amounts

    def allowances(
        self, holder: Holder, ignoring: Collection[Holder] = (), may_borrow: bool = True
    ) -> tuple[Allowance, ...]:
        """`ignoring` are holders whose earmarks do not bind this one. A reservation never borrows."""
        if holder.namespace not in self.quotas_in:
            return ()
        may_borrow = may_borrow and isinstance(holder, PodKey)
        quotas = [e for e in self.quotas_in[holder.namespace] if not (e.borrow and may_borrow)]
        if not quotas:
            return ()
        used, recorded = self.quota_use(holder.namespace), self._recorded(holder)
        used.subtract(self.counted(holder))
        if holder not in self.holds:  # A hold is a promise.
            used.update(self.claimed(holder.namespace, {holder, *ignoring}))
        return tuple(
            Allowance(quota.name, key, limit, used[key], recorded[key], quota.spelt.get(key, key))
            for quota in quotas
            for key, limit in quota.limits.items()
        )

    # The sums themselves

    def _view(self, node: str, without: Collection[Holder]) -> NodeView:
        held = [loads for holder, loads in self.holdings_on(node).items() if not without or holder not in without]
        kept = [charging.charge(each.grants) for each in self.earmarks_on[node] if each.holder not in without]
        bare, requested = self._bare_view(node), self.requested_totals(node, without)
        held += self._left_behind(node)
        # From its hold to its record, a slice changes its node's rows six times and the sums only once.
        terms, last = (bare, held, kept, requested), self._last_views.get(node)
        if last is None or last[0] != terms:
            view = views.loaded(bare, charging.total([*held, *kept]), requested, {u for each in kept for u in each})
            last = self._last_views[node] = terms, view
        return last[1]

    def _left_behind(self, node: str) -> list[Loads]:
        """What containers run on, and is no allocation's current slice."""
        return [*self._vacated(node).values(), unrecorded.loads_on(self, node)]

    def _bare_view(self, node: str) -> NodeView:
        view = self._empty_view(node)
        if view.closed:
            return view
        trouble = wording.NOT_CONNECTED if node in self.lost_agents else unrecorded.unknown_on(self, node)
        return replace(view, agent_trouble=trouble) if trouble else view

    def _empty_view(self, node: str) -> NodeView:
        if node not in self._empty_views:
            self._empty_views[node] = views.empty_view(node, self.nodes.get(node), self.gpu_nodes.get(node), self.rules)
        return self._empty_views[node]

    def _loads(self, holder: Holder, node: str) -> Loads:
        recorded = self.held_by[holder]
        outcomes = [_charge(recorded, node)]
        if written := self._unconfirmed.get(holder):
            outcomes.append(_charge([written, *(each for each in recorded if key_of(each) != key_of(written))], node))
        if (hold := self.holds.get(holder)) and hold.node == node:
            outcomes.append(charging.charge(hold.grants))
        return charging.peak(outcomes)

    def _vacated(self, node: str) -> dict[Holder, Loads]:
        """Apart from a reservation's other holdings, because it can never plan to reuse these."""
        return {
            holder_of(each): charging.total(
                {held.uuid: charging.load_of(held) for held in old.devices}
                for old in each.status.vacating or ()
                if old.node_name == node
            )
            for each in self.vacating_on[node]
        }

    def _nodes_of(self, holder: Holder) -> set[str | None]:
        allocations = (*self.held_by[holder], self._unconfirmed.get(holder))
        promises = self.holds.get(holder), self.earmarks.get(holder)
        return {each.status.node_name for each in allocations if each} | {each.node for each in promises if each}

    def _forget_sums_on(self, node: str, holder: Holder | None) -> None:
        self._views.pop(node, None)
        self._stale_quota_use.add(node)
        if holder is not None:
            self._stale_holdings.setdefault(node, set()).add(holder)


def _charge(allocations: Iterable[GPUAllocation], node: str) -> Loads:
    grants = [charging.grant_of(each) for each in allocations if each.status.node_name == node]
    return charging.charge(grants) if grants else {}

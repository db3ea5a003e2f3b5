"""What decisions read: the rows, and the sums over them. A device's usage is always a sum, never a running total.

It has no method that changes a row. Nothing awaits while it is read, so it need not be a copy.
"""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import replace

from gpuslice_crds import charging, names
from gpuslice_crds.allocation import GPUAllocation
from gpuslice_crds.charging import Loads
from gpuslice_kube import kinds
from gpuslice_operator.ledger import unrecorded, views
from gpuslice_operator.ledger.keys import Holder, PodKey, holder_of, key_of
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
                table.put_requested(node, source.requested_host(node))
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
        return {key for key, pod in pods if pod is None or pod.deleting or pod.ended}

    def requested_totals(self, node: str, without: Collection[Holder] = ()) -> Counter[str]:
        """What the node's pods, and those that are on their way to it, count against its totals."""
        promised = (self.pods.get(each.holder) for each in self._promises_on(node) if isinstance(each.holder, PodKey))
        pods = (*self.device_pods_on[node], *(pod for pod in promised if pod and pod.node is None))
        counted = [pod.totals for pod in pods if not without or pod.key not in without]
        return +Counter({total: sum([each.get(total, 0) for each in counted]) for total in names.TOTALS})

    def requested_host(self, node: str) -> Host:
        arriving = (self.pods.get(hold.holder) for hold in self._holds_on[node] if isinstance(hold.holder, PodKey))
        pods = (*self._pods_on[node], *(pod for pod in arriving if pod and pod.node is None))
        return Host._make(map(sum, zip(NO_HOST, *(pod.host for pod in pods), strict=True)))

    # Namespaces

    def quota_use(self, namespace: str) -> Counter[str]:
        """By ResourceQuota key."""
        used: Counter[str] = Counter()
        for on_node in self.quota_use_by_namespace().get(namespace, {}).values():
            for key, amount in on_node.items():
                used[key] += amount
        return used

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

    def allowances(self, holder: Holder) -> tuple[Allowance, ...]:
        if holder.namespace not in self.quotas_in:
            return ()
        used, own, recorded = self.quota_use(holder.namespace), Counter[str](), Counter[str]()
        for node in filter(None, self._nodes_of(holder)):
            devices = self._empty_view(node).devices
            own.update(allowance.counted(devices, self.holdings_on(node).get(holder, {})))
            recorded.update(allowance.counted(devices, _charge(self.held_by[holder], node)))
        return tuple(
            Allowance(quota.name, key, limit, used[key] - own[key], recorded[key], quota.spelt.get(key, key))
            for quota in self.quotas_in[holder.namespace]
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

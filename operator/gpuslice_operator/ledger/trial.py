"""A what-if: a snapshot in which promises can be made and holders removed, with no effect on the ledger."""

from collections import Counter
from collections.abc import Collection, Iterable

from gpuslice_crds.charging import Loads
from gpuslice_operator.ledger.keys import Holder
from gpuslice_operator.ledger.promises import Earmark, Hold
from gpuslice_operator.ledger.snapshot import Snapshot
from gpuslice_operator.placement.fleet import Host, NodeView
from gpuslice_operator.placement.table import FleetTable


class Trial(Snapshot):
    """It works out only the nodes that it has changed. Its base, which may be a trial too, must stay as it is."""

    def __init__(self, base: Snapshot) -> None:
        vars(self).update(vars(base))
        self._base = base
        self.roll_back()

    def roll_back(self) -> None:
        base = self._base
        self.holds, (self._holds_on,) = base.holds.copy()
        self.earmarks, (self.earmarks_on, self.earmarks_against, self.vacancies_of) = base.earmarks.copy()
        self.moves_left = base.moves_left
        self._removed: frozenset[Holder] = base._removed if isinstance(base, Trial) else frozenset()
        self._views, self._holdings, self._quota_use = {}, {}, {}
        self._stale_holdings, self._stale_quota_use = {}, set()

    def set_hold(self, holder: Holder, hold: Hold | None) -> None:
        self._change(holder, (each.node for each in (self.holds.put(holder, hold), hold) if each))

    def set_earmark(self, holder: Holder, earmark: Earmark | None) -> None:
        if (old := self.earmarks.put(holder, earmark)) != earmark:
            self._change(holder, (each.node for each in (old, earmark) if each))

    def remove(self, holder: Holder) -> None:
        """As if it had ended, and all that it holds had been released."""
        self._removed |= {holder}
        self._change(holder, filter(None, self._nodes_of(holder)))
        self.set_hold(holder, None)
        self.set_earmark(holder, None)

    def _change(self, holder: Holder, nodes: Iterable[str]) -> None:
        for node in nodes:
            if node not in self._holdings:
                self._holdings[node] = dict(self._base.holdings_on(node))
            self._forget_sums_on(node, holder)

    def our_nodes(self) -> frozenset[str]:
        return self._base.our_nodes()

    def view(self, node: str, without: Collection[Holder] = ()) -> NodeView:
        return super().view(node, without) if node in self._holdings else self._base.view(node, without)

    def holdings_on(self, node: str) -> dict[Holder, Loads]:
        return super().holdings_on(node) if node in self._holdings else self._base.holdings_on(node)

    def requested_totals(self, node: str, without: Collection[Holder] = ()) -> Counter[str]:
        return super().requested_totals(node, self._removed.union(without))

    def requested_host(self, node: str, without: Collection[Holder] = ()) -> Host:
        return super().requested_host(node, self._removed.union(without))

    def quota_use_by_namespace(self) -> dict[str, dict[str, Counter[str]]]:
        if not self._quota_use:
            self._quota_use = {name: dict(by_node) for name, by_node in self._base.quota_use_by_namespace().items()}
            self._stale_quota_use = set(self._holdings)
        return super().quota_use_by_namespace()

    def _tabulate(self, source: Snapshot, without: Collection[Holder], differing: Iterable[str]) -> FleetTable:
        return self._base._tabulate(source, without, {*differing, *self._holdings})

    def _loads(self, holder: Holder, node: str) -> Loads:
        return {} if holder in self._removed else super()._loads(holder, node)

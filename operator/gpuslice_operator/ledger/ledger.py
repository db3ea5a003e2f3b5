"""The ledger: a store whose sums are kept until a row under them changes."""

from gpuslice_operator.ledger.keys import GangKey, Holder
from gpuslice_operator.ledger.snapshot import Snapshot
from gpuslice_operator.ledger.store import Store


class Ledger(Snapshot, Store):
    def _machine_changed(self, node: str) -> None:
        self._empty_views.pop(node, None)
        self._last_views.pop(node, None)
        if self._ours is not None and (node in self._ours) != (node in self.gpu_nodes and self.is_ours(node)):
            self._ours = None
        self._softly_tainted.discard(node)
        if self.is_ours(node) and any(taint.effect == "PreferNoSchedule" for taint in self.nodes[node].taints):
            self._softly_tainted.add(node)

    def _holdings_changed(self, node: str, holder: Holder | None) -> None:
        self._forget_sums_on(node, holder)
        self._stale_rows.add(node)
        if len(self._stale_holdings.get(node, ())) > 1000:  # A replica that stands by is never asked.
            self.holdings_on(node)

    def _host_use_changed(self, node: str) -> None:
        self._stale_rows.add(node)

    def _gang_changed(self, key: GangKey) -> None:
        self._gangs.pop(key, None)

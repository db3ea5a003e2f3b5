"""What a holder needs, and what it is offered."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from gpuslice_crds.allocation import AllocationSpec
from gpuslice_operator.ledger.keys import Holder
from gpuslice_operator.ledger.ledger import Hold, Ledger
from gpuslice_operator.placement.demand import Demand
from gpuslice_operator.placement.explain import explain
from gpuslice_operator.placement.fleet import NodeView, Why
from gpuslice_operator.placement.place import place
from gpuslice_operator.placement.policies import Policy


@dataclass(frozen=True)
class Offer:
    holds: tuple[Hold, ...]
    nodes: tuple[str, ...]
    """Every node that would do, the held one first."""


@dataclass(frozen=True)
class Need:
    """Room that must be found."""

    holder: Holder
    demand: Demand
    asked: Mapping[str, AllocationSpec]
    """As in Hold. The demand may be narrower, to keep devices that are already held."""
    nodes: Collection[str] | None = None
    """Where it may be; None for any of our nodes."""
    on_behalf_of: Holder | None = None
    """The pod that a reservation is moved for, which is promised its turn in the same step."""

    def offer(self, ledger: Ledger, policy: Policy, within: Collection[str] | None = None) -> Offer | None:
        placements = place(self.demand, self._views(ledger, within), policy)
        if not placements:
            return None
        best = placements[0]
        holds = (Hold(self.holder, best.node, best.grants, self.asked),)
        if self.on_behalf_of:
            return Offer((*holds, Hold(self.on_behalf_of, best.node, ())), (best.node,))
        return Offer(holds, tuple(placement.node for placement in placements))

    def why_not(self, ledger: Ledger) -> Why:
        return explain(self.demand, self._views(ledger, None))

    def _views(self, ledger: Ledger, within: Collection[str] | None) -> list[NodeView]:
        if within is None:
            nodes = ledger.our_nodes() if self.nodes is None else self.nodes
        else:
            nodes = [node for node in within if self.nodes is None or node in self.nodes]
        return [ledger.view(node, without=self.holder) for node in nodes]


Claim = Need | Offer | Why | None
"""A holder needs room; or can go ahead with no new room; or is blocked by something else; or wants nothing."""

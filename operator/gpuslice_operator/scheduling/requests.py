"""What a holder wants, and what it is offered."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from gpuslice_crds.allocation import AllocationSpec
from gpuslice_operator.ledger.keys import Holder
from gpuslice_operator.ledger.promises import Hold
from gpuslice_operator.ledger.snapshot import Snapshot
from gpuslice_operator.placement import counteroffer, shortlist
from gpuslice_operator.placement.demand import Demand
from gpuslice_operator.placement.explain import explain
from gpuslice_operator.placement.fleet import Why
from gpuslice_operator.placement.place import Placer, nodes_with_room


@dataclass(frozen=True)
class Offer:
    holds: tuple[Hold, ...]
    nodes: tuple[str, ...]
    """The nodes that the scheduler may choose from, the held one first."""


@dataclass(frozen=True)
class Request:
    """Room that must be found."""

    holder: Holder
    demand: Demand
    asked: Mapping[str, AllocationSpec]
    """As in Hold. The demand may be narrower, to keep devices that are already held."""
    nodes: Collection[str] | None = None
    """Where it may be; None for any of our nodes."""
    on_behalf_of: Holder | None = None
    """The pod that a reservation is moved for, which is promised its turn in the same step."""
    may_borrow: bool = True

    def offer(
        self, ledger: Snapshot, placer: Placer, within: Collection[str] | None = None, ignoring: Collection[Holder] = ()
    ) -> Offer | None:
        """`ignoring` are holders whose earmarks do not bind this one."""
        table = ledger.fleet([self.holder, *ignoring])
        best = placer.place(self.within_quota(ledger, ignoring), table, table.rows_of(self.places(ledger, within)))
        if best is None:
            return None
        turn = (Hold(self.on_behalf_of, best.node, ()),) if self.on_behalf_of else ()
        return Offer((Hold(self.holder, best.node, best.grants, self.asked), *turn), (best.node,))

    def nodes_with_room(
        self, ledger: Snapshot, heeding_quota: bool = True, ignoring: Collection[Holder] = ()
    ) -> list[str]:
        demand = self.within_quota(ledger, ignoring) if heeding_quota else self.demand
        table = ledger.fleet([self.holder, *ignoring])
        return nodes_with_room(demand, table, table.rows_of(self.places(ledger)))

    def why_not(self, ledger: Snapshot, ignoring: Collection[Holder] = ()) -> Why:
        demand, places = self.within_quota(ledger, ignoring), self.places(ledger)
        table = ledger.fleet([self.holder, *ignoring])
        closest, count = shortlist.closest(demand, table, table.rows_of(places))
        why = explain(demand, closest or [ledger.view(node) for node in sorted(places)[:1]], count)
        smaller = None if ledger.short_gang_of(self.holder) else counteroffer.to(demand, closest)
        return Why(why.reason, why.message + smaller.tag) if smaller else why

    def minding_host(self, ledger: Snapshot) -> "Request":
        """For a plan that the scheduler has yet to check. A pod that has its node has its CPUs."""
        pod = ledger.pod_of(self.holder)
        return replace(self, demand=replace(self.demand, minds_host=True)) if pod and pod.node is None else self

    def within_quota(self, ledger: Snapshot, ignoring: Collection[Holder] = ()) -> Demand:
        allowances = ledger.allowances(self.holder, ignoring, self.may_borrow) if self.demand.asks else ()
        return replace(self.demand, allowances=allowances) if allowances else self.demand

    def places(self, ledger: Snapshot, within: Collection[str] | None = None) -> Collection[str]:
        allowed = ledger.our_nodes() if self.nodes is None else self.nodes
        return allowed if within is None else [node for node in within if node in allowed]


Want = Request | Offer | Why | None
"""A holder needs room; or can go ahead with no new room; or is blocked by something else; or wants nothing."""

"""Placement's one entry point."""

from collections.abc import Sequence

from gpuslice_operator.placement import search
from gpuslice_operator.placement.demand import Demand, Placement
from gpuslice_operator.placement.fleet import NodeView
from gpuslice_operator.placement.policies import NAMED, Combined, Policy


def place(demand: Demand, nodes: Sequence[NodeView], policy: Policy) -> list[Placement]:
    """A placement for each node that has room, the best first. When there is none, `explain` says why."""
    spec = demand.asks[0].spec
    policy = Combined(NAMED.get(spec.node_policy or "", policy), NAMED.get(spec.device_policy or "", policy))
    placements = (search.fit(demand, node, policy) for node in nodes)
    return sorted(filter(None, placements), key=lambda placement: (placement.cost, placement.node))

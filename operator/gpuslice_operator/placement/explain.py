"""Why a demand fits nowhere: `diagnosis` finds it, and `wording` says it."""

from collections.abc import Sequence

from gpuslice_operator.placement import diagnosis, wording
from gpuslice_operator.placement.demand import Demand
from gpuslice_operator.placement.fleet import NodeView, Why


def explain(demand: Demand, nodes: Sequence[NodeView], standing_for: int = 0) -> Why:
    """`nodes` may be a shortlist that stands for more."""
    return wording.about_lack(diagnosis.lack_of(demand, nodes, standing_for), demand)


def never_fits(demand: Demand, nodes: Sequence[NodeView]) -> Why | None:
    """Why no amount of waiting would help on these nodes; None if it might."""
    return wording.about_lack(never, demand) if (never := diagnosis.lasting_lack_of(demand, nodes)) else None

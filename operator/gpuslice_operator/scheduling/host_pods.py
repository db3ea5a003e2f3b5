"""Where a pod goes that asks for no device, in a cluster that has opted in."""

from collections.abc import Collection

from gpuslice_operator.ledger.promises import Hold
from gpuslice_operator.ledger.records import PodRecord
from gpuslice_operator.ledger.snapshot import Snapshot
from gpuslice_operator.placement.demand import Demand
from gpuslice_operator.placement.place import Placer
from gpuslice_operator.scheduling.verdicts import Place, Wait


def verdict_on(
    ledger: Snapshot, pod: PodRecord, candidates: Collection[str], placer: Placer
) -> tuple[Place | Wait, tuple[str, ...]]:
    """With the nodes from which the scheduler chooses by its usual scores. A hold counts the pod's CPUs until then."""
    ours = ledger.our_nodes()
    others = tuple(node for node in candidates if node not in ours)
    if pod.has_preferences or not candidates:
        return Wait(pod.key), tuple(candidates)
    if others:
        return Wait(pod.key), others
    table = ledger.fleet([pod.key])
    node = placer.place_host_only(Demand((), host=pod.host), table, table.rows_of(candidates))
    return Place(pod.key, (Hold(pod.key, node, ()),)), (node,)

"""Routes a key to its reconciler."""

from gpuslice_operator.claims.broker import Broker
from gpuslice_operator.ledger.keys import AllocationKey, Key, PodKey
from gpuslice_operator.reconcilers import nodes, pods, reservations
from gpuslice_operator.reconcilers.steps import Step


def next_step(broker: Broker, key: Key, now: float) -> Step | None:
    """The broker must have settled, so that its holds are current."""
    if isinstance(key, PodKey):
        return pods.next_step(broker, key, now)
    if isinstance(key, AllocationKey):
        return reservations.next_step(broker, key, now)
    return nodes.next_step(broker.ledger, key.name, now)

"""Routes a key to its reconciler."""

from gpuslice_operator.ledger.keys import AllocationKey, Key, PodKey, QuotaKey
from gpuslice_operator.ledger.versions import Ref
from gpuslice_operator.reconcilers import nodes, pods, reservations
from gpuslice_operator.reconcilers.steps import Step, WarnAboutQuota
from gpuslice_operator.scheduling.broker import Broker


def next_step(broker: Broker, key: Key, now: float) -> Step | None:
    """The broker must have settled, so that its holds are current."""
    if broker.defers(key):
        return None
    if isinstance(key, PodKey):
        return pods.next_step(broker, key, now)
    if isinstance(key, AllocationKey):
        return reservations.next_step(broker, key, now)
    if isinstance(key, QuotaKey):
        quota = broker.ledger.quotas.get(key)
        if quota is None or quota.problem is None or (quota.uid, quota.problem) in broker.ledger.warned:
            return None
        return WarnAboutQuota(Ref(key.namespace, key.name, quota.uid), quota.problem)
    return nodes.next_step(broker.ledger, key.name, now)

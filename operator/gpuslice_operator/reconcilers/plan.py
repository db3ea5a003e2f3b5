"""Routes a key to its reconciler."""

from gpuslice_operator.ledger import ties
from gpuslice_operator.ledger.keys import AllocationKey, ClaimKey, Key, NamespaceKey, PodKey, QuotaKey, VacancyKey
from gpuslice_operator.ledger.versions import Ref
from gpuslice_operator.reconcilers import claims, nodes, pods, quotas, reservations
from gpuslice_operator.reconcilers.steps import ReadReplicas, Step, WarnAboutNamespace
from gpuslice_operator.scheduling.broker import Broker


def next_step(broker: Broker, key: Key, now: float) -> Step | None:
    """The broker must have settled, so that its holds are current."""
    if broker.defers(key):
        return None
    if isinstance(key, PodKey):
        return pods.next_step(broker, key, now)
    if isinstance(key, AllocationKey):
        return reservations.next_step(broker, key, now)
    if isinstance(key, ClaimKey):
        return claims.next_step(broker.ledger, key)
    if isinstance(key, QuotaKey):
        return quotas.next_step(broker.ledger, key)
    if isinstance(key, NamespaceKey):
        record = broker.ledger.namespaces.get(key.namespace)
        if record is None or record.problem is None or (record.uid, record.problem) in broker.ledger.warned:
            return None
        return WarnAboutNamespace(Ref(key.namespace, key.namespace, record.uid), record.problem)
    if isinstance(key, VacancyKey):
        vacancy = earmark.vacancy if (earmark := broker.ledger.earmarks.get(key)) else None
        is_unread = vacancy and vacancy.lineage in broker.ledger.unread and vacancy.lineage.kind in ties.WORKLOADS
        return ReadReplicas(vacancy.lineage) if vacancy and is_unread else None
    return nodes.next_step(broker.ledger, key.name, now)

"""What a ResourceQuota is told: which of its keys cap nothing, and how much of the others is held."""

from gpuslice_crds import quantity
from gpuslice_operator.ledger.keys import QuotaKey
from gpuslice_operator.ledger.ledger import Ledger
from gpuslice_operator.ledger.quota_status import QuotaStatus
from gpuslice_operator.ledger.versions import Ref
from gpuslice_operator.reconcilers.steps import ShowQuotaUse, Step, WarnAboutQuota


def next_step(ledger: Ledger, key: QuotaKey) -> Step | None:
    quota, status = ledger.quotas.get(key), ledger.quota_statuses.get(key)
    if quota is None:
        return None
    ref = Ref(key.namespace, key.name, quota.uid)
    if quota.problem and (quota.uid, quota.problem) not in ledger.warned:
        return WarnAboutQuota(ref, quota.problem)
    if status is None:
        return None
    # A quota that is ignored shows nothing, since a figure would say that it counts.
    used = _corrections(ledger, key.namespace, status) if quota.limits else dict.fromkeys(status.used)
    return ShowQuotaUse(ref, status.version, used) if used else None


def _corrections(ledger: Ledger, namespace: str, status: QuotaStatus) -> dict[str, str]:
    held = ledger.recorded_quota_use(namespace)
    readings = {written: gauge.reading(held[gauge.key]) for written, gauge in status.gauges.items()}
    return {written: text for written, text in readings.items() if not _is_same(status.used.get(written), text)}


def _is_same(shown: str | None, text: str) -> bool:
    """The API server stores `8000` as `8k`, and `1024Mi` as `1Gi`."""
    try:
        return shown is not None and quantity.parse(shown) == quantity.parse(text)
    except ValueError:
        return False

"""What a ResourceQuota's `status.used` shows of our keys.

Kubernetes counts no `limits.` key of an extended resource. Its controller and its admission both copy such a key's
figure into what they write, and never read it. A `requests.` key is theirs: they count it anew, and refuse pods by it.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from gpuslice_crds.base import Json
from gpuslice_operator.dialects.request import Options
from gpuslice_operator.ledger.quotas import Gauge, gauges_of


@dataclass(frozen=True, slots=True)
class QuotaStatus:
    version: str
    gauges: Mapping[str, Gauge]
    """By the key as the quota writes it."""
    used: Mapping[str, str]
    """What the status has under those keys."""


def quota_status(quota: Json, options: Options) -> QuotaStatus | None:
    """A key counts once Kubernetes has put it into `status.hard`. An earlier write would get in the way of that."""
    status = quota.get("status") or {}
    hard, used = status.get("hard") or {}, status.get("used") or {}
    gauges = {written: gauge for written, gauge in gauges_of(quota, options).items() if written in hard}
    shown = {written: str(used[written]) for written in gauges if written in used}
    return QuotaStatus(quota["metadata"]["resourceVersion"], gauges, shown) if gauges else None

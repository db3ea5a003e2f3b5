"""What the operator keeps of a ResourceQuota: the keys that Kubernetes itself accepts and ignores."""

from collections.abc import Mapping
from dataclasses import dataclass

from gpuslice_crds import ascend, quantity
from gpuslice_crds.base import Json
from gpuslice_operator.dialects.request import Options
from gpuslice_operator.ledger.keys import QuotaKey
from gpuslice_operator.placement import allowance

_SURELY_BYTES = 10**9
"""A plain number is MiB, and a large fleet has millions of those. From `1G` on it can only be a size."""


@dataclass(frozen=True, slots=True)
class QuotaRecord:
    key: QuotaKey
    uid: str
    limits: Mapping[str, int]
    """In MiB or percent; empty if the quota is ignored."""
    problem: str | None
    """Why it is."""

    @property
    def name(self) -> str:
        return self.key.name


def quota_record(quota: Json, options: Options) -> QuotaRecord | None:
    metadata, spec = quota["metadata"], quota.get("spec") or {}
    limits: dict[str, int] = {}
    for written, text in (spec.get("hard") or {}).items():
        if (key := _current_name(written)) in allowance.KEYS:
            limit = _limit(key, str(text), options)
            limits[key] = min(limit, limits.get(key, limit))
    if not limits:
        return None
    problem = None
    if spec.get("scopes") or spec.get("scopeSelector"):
        problem = f"gpuslice ignores {', '.join(sorted(limits))} in a quota that has scopes; move them to one with none"
    return QuotaRecord(
        QuotaKey(metadata["namespace"], metadata["name"]), metadata["uid"], {} if problem else limits, problem
    )


def _current_name(key: str) -> str:
    for old, chip in ascend.OLD_WORDS.items():
        key = key.replace(f"/{old}-", f"/{chip.word}-")
    return key


def _limit(key: str, text: str, options: Options) -> int:
    value = quantity.parse(text)
    if key in allowance.MEMORY_KEYS and (text.endswith("i") or value >= _SURELY_BYTES):
        return int(value / quantity.MIB)
    return int(value * (options.hami_memory_factor if key == allowance.GPU_MEMORY else 1))

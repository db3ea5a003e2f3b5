"""The report for a period: hours held and used, their cost, and where the data have gaps. No I/O."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from pydantic import Field

from gpuslice_cli.admin.picture import Picture
from gpuslice_cli.usage.groups import By, Group, Reported
from gpuslice_cli.usage.history import Card, History, Slice, Span
from gpuslice_crds import pods
from gpuslice_crds.base import timestamp
from gpuslice_operator.ledger.keys import AllocationKey
from gpuslice_operator.placement import matching

Prices = Mapping[str, float]
"""Per hour of a whole card, by words of its model."""

_HOUR, _GIB = 3600, 2**30


class Hours(Reported):
    held_gib_hours: float = Field(serialization_alias="heldGiBHours")
    used_gib_hours: float | None = Field(serialization_alias="usedGiBHours")
    held_gpu_hours: float = Field(serialization_alias="heldGPUHours")
    """By the larger of a slice's share of its card's memory and of its compute."""
    used_gpu_hours: float | None = Field(serialization_alias="usedGPUHours")
    """For how long the cards computed for it."""
    cost: float | None
    """None unless all its cards have a price."""
    gap_hours: float
    """The longest that one of its slices lacks data for."""
    gap_gib_hours: float = Field(serialization_alias="gapGiBHours")
    """What the slices that were seen before and after a gap held meanwhile. No other figure includes it."""
    gap_gpu_hours: float = Field(serialization_alias="gapGPUHours")
    gap_cost: float | None


class Row(Hours, Group):
    pass


class Gap(Reported):
    start: str
    end: str
    hours: float
    nodes: tuple[str, ...] | None
    """None for all."""


class Bill(Reported):
    by: str
    start: str
    end: str
    resolution_seconds: int
    rows: tuple[Row, ...]
    total: Hours
    gaps: tuple[Gap, ...]
    prices: dict[str, float]
    """By each model that has one."""
    unpriced: tuple[str, ...]
    warnings: tuple[str, ...] = ()


def bill(history: History, picture: Picture, by: By, prices: Prices) -> Bill:
    slices = [each for each in history.slices.values() if "memory_held" in each.sums and each.uuid in history.cards]
    models = sorted({history.cards[each.uuid].model for each in slices})
    priced = {model: price for model in models if (price := price_of(model, prices)) is not None}
    gaps = {node: list(_between(spans, history.period)) for node, spans in history.seen.items()}
    sums = [_sums(each, history.cards[each.uuid], gaps, priced, history.cell_seconds) for each in slices]
    grouped: dict[Group, list[Mapping[str, float]]] = defaultdict(list)
    for group, own in zip(_groups(slices, history, picture, by), sums, strict=True):
        grouped[group].append(own)
    rows = [Row(**dict(group), **dict(_hours(own, bool(prices)))) for group, own in grouped.items()]
    rows.sort(key=lambda e: ((e.used_gib_hours or 0) - e.held_gib_hours, e.namespace or "", e.workload or ""))
    return Bill(
        by=str(by),
        start=timestamp(history.period.start),
        end=timestamp(history.period.end),
        resolution_seconds=history.cell_seconds,
        rows=tuple(rows),
        total=_hours(sums, bool(prices)),
        gaps=tuple(_gaps(history, slices, gaps)),
        prices=priced,
        unpriced=tuple(model for model in models if prices and model not in priced),
    )


def price_of(model: str, prices: Prices) -> float | None:
    """Of several that match, the one that says the most: `A100 80GB` before `A100`."""
    matches = [words for words in prices if matching.names_model((words,), None, model)]
    return prices[max(matches, key=len)] if matches else None


def _groups(slices: Iterable[Slice], history: History, picture: Picture, by: By) -> Iterator[Group]:
    live = {(key.namespace, pod["metadata"]["name"]): pod for key, pod in picture.pod_bodies.items()}
    siblings = {(namespace, pods.workload_of(pod)): pod for (namespace, _), pod in live.items()}
    for each in slices:
        pod = live.get((each.namespace, each.pod))
        known = f"pod/{each.pod}" if each.pod else f"gpuallocation/{each.allocation}"
        workload = each.workload or (pods.workload_of(pod) if pod else known)
        reservation = (
            None if each.pod else picture.ledger.allocations.get(AllocationKey(each.namespace, each.allocation))
        )
        recorded, kin = (
            history.pod_labels.get((each.namespace, each.pod)),
            pod or siblings.get((each.namespace, workload)),
        )
        labels = (
            {by.key: recorded} if recorded else {},
            reservation.metadata.labels if reservation else {},
            (kin["metadata"].get("labels") or {}) if kin else {},
            picture.namespace_labels.get(each.namespace, {}),
        )
        yield by.group(each.namespace, workload, labels)


def _sums(held: Slice, card: Card, gaps: Mapping[str, Sequence[Span]], prices: Prices, cell: int) -> dict[str, float]:
    """By the fields of Hours; without those that are unknown."""
    gib_hours = held.sums["memory_held"] / _GIB / _HOUR
    share_seconds = held.sums["memory_held"] / card.bytes if card.bytes else 0
    gpu_hours = max(share_seconds, held.sums.get("compute_held", 0)) / _HOUR
    missing = sum(gap.seconds for gap in gaps[card.node] if held.first <= gap.start and gap.end < held.last)
    in_gaps = missing / (held.last - held.first + cell - missing)
    sums = {
        "held_gib_hours": gib_hours,
        "held_gpu_hours": gpu_hours,
        "gap_hours": missing / _HOUR,
        "gap_gib_hours": gib_hours * in_gaps,
        "gap_gpu_hours": gpu_hours * in_gaps,
    }
    if "memory_used" in held.sums:
        sums["used_gib_hours"] = held.sums["memory_used"] / _GIB / _HOUR
    if "compute_used" in held.sums:
        sums["used_gpu_hours"] = held.sums["compute_used"] / _HOUR
    if (price := prices.get(card.model)) is not None:
        sums |= {"cost": gpu_hours * price, "gap_cost": gpu_hours * in_gaps * price}
    return sums


def _hours(slices: Sequence[Mapping[str, float]], has_prices: bool) -> Hours:
    total: dict[str, float | None] = {
        name: round(math.fsum(each.get(name, 0) for each in slices), 4) for name in Hours.model_fields
    }
    known = Counter(name for each in slices for name in each)
    total |= {name: None for name in ("used_gib_hours", "used_gpu_hours") if not known[name]}
    total |= {name: None for name in ("cost", "gap_cost") if known[name] < len(slices) or not has_prices}
    total["gap_hours"] = round(max((each["gap_hours"] for each in slices), default=0), 4)
    return Hours.model_validate(total)


def _gaps(history: History, slices: Iterable[Slice], of_nodes: Mapping[str, Sequence[Span]]) -> Iterator[Gap]:
    """Those of all nodes; and of a single node between its first data and its last, as it may have come or gone."""
    everywhere = list(_between(sorted(span for spans in history.seen.values() for span in spans), history.period))
    nodes_in: dict[Span, list[str] | None] = dict.fromkeys(everywhere)
    for node in sorted({history.cards[each.uuid].node for each in slices}):
        for gap in of_nodes[node]:
            if gap not in everywhere and history.period.start < gap.start and gap.end < history.period.end:
                nodes_in[gap] = [*(nodes_in.get(gap) or ()), node]
    for gap, nodes in sorted(nodes_in.items()):
        hours = round(gap.seconds / _HOUR, 4)
        yield Gap(
            start=timestamp(gap.start), end=timestamp(gap.end), hours=hours, nodes=tuple(nodes) if nodes else None
        )


def _between(spans: Sequence[Span], period: Span) -> Iterator[Span]:
    """The parts of the period that no span covers. They are in order, and may overlap."""
    reached = period.start
    for span in (*spans, Span(period.end, period.end)):
        if span.start > reached:
            yield Span(reached, span.start)
        reached = max(reached, span.end)

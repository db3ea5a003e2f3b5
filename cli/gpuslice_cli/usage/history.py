"""Reads from Prometheus what each slice held and used over a period.

The period is cut into cells. In each, a slice's samples are added up and divided by the number of its device's samples.
That gives its mean whatever the scrape interval, also if it lived for only a part of the cell or was scraped twice. A
cell in which the device has no sample is a gap.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from gpuslice_cli.usage.prometheus import Prometheus, matching

_DEVICE = "gpuslice_device_memory_capacity_bytes"
_MOST_CELLS = 8640
"""A month in cells of five minutes."""
_CELLS_A_QUERY = 288
"""With 10,000 slices that stays well within the samples that Prometheus lets one query load."""
_FIRST_GUESS_SECONDS = 600
_TREND_POINTS = 240
_SLICE_LABELS = "namespace, allocation, uuid"
# The second of each pair is all that an agent from before the `slice` series had. Containers that share a reservation
# each show all that it holds.
_MEASURES = {
    "memory_held": ("slice_memory_held_bytes", "container_memory_allocated_bytes", "max"),
    "memory_used": ("slice_memory_used_bytes", "container_memory_used_bytes", "sum"),
    "compute_held": ("slice_compute_held_ratio", "container_compute_allocated_ratio", "max"),
    "compute_used": ("slice_compute_used_ratio", "container_compute_used_ratio", "sum"),
}


class Span(NamedTuple):
    start: float
    end: float

    @property
    def seconds(self) -> float:
        return self.end - self.start


class Card(NamedTuple):
    node: str
    model: str
    bytes: float


@dataclass
class Slice:
    """One allocation on one device."""

    namespace: str
    allocation: str
    uuid: str
    workload: str = ""
    pod: str = ""
    sums: dict[str, float] = field(default_factory=dict)
    """By measure: byte-seconds, or seconds of the device. One that was never measured is left out."""
    first: float = math.inf
    last: float = -math.inf
    """The ends of the first and the last cell in which it was seen."""


@dataclass
class History:
    period: Span
    cell_seconds: int
    cards: dict[str, Card] = field(default_factory=dict)
    slices: dict[tuple[str, str, str], Slice] = field(default_factory=dict)
    seen: dict[str, list[Span]] = field(default_factory=lambda: defaultdict(list))
    """By node: when there are data."""
    pod_labels: dict[tuple[str, str], str] = field(default_factory=dict)
    """The values of the label that was asked for, by namespace and pod."""


async def read(prometheus: Prometheus, period: Span, namespace: str, label: str = "") -> History:
    """`namespace` is empty for all."""
    extent, cell = await _survey(prometheus, period)
    history = History(period, cell)
    for span, width in _batches(extent, cell) if extent else ():
        await _read_batch(prometheus, history, span, width, matching(namespace=namespace))
        if label:
            await _read_labels(prometheus, history, span, namespace, label)
    return history


async def trend(prometheus: Prometheus, period: Span, namespace: str) -> list[tuple[int, float | None, float | None]]:
    """Times, each with the bytes held and used just before it. They are None in a gap."""
    step = math.ceil(period.seconds / _TREND_POINTS)
    window, times = f"[{_range(min(max(step, 120), 300))}]", range(int(period.end), int(period.start), -step)[::-1]

    async def points(expression: str) -> dict[float, float]:
        found = await prometheus.over(expression, times[0], period.end, step)
        return dict(found[0].points) if found else {}

    seen = await points(f"count(count_over_time({_DEVICE}{window}))")
    held, used = [
        await points(f"sum({_mean(measure, matching(namespace=namespace), window)})")
        for measure in ("memory_held", "memory_used")
    ]
    return [
        (at, held.get(at, 0), used.get(at, None if at in held else 0)) if at in seen else (at, None, None)
        for at in times
    ]


async def _survey(prometheus: Prometheus, period: Span) -> tuple[Span | None, int]:
    """The part of the period that has data, and a cell for it.

    That is as short as their number allows, but about twice the scrape interval, or it would find gaps where none is.
    """
    extent, cell = period, max(_FIRST_GUESS_SECONDS, math.ceil(period.seconds / _MOST_CELLS))
    while True:
        counts = f"max(count_over_time({_DEVICE}[{cell}s]))"
        found = await prometheus.over(counts, extent.end - (extent.seconds - 1) // cell * cell, extent.end, cell)
        if not found:
            return None, cell
        points = found[0].points
        extent = Span(max(extent.start, int(points[0][0]) - cell), int(points[-1][0]))
        needed = math.ceil(max(extent.seconds / _MOST_CELLS, 2 * cell / max(count for _, count in points)))
        if needed > cell / 2:
            return extent, needed
        cell = needed


def _batches(period: Span, cell: int) -> Iterator[tuple[Span, int]]:
    """Each with the width of its cells. The oldest cell takes up what is left over."""
    count, rest = divmod(int(period.seconds), cell)
    first = min(cell + rest, int(period.seconds))
    yield Span(period.start, period.start + first), first
    for at in range(1, count, _CELLS_A_QUERY):
        start = period.start + rest + at * cell
        yield Span(start, start + min(_CELLS_A_QUERY, count - at) * cell), cell


async def _read_batch(prometheus: Prometheus, history: History, span: Span, cell: int, selector: str) -> None:
    seen = f"count by (node) (count_over_time({_DEVICE}[{_range(cell)}]))"
    by_node = await prometheus.over(seen, span.start + cell, span.end, cell)
    if not by_node:
        return
    for labels, points in by_node:
        spans = history.seen[labels.get("node", "")]
        for end, _ in points:
            start = spans.pop().start if spans and spans[-1].end >= end - cell else end - cell
            spans.append(Span(start, end))
    cards = f"max by (uuid, node, model) (max_over_time({_DEVICE}[{_range(span.seconds)}]))"
    for labels, size in await prometheus.at(cards, span.end):
        history.cards[labels.get("uuid", "")] = Card(labels.get("node", ""), labels.get("model", ""), size)

    # A subquery steps on multiples of its cell, so it is asked a little later, and looks back by as much.
    shift = int(-span.end % cell)
    each_cell = f"[{_range(cell)}]" + (f" offset {shift}s" if shift else "")

    async def over_cells(function: str, expression: str) -> list[tuple[Slice, float]]:
        query = f"{function}(({expression})[{_range(span.seconds)}:{cell}s])"
        return [(_slice(history, labels), value) for labels, value in await prometheus.at(query, span.end + shift)]

    for measure in _MEASURES:
        for found, total in await over_cells("sum_over_time", _mean(measure, selector, each_cell)):
            found.sums[measure] = found.sums.get(measure, 0) + total * cell
    when = f"{_mean('memory_held', selector, each_cell)} * 0 + time() - {shift}"
    for found, end in await over_cells("min_over_time", when):
        found.first = min(found.first, end)
    for found, end in await over_cells("max_over_time", when):
        found.last = max(found.last, end)
    await _read_names(prometheus, history, span, selector)


def _mean(measure: str, selector: str, each_cell: str) -> str:
    name, older_name, among_containers = _MEASURES[measure]

    def summed(function: str, metric: str, more: str = "") -> str:
        return f"sum by ({_SLICE_LABELS}{more}) ({function}(gpuslice_{metric}{selector}{each_cell}))"

    older = f"{among_containers} by ({_SLICE_LABELS}) ({summed('sum_over_time', older_name, ', pod, container')})"
    is_new = summed("count_over_time", _MEASURES["memory_held"][0])
    samples = f"sum by (uuid) (count_over_time({_DEVICE}{each_cell}))"
    return f"(({summed('sum_over_time', name)} or ({older} unless {is_new})) / on (uuid) group_left {samples})"


async def _read_names(prometheus: Prometheus, history: History, span: Span, selector: str) -> None:
    name, older_name, _ = _MEASURES["memory_held"]
    for metric, labels_kept in ((older_name, "pod, container"), (name, "pod, workload")):
        samples = f"count_over_time(gpuslice_{metric}{selector}[{_range(span.seconds)}])"
        for labels, _ in await prometheus.at(f"count by ({_SLICE_LABELS}, {labels_kept}) ({samples})", span.end):
            found, pod = _slice(history, labels), labels.get("pod", "")
            if workload := labels.get("workload"):
                # An agent names the pod itself while it does not know the pod's owner.
                is_vaguer = workload.startswith("pod/") and found.workload
                found.workload, found.pod = found.workload if is_vaguer else workload, pod
            elif found.allocation.startswith(f"{pod[:170].rstrip('.-')}-{labels.get('container')}-"):
                found.pod = pod


async def _read_labels(prometheus: Prometheus, history: History, span: Span, namespace: str, key: str) -> None:
    """From kube-state-metrics, which alone remembers the labels of a pod that has ended."""
    name = "label_" + re.sub(r"([a-z0-9])([A-Z])", r"\1_\2", re.sub(r"\W", "_", key)).lower()
    samples = f"count_over_time(kube_pod_labels{matching(namespace=namespace)}[{_range(span.seconds)}])"
    for labels, _ in await prometheus.at(f"count by (namespace, pod, {name}) ({samples})", span.end):
        if name in labels:
            history.pod_labels[labels.get("namespace", ""), labels.get("pod", "")] = labels[name]


def _slice(history: History, labels: Mapping[str, str]) -> Slice:
    key = labels.get("namespace", ""), labels.get("allocation", ""), labels.get("uuid", "")
    return history.slices.setdefault(key, Slice(*key))


def _range(seconds: float) -> str:
    """Prometheus 2 includes both ends, and would count a sample on the border twice."""
    return f"{int(seconds * 1000) - 1}ms"

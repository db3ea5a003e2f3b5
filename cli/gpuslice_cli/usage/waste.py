"""The report of what is held now, and how much of it would do. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime

from gpuslice_cli.admin.picture import Picture
from gpuslice_cli.usage import sizing
from gpuslice_cli.usage.groups import By, Group, Reported
from gpuslice_cli.usage.sizing import Request, State
from gpuslice_crds import charging, names, pods
from gpuslice_crds.allocation import GPUAllocation
from gpuslice_operator.ledger.keys import PodKey

Own = Sequence[GPUAllocation]
"""The Bound allocations of one pod, or one reservation."""


class Amounts(Reported):
    """Sums over all slices and their devices."""

    allocated_mib: int
    peak_mib: int | None
    suggested_mib: int | None
    """What would be held with the suggestions, where those without one stay as they are."""
    wasted_mib: int
    """Held, and never used, by the slices that are measured."""
    freed_mib: int
    freed_cards: float | None
    """None for a user who may not read the cards' sizes."""
    unused_mib: int
    """Held by slices that have used nothing at all."""
    unused_cards: float | None
    unmeasured_mib: int
    slices: int
    at_limit: bool
    observed_seconds: int | None
    """The longest for which any of the slices has been measured."""


class Row(Amounts, Group):
    requests: tuple[Request, ...]


class Report(Reported):
    by: str
    headroom_percent: int = sizing.HEADROOM_PERCENT
    rows: tuple[Row, ...]
    total: Amounts


def report(picture: Picture, by: By, now: float, only_namespace: str = "") -> Report:
    ledger = picture.ledger
    keys = (key for key in ledger.held_by.groups() if only_namespace in ("", key.namespace))
    holders = [own for key in keys if (own := [e for e in ledger.held_by[key] if e.status.devices])]
    alike: dict[tuple[object, ...], list[GPUAllocation]] = defaultdict(list)
    grouped: dict[Group, list[Own]] = defaultdict(list)
    for own in holders:
        namespace, workload = own[0].metadata.namespace, workload_of(picture, own[0])
        grouped[by.group(namespace, workload, labels_of(picture, own[0]))].append(own)
        for each in own:
            shape = sizing.asker(picture, each), sizing.asked_mib(each), len(each.status.devices)
            alike[workload, namespace, *shape].append(each)
    requests: dict[str, Request] = {}
    for (workload_name, *_), found in alike.items():
        requests |= dict.fromkeys((e.metadata.uid for e in found), sizing.size(picture, str(workload_name), found))
    sizes = {d.uuid: node.spec.allocatable_mib(d) for node in ledger.gpu_nodes.values() for d in node.status.devices}

    def row(group: Group, members: Sequence[Own]) -> Row:
        own = dict.fromkeys(requests[each.metadata.uid] for member in members for each in member)
        ordered = sorted(own, key=lambda each: (each.namespace, each.workload, each.container or ""))
        return Row(**dict(group), **dict(_amounts(members, requests, card_sizes, now)), requests=tuple(ordered))

    card_sizes = sizes if picture.has_cards else None
    rows = sorted(
        (row(group, members) for group, members in grouped.items()),
        key=lambda e: (-e.wasted_mib, e.peak_mib is None, e.namespace or "", e.workload or "", e.label or ""),
    )
    return Report(by=str(by), rows=tuple(rows), total=_amounts(holders, requests, card_sizes, now))


def workload_of(picture: Picture, allocation: GPUAllocation) -> str:
    if not allocation.pod_uid:
        return f"gpuallocation/{allocation.metadata.name}"
    pod = picture.pod_of(allocation)
    return pods.workload_of(pod) if pod else f"pod/{allocation.metadata.annotations.get(names.POD_NAME)}"


def labels_of(picture: Picture, allocation: GPUAllocation) -> Iterator[Mapping[str, str]]:
    """The most specific first: a reservation's own, those of the pods, and the namespace's."""
    namespace = allocation.metadata.namespace
    if not allocation.pod_uid:
        yield allocation.metadata.labels
    for uid in (allocation.pod_uid or "", *(user.uid for user in allocation.status.pods)):
        if pod := picture.pod_bodies.get(PodKey(namespace, uid)):
            yield pod["metadata"].get("labels") or {}
    yield picture.namespace_labels.get(namespace, {})


def _amounts(
    holders: Sequence[Own], requests: Mapping[str, Request], card_sizes: Mapping[str, int] | None, now: float
) -> Amounts:
    def request(each: GPUAllocation) -> Request:
        return requests[each.metadata.uid]

    def peak(each: GPUAllocation, held: int) -> int:
        return held if (mib := sizing.peak_of(each)) is None else mib

    def suggested(each: GPUAllocation, held: int) -> int:
        mib, asked = request(each).suggested_mib, request(each).allocated_mib
        return held if mib is None else min(held, mib * max(1, held // asked))

    def in_cards(mib: Mapping[str, int]) -> float | None:
        if card_sizes is None:
            return None
        return round(sum(amount / card_sizes[uuid] for uuid, amount in mib.items() if card_sizes.get(uuid)), 2)

    allocations = [each for own in holders for each in own]
    held = _charged(holders, lambda each, held: held)
    measured = held - _charged(holders, lambda each, held: held * (sizing.peak_of(each) is None))
    freed = held - _charged(holders, suggested)
    unused = held - _charged(holders, lambda each, held: held * (request(each).state is not State.UNUSED))
    unmeasured_mib = held.total() - measured.total()
    peak_mib = _charged(holders, peak).total() - unmeasured_mib
    since = [each.status.measured_since for each in allocations if sizing.peak_of(each) is not None]
    oldest = min(filter(None, since), default=None)
    has_suggestion = any(request(each).suggested_mib for each in allocations)
    return Amounts(
        allocated_mib=held.total(),
        peak_mib=peak_mib if since else None,
        suggested_mib=held.total() - freed.total() if has_suggestion else None,
        wasted_mib=max(0, measured.total() - peak_mib),
        freed_mib=freed.total(),
        freed_cards=in_cards(freed),
        unused_mib=unused.total(),
        unused_cards=in_cards(unused),
        unmeasured_mib=unmeasured_mib,
        slices=len(allocations),
        at_limit=any(request(each).state is State.AT_LIMIT for each in allocations),
        observed_seconds=max(0, int(now - datetime.fromisoformat(oldest).timestamp())) if oldest else None,
    )


def _charged(holders: Sequence[Own], amount: Callable[[GPUAllocation, int], int]) -> Counter[str]:
    """The MiB by device, were each slice `amount` of what it holds there. Containers that take turns count once."""
    total: Counter[str] = Counter()
    for own in holders:
        if len(own) == 1:
            for held in own[0].status.devices:
                total[held.uuid] += amount(own[0], held.memory_mib)
            continue
        grants = [
            charging.grant_of(each)._replace(
                devices=tuple(held.changed(memory_mib=amount(each, held.memory_mib)) for held in each.status.devices)
            )
            for each in own
        ]
        total.update({uuid: load.memory_mib for uuid, load in charging.charge(grants).items()})
    return total

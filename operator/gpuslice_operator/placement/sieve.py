"""Which devices of the table could take an ask. It is `room` again, for all devices at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpuslice_crds import names
from gpuslice_crds.dimensions import DIMENSIONS, amounts
from gpuslice_crds.pods import Role
from gpuslice_crds.quantity import MAX_COMPUTE
from gpuslice_operator.placement import allowance, matching
from gpuslice_operator.placement import table as t
from gpuslice_operator.placement.allowance import Allowance
from gpuslice_operator.placement.demand import Ask, Demand
from gpuslice_operator.placement.table import Array, FleetTable


@dataclass(frozen=True)
class Wish:
    """What an ask would take of each kind of device. Each array is indexed by kind."""

    ask: Ask
    allowed: Array
    memory_mib: Array
    compute: Array
    whole: Array
    ai_cores: Array
    ai_cpus: Array
    slices: Array | int = 1

    @cached_property
    def needs(self) -> list[Array | int]:
        """What a device must have free, by dimension. It is a plain number where the kinds agree, which is quicker."""
        parts, needs = np.flatnonzero(self.allowed & ~self.whole), []
        for dimension, by_kind in zip(DIMENSIONS, amounts(self), strict=True):
            distinct = {by_kind} if isinstance(by_kind, int) else set(by_kind[parts].tolist())
            needs.append(
                np.maximum(by_kind, dimension.least) if len(distinct) > 1 else max([dimension.least, *distinct])
            )
        return needs


def wish_of(ask: Ask, table: FleetTable, allowances: Sequence[Allowance] = ()) -> Wish:
    described = []
    for kind in table.kinds:
        load = ask.load_on(kind)
        allowed = matching.kind_matches(ask.spec, kind) and load.memory_mib <= kind.allocatable_mib
        if allowed and allowances:
            allowed = not allowance.exceeded(allowances, allowance.counted_on(kind, load))
        described.append((allowed, load.memory_mib, load.compute, load.whole, load.ai_cores, load.ai_cpus))
    allowed_kinds, memory_mib, compute, whole, ai_cores, ai_cpus = np.array(described).T
    return Wish(ask, allowed_kinds > 0, memory_mib, compute, whole > 0, ai_cores, ai_cpus)


def matches(wish: Wish, table: FleetTable, rows: Array) -> Array:
    """By row and column: whether the device is one that the ask could use if it were empty."""
    spec = wish.ask.spec
    usable: Array = wish.allowed[field(table, t.KIND, rows)]
    for uuids, wanted in ((spec.uuids, True), (spec.exclude_uuids, False)):
        if uuids:
            listed = np.zeros(table.cells.shape[1:], bool)
            for place in table.places_of(uuids):
                listed[place] = True
            usable &= listed[rows] == wanted
    return usable


def fits(wish: Wish, table: FleetTable, rows: Array) -> Array:
    """By row and column: whether it has the room now."""
    usable, kinds = matches(wish, table, rows), field(table, t.KIND, rows)
    if wish.whole[wish.allowed].all():
        return usable & (field(table, t.IDLE, rows) > 0)
    room = usable
    for at, need in enumerate(wish.needs):
        if not isinstance(need, int):
            room = room & (field(table, at, rows) >= need[kinds])
        elif need:
            room = room & (field(table, at, rows) >= need)
    if wish.ask.spec.compute == MAX_COMPUTE:
        room = room & (field(table, t.SLICES, rows) == 0)
    if wish.whole[wish.allowed].any():
        return np.where(wish.whole[kinds], usable & (field(table, t.IDLE, rows) > 0), room)
    return room


def could_fit_together(wishes: Sequence[Wish], table: FleetTable, rows: Array, colocate: bool) -> Array:
    """By row: whether the containers that run on together pass some simple counts. Only a no is certain."""
    lasting = [wish for wish in wishes if wish.ask.stage.role is not Role.INIT and wish.allowed.any()]
    enough = np.ones(len(rows), bool)
    if len(lasting) < 2:
        return enough
    counts = np.array([wish.ask.spec.count for wish in lasting])
    enough &= field(table, t.IDLE, rows).sum(axis=1) >= counts @ [wish.ask.spec.whole for wish in lasting]
    slices = len(lasting) if colocate else counts.sum()
    enough &= field(table, t.FREE_SLICES, rows).clip(0).sum(axis=1) >= slices
    parts = [wish for wish in lasting if not wish.whole[wish.allowed].any()]
    counts = np.array([wish.ask.spec.count for wish in parts], np.int64)
    for which in (at for at, dimension in enumerate(DIMENSIONS) if dimension.per_copy):
        free = field(table, which, rows).clip(0)
        sizes = np.array([amounts(wish)[which][wish.allowed].min() for wish in parts], np.int64)
        enough &= free.sum(axis=1) >= sizes @ counts
        for size in np.unique(sizes[sizes > 0]):
            enough &= (free // size).sum(axis=1) >= counts[sizes >= size].sum()
    return enough


def open_rows(demand: Demand, table: FleetTable, rows: Array) -> Array:
    """Of `rows`, those whose node is open and has enough of its totals left."""
    usable = table.nodes[t.OPEN] > 0
    for at, total in enumerate(names.TOTALS, t.SPARE):
        if total in demand.totals:
            usable &= table.nodes[at] >= demand.totals[total]
    return rows[usable[rows]]


def field(table: FleetTable, which: int, rows: Array) -> Array:
    """`rows` are ascending and distinct, so as many as the table has are all of them."""
    cells: Array = table.cells[which]
    return cells if len(rows) == len(cells) else cells.take(rows, axis=0)


def count_by_row(mask: Array) -> Array:
    # A product, because numpy sums along a short axis several times slower.
    return mask.astype(np.float32) @ np.ones(mask.shape[1], np.float32)

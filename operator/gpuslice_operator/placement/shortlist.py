"""The few nodes that an explanation needs to look at: one of each build."""

import numpy as np

from gpuslice_operator.placement import matching, sieve
from gpuslice_operator.placement import table as t
from gpuslice_operator.placement.demand import Demand
from gpuslice_operator.placement.fleet import NodeView
from gpuslice_operator.placement.table import Array, FleetTable


def of_each_build(demand: Demand, table: FleetTable, rows: Array | None) -> list[NodeView]:
    rows = _selected(demand, table, rows)
    return _first_of_each_build(demand, table, rows)


def could_ever_fit(demand: Demand, table: FleetTable, rows: Array) -> bool:
    """A quick yes for the commonest demand, one device of some kind that the fleet has. A no means nothing."""
    (ask, *others), spec = demand.asks, demand.asks[0].spec
    if others or spec.count > 1 or spec.uuids or spec.exclude_uuids or spec.node_selector:
        return False
    return bool(sieve.wish_of(ask, table).allowed[table.cells[t.KIND, rows[:8], 0]].any())


def closest(demand: Demand, table: FleetTable, rows: Array | None) -> tuple[list[NodeView], int]:
    """Of each build, the node that comes closest to having room; and how many nodes they stand for."""
    rows = _selected(demand, table, rows)
    if not len(rows):
        return [], 0
    wishes = [sieve.wish_of(ask, table) for ask in demand.asks]
    slices_now = sum(np.minimum(sieve.count_by_row(sieve.fits(w, table, rows)), w.ask.spec.count) for w in wishes)
    roomiest = (sieve.field(table, t.FREE_MIB, rows) * sieve.matches(wishes[0], table, rows)).max(axis=1)
    order = np.lexsort([table.ranks[rows], -roomiest, -table.nodes[t.OPEN, rows], -np.asarray(slices_now)])
    return _first_of_each_build(demand, table, rows[order]), len(rows)


def _selected(demand: Demand, table: FleetTable, rows: Array | None) -> Array:
    """With none selected, all: the explanation then names the selector."""
    rows = np.arange(len(table.views)) if rows is None else rows
    if not any(ask.spec.node_selector for ask in demand.asks):
        return rows
    selected = np.array([matching.selects(demand, table.views[row]) for row in rows.tolist()], bool)
    return rows[selected] if selected.any() else rows


def _first_of_each_build(demand: Demand, table: FleetTable, rows: Array) -> list[NodeView]:
    if not len(rows):
        return []
    builds = table.builds.copy()
    for row, _ in table.places_of(uuid for ask in demand.asks for uuid in (*ask.spec.uuids, *ask.spec.exclude_uuids)):
        builds[row] = -1 - row  # A node with a device that is named is like no other.
    return [table.views[row] for row in rows[np.unique(builds[rows], return_index=True)[1]].tolist()]

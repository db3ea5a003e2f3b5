"""How much of a hole, or of a node, can be expected to stay empty. Amounts are thousandths of a device.

Each table answers one question by recursion: if requests like those seen so far keep arriving, and each that fits is
placed here, what is left when the stream ends?
"""

import numpy as np

from gpuslice_operator.placement.table import Array

WHOLE = 1000
TENTH = 100
STEPS = 128
"""A node's CPUs, and its main memory, are counted in at most this many steps."""

_STREAM_ENDS = 0.02
"""The weight of the stream's end, against a weight of 1 for the next request."""
_HOLE_PENALTY = 0.02
"""Makes two half-empty devices cost more than a full one and an empty one, even if both holes would fill."""


def hole_waste(frequencies: Array) -> Array:
    """By the size of a hole. `frequencies` are by share, from 0 to WHOLE, and add up to 1."""
    waste = np.zeros(WHOLE + 1)
    fitting = _STREAM_ENDS + np.cumsum(frequencies)
    for hole in range(1, WHOLE):
        waste[hole] = (_STREAM_ENDS * hole + frequencies[1 : hole + 1] @ waste[hole - 1 :: -1]) / fitting[hole]
    return waste


def hole_cost(waste: Array) -> Array:
    holes = np.arange(WHOLE + 1)
    return waste + _HOLE_PENALTY * holes * (WHOLE - holes) / WHOLE


def stranding(tenths: Array, needs: Array, weights: Array, most_tenths: int) -> Array:
    """By fillable tenths and free steps of a host resource: what stays empty for lack of that resource alone.

    Each request takes `tenths` of a device and `needs` steps of the resource.
    """
    shapes, positions = np.unique(np.stack([tenths, np.rint(needs)]), axis=1, return_inverse=True)
    tenths, needs = shapes[0].astype(np.intp), shapes[1]
    weights = np.bincount(positions, weights) / weights.sum()

    # The last column stands for a node with no end of the resource. What stays empty there is no stranding.
    free = np.append(np.arange(STEPS + 1.0), np.inf)
    unused = np.zeros((most_tenths + 1, STEPS + 2))
    for fillable in range(1, most_tenths + 1):
        small = tenths <= max(fillable, WHOLE // TENTH)
        left = free - (needs[small] * np.minimum(1, fillable / tenths[small]))[:, None]
        chances = weights[small, None] * (left >= 0)
        after = unused[
            np.maximum(fillable - tenths[small], 0)[:, None], np.rint(left).clip(0, STEPS + 1).astype(np.intp)
        ]
        expected = _STREAM_ENDS * TENTH * fillable + (chances * after).sum(axis=0)
        unused[fillable] = expected / (_STREAM_ENDS + chances.sum(axis=0))
    return unused[:, :-1] - unused[:, -1:]


def hostable(counts: Array, needs: Array, weights: Array, most_devices: int) -> Array:
    """By idle devices and free steps of CPU: the share of the demand for several devices that a node could take."""
    table = np.zeros((most_devices + 1, STEPS + 1))
    possible = (counts <= most_devices) & (needs <= STEPS)
    np.add.at(table, (counts[possible], np.ceil(needs[possible]).astype(np.intp)), (weights * counts)[possible])
    return table.cumsum(axis=0).cumsum(axis=1) / max(1, (weights * counts).sum())

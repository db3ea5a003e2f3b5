"""Which devices belong together, for an ask of several."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain, combinations
from operator import add
from typing import NamedTuple

from gpuslice_crds.allocation import AllocationSpec
from gpuslice_operator.placement.fleet import DeviceView

Group = Sequence[DeviceView]


def groups(spec: AllocationSpec, ranked: Group) -> Iterator[Group]:
    """Every set that the spec allows: the closest-knit first, and otherwise in the order of `ranked`."""
    for pool in pools(spec, ranked):
        size = pool[0].chip.module if pool[0].chip else 1
        if size > 1:
            modules = _split(pool, [device.index // size for device in pool])
            complete = [module for module in modules if len(module) == size and not spec.count % size]
            yield from (tuple(chain(*each)) for each in combinations(complete, spec.count // size) if each)
        elif len(pool) >= spec.count:
            if len(pool) > spec.count and any(each.links or each.numa_node != pool[0].numa_node for each in pool):
                yield [pool[at] for at in _closest_knit(_seats(pool), spec.count)]
            yield from combinations(pool, spec.count)


def pools(spec: AllocationSpec, devices: Group) -> list[list[DeviceView]]:
    """The devices from which one set may be drawn. Those whose NUMA node is unknown count as one, as in HAMi."""
    return _split(devices, [device.numa_node if spec.same_numa else None for device in devices])


def distance(group: Group) -> tuple[int, int]:
    """The pairs with no fast link, then the NUMA nodes beyond the first."""
    return _distance(_seats(group))


class _Seat(NamedTuple):
    """What matters here in a device."""

    index_: int
    links: tuple[int, ...]
    numa_node: int | None


def _distance(seats: Sequence[_Seat]) -> tuple[int, int]:
    unlinked = sum(other.index_ not in one.links for one, other in combinations(seats, 2))
    return unlinked, len({seat.numa_node for seat in seats}) - 1


def _seats(group: Group) -> tuple[_Seat, ...]:
    return tuple(_Seat(device.index, device.links, device.numa_node) for device in group)


@lru_cache(maxsize=1024)
def _closest_knit(pool: tuple[_Seat, ...], count: int) -> list[int]:
    """Positions in the pool. Grown greedily from each device, since 8 out of 16 can be drawn in 12,870 ways."""
    # One missing link outweighs any number of other NUMA nodes.
    apart = [
        [len(pool) * (one.index_ not in other.links) + (one.numa_node != other.numa_node) for other in pool]
        for one in pool
    ]

    def grown(seed: int) -> list[int]:
        members, sums = [seed], [0.0] * len(pool)
        while len(members) < count:
            sums = list(map(add, sums, apart[members[-1]]))
            sums[members[-1]] = math.inf
            members.append(sums.index(min(sums)))
        return members

    return min(map(grown, range(len(pool))), key=lambda members: _distance([pool[at] for at in members]))


def _split(devices: Group, keys: Sequence[int | None]) -> list[list[DeviceView]]:
    parts: dict[int | None, list[DeviceView]] = {}
    for key, device in zip(keys, devices, strict=True):
        parts.setdefault(key, []).append(device)
    return list(parts.values())

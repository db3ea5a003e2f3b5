"""Which devices belong together, for an ask of several."""

from collections.abc import Iterator, Sequence
from itertools import chain, combinations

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
                yield min((_grown(seed, pool, spec.count) for seed in pool), key=distance)
            yield from combinations(pool, spec.count)


def pools(spec: AllocationSpec, devices: Group) -> list[list[DeviceView]]:
    """The devices from which one set may be drawn. Those whose NUMA node is unknown count as one, as in HAMi."""
    return _split(devices, [device.numa_node if spec.same_numa else None for device in devices])


def distance(group: Group) -> tuple[int, int]:
    """The pairs with no fast link, then the NUMA nodes beyond the first."""
    unlinked = sum(other.index not in one.links for one, other in combinations(group, 2))
    return unlinked, len({device.numa_node for device in group}) - 1


def _grown(seed: DeviceView, pool: Group, count: int) -> Group:
    """Greedy, since 8 out of 16 devices can be drawn in 12,870 ways."""
    group, rest = [seed], [device for device in pool if device is not seed]
    while len(group) < count:
        apart = [
            (sum(each.index not in other.links for each in group), sum(e.numa_node != other.numa_node for e in group))
            for other in rest
        ]
        group.append(rest.pop(apart.index(min(apart))))
    return group


def _split(devices: Group, keys: Sequence[int | None]) -> list[list[DeviceView]]:
    parts: dict[int | None, list[DeviceView]] = {}
    for key, device in zip(keys, devices, strict=True):
        parts.setdefault(key, []).append(device)
    return list(parts.values())

"""Finds devices for a demand on one node."""

from bisect import bisect
from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from itertools import islice
from operator import attrgetter

from gpuslice_crds import charging
from gpuslice_crds.allocation import AllocationSpec
from gpuslice_crds.charging import Grant, Load
from gpuslice_crds.quantity import MAX_COMPUTE
from gpuslice_operator.placement import allowance, matching, room, topology
from gpuslice_operator.placement.demand import Ask, Demand, Placement
from gpuslice_operator.placement.fleet import DeviceView, NodeView

Preference = Callable[[Ask], Sequence[float]] | None
"""A cost for each of the node's devices, in their order. With none, any that fit will do."""

ANY_DEVICE = AllocationSpec()

_MAX_TRIES = 500
"""Packing several containers is a hard problem, and the scheduler is waiting."""
_MAX_TRIES_TIMES_ASKS = 2000
"""A try costs more the more containers there are."""
_state = attrgetter(*(name for name in DeviceView.__slots__ if name not in ("uuid", "index", "links", "numa_node")))


def fit(demand: Demand, node: NodeView, preference: Preference = None) -> Placement | None:
    if not matching.selects(demand, node) or room.keeps_off_node(demand, node):
        return None
    largest_first = (
        sorted(demand.asks, key=lambda ask: _size(ask, node), reverse=True) if demand.asks[1:] else demand.asks
    )
    most_tries = max(len(demand.asks) + 1, min(_MAX_TRIES, _MAX_TRIES_TIMES_ASKS // max(1, len(demand.asks))))
    for grants in islice(_tries(largest_first, (), demand, node, preference), most_tries):
        if len(grants) == len(demand.asks) and _within_quota(demand, node, grants):
            return Placement(node.name, grants)
    return None


def copies_that_fit(ask: Ask, device: DeviceView, colocate: bool, beside: Sequence[Grant] = ()) -> int:
    """How many of the ask's slices the device can take, beside those of the pod's other containers."""
    if not matching.device_matches(ask.spec, device):
        return 0
    most = ask.spec.count if colocate and not ask.spec.whole and not device.traits.by_template else 1

    def are_too_many(copies: int) -> bool:
        # Overcommit lets slices add up to more than the device, but no one of them could be honoured.
        too_large = ask.memory_on(device) * copies > device.allocatable_mib
        return too_large or any(room.keeps_off_device(device, load) for load in loads_on(device, ask, copies, beside))

    return bisect(range(1, most + 1), False, key=are_too_many)


def loads_on(device: DeviceView, ask: Ask, copies: int = 1, beside: Sequence[Grant] = ()) -> list[Load]:
    """The pod's load on the device at each stage of its life, were the ask placed there."""
    there = _on(device, beside)
    if not there or ask.spec.compute * copies > MAX_COMPUTE:
        return [ask.load_on(device, copies)]
    trial = Grant(ask.container, ask.stage, (ask.slice_of(device, copies),))
    return [moment[device.uuid] for moment in charging.moments([*there, trial]) if device.uuid in moment]


def _on(device: DeviceView, grants: Sequence[Grant]) -> list[Grant]:
    return [Grant(*each[:2], (held,)) for each in grants for held in each.devices if held.uuid == device.uuid]


def _size(ask: Ask, node: NodeView) -> tuple[bool, int, int]:
    return ask.spec.whole, max(map(ask.memory_on, node.devices), default=0), ask.spec.count


def _within_quota(demand: Demand, node: NodeView, grants: Sequence[Grant]) -> bool:
    if not demand.allowances:
        return True
    return not allowance.exceeded(demand.allowances, allowance.counted(node.devices, charging.charge(grants)))


def _tries(
    asks: Sequence[Ask], placed: tuple[Grant, ...], demand: Demand, node: NodeView, preference: Preference
) -> Iterator[tuple[Grant, ...]]:
    """Depth first, best first. It yields unfinished tries too, so that the caller can bound the work."""
    yield placed
    if asks:
        for grant in _choices(asks[0], placed, demand, node, preference):
            yield from _tries(asks[1:], (*placed, grant), demand, node, preference)


def _choices(
    ask: Ask, placed: Sequence[Grant], demand: Demand, node: NodeView, preference: Preference
) -> Iterator[Grant]:
    charged = charging.charge(placed) if placed else {}
    costs = dict(zip((device.uuid for device in node.devices), preference(ask), strict=False)) if preference else {}

    def cost(device: DeviceView) -> tuple[bool, float, int]:
        # Room that the pod is already charged for, say by an init container, costs nothing more.
        is_extra = device.uuid not in charged or any(
            load.memory_mib > charged[device.uuid].memory_mib for load in loads_on(device, ask, 1, placed)
        )
        return is_extra, costs.get(device.uuid, 0), device.index

    def grant(chosen: Sequence[DeviceView]) -> Grant:
        copies = Counter(device.uuid for device in chosen)
        held = (ask.slice_of(device, copies[device.uuid]) for device in node.devices if device.uuid in copies)
        return Grant(ask.container, ask.stage, tuple(held))

    devices, count = sorted(_open_to(ask, placed, demand, node), key=cost), ask.spec.count
    if count == 1:  # Lazily, since the first nearly always does.
        distinct = _without_twins(devices, demand, charged) if demand.asks[1:] else devices
        yield from (grant([device]) for device in distinct if copies_that_fit(ask, device, False, placed))
        return
    room_for = {device.uuid: copies_that_fit(ask, device, demand.colocate, placed) for device in devices}
    ranked = [device for device in devices if room_for[device.uuid]]
    yield from map(grant, topology.groups(ask.spec, ranked))
    for pool in topology.pools(ask.spec, ranked) if demand.colocate and not ask.spec.traits.by_template else ():
        evenly = [device for turn in range(count) for device in pool if room_for[device.uuid] > turn]
        tightly = [device for device in pool for _ in range(room_for[device.uuid])]
        if len(evenly) >= count:
            yield from (grant(evenly[:count]), grant(tightly[:count]))


def _without_twins(devices: Sequence[DeviceView], demand: Demand, used: Container[str]) -> Sequence[DeviceView]:
    """Where the pod does not fit with one device, it does not with another that is just like it."""
    if any(ask.spec.count > 1 or ask.spec.uuids or ask.spec.exclude_uuids for ask in demand.asks):
        return devices
    firsts: dict[object, DeviceView] = {}
    for each in devices:
        firsts.setdefault(each.uuid if each.uuid in used else _state(each), each)
    return list(firsts.values())


def _open_to(ask: Ask, placed: Sequence[Grant], demand: Demand, node: NodeView) -> Sequence[DeviceView]:
    together = {each.container for each in demand.asks if each.pods_device} if ask.pods_device else ()
    chosen = {held.uuid for grant in placed if grant.container in together for held in grant.devices}
    return [device for device in node.devices if device.uuid in chosen] if chosen else node.devices

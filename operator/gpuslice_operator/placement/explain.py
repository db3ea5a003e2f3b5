"""Why a demand fits nowhere: what it needs, and what the closest node has, in numbers."""

from collections.abc import Sequence
from dataclasses import replace

from gpuslice_crds import charging, names
from gpuslice_crds.allocation import AllocationSpec
from gpuslice_crds.node import noun
from gpuslice_crds.reasons import Reason
from gpuslice_crds.vendors import traits_of
from gpuslice_operator.placement import allowance, matching, room, search, topology
from gpuslice_operator.placement.demand import Ask, Demand
from gpuslice_operator.placement.fleet import DeviceView, NodeView, Why
from gpuslice_operator.placement.room import plural

_SHOWN = 3


def explain(demand: Demand, nodes: Sequence[NodeView], standing_for: int = 0) -> Why:
    """`nodes` may be a shortlist that stands for more."""
    # A node that lacks its inventory only for the moment is no ground for saying "never".
    if all(node.devices or not node.closed for node in nodes) and (why := never_fits(demand, nodes)):
        return why
    if why := _over_quota(demand, nodes):
        return why
    demand = replace(demand, allowances=())
    selected = [node for node in nodes if matching.selects(demand, node)] or nodes
    closest = max(sorted(selected, key=lambda node: node.name), key=lambda node: _closeness(demand, node))
    count = standing_for or len(selected)
    among = f" (the closest of {count} nodes)" if count > 1 else ""
    where = f"node {closest.name}{among}"
    obstacle = room.node_obstacle(demand, closest)
    # The totals run out when the devices do, and the devices tell it better.
    if obstacle and (closest.closed or _fits(replace(demand, totals={}, tolerations=None), closest)):
        return Why(Reason.NODE_UNAVAILABLE, f"{_needs(demand)}, but {where} {obstacle}")
    for ask in demand.asks:
        if _room_for(ask, demand, closest) < ask.spec.count:
            return Why(Reason.NO_ROOM, f"{_ask_needs(ask, demand)}; on {where}, {_devices_lack(ask, demand, closest)}")
    states = [f"{device.label} {device.closed or _spare(device)}" for device in closest.devices]
    return Why(
        Reason.NO_ROOM, f"{_needs(demand)}; they do not fit together{_on_one(demand)} on {where}: {_some(states)}"
    )


def _over_quota(demand: Demand, nodes: Sequence[NodeView]) -> Why | None:
    """A quota is the reason if it is all that stands in the way, or would still do so on an empty node."""
    if not demand.allowances:
        return None
    unlimited = replace(demand, allowances=())
    empty = [node.at_its_best() for node in nodes]
    for views in (nodes, empty):
        if any(_fits(demand, node) for node in views):
            return None
        charges = [
            allowance.counted(node.devices, charging.charge(placement.grants))
            for node in views
            if (placement := search.fit(unlimited, node))
        ]
        least = min(charges, key=lambda amounts: amounts.total(), default=None)
        if least and (tightest := allowance.exceeded(demand.allowances, least)):
            return tightest.refusal(least[tightest.key])
    return None


def never_fits(demand: Demand, nodes: Sequence[NodeView]) -> Why | None:
    """Why no amount of waiting would help on these nodes; None if it might."""
    bare = replace(demand, totals={}, tolerations=None, allowances=())
    if any(_fits(bare, node.at_its_best()) for node in nodes):
        return None
    selected = [node.at_its_best() for node in nodes if matching.selects(demand, node)]
    if nodes and not selected:
        labels = ",".join(f"{k:.317}={v:.63}" for k, v in demand.asks[0].spec.node_selector.items())
        return Why(Reason.NO_MATCHING_NODE, f"{_needs(demand)}, but no GPU node has the labels {labels}")
    for ask in demand.asks:
        if why := _ask_never_fits(ask, demand, selected):
            return Why(why.reason, f"{_ask_needs(ask, demand)}, but {why.message}")
    largest = max(selected, key=lambda node: sum(device.allocatable_mib for device in node.devices))
    sizes = _some([f"{device.allocatable_mib} MiB" for device in largest.devices])
    largest_has = f"the largest has {noun(demand.asks[0].spec.vendor)}s of {sizes}"
    return Why(
        Reason.TOO_LARGE, f"{_needs(demand)}; they do not fit together{_on_one(demand)} on any node: {largest_has}"
    )


def _ask_never_fits(ask: Ask, demand: Demand, empty_nodes: Sequence[NodeView]) -> Why | None:
    devices = [device for node in empty_nodes for device in node.devices if device.vendor == ask.spec.vendor]
    if not devices:
        return Why(Reason.NO_MATCHING_DEVICE, f"no node that it can use has {ask.spec.vendor} devices")
    matches = [device for device in devices if matching.device_matches(ask.spec, device)]
    if not matches:
        models = _some(sorted({device.model for device in devices}))
        return Why(Reason.NO_MATCHING_DEVICE, f"none matches {_filters(ask.spec)}; the models on offer are {models}")
    if all(ask.memory_on(device) > device.allocatable_mib for device in matches):
        return Why(
            Reason.TOO_LARGE, f"the largest has {max(device.allocatable_mib for device in matches)} MiB allocatable"
        )
    most = max(_room_for(ask, demand, node) for node in empty_nodes)
    if most >= ask.spec.count:
        return None
    if demand.colocate and not ask.spec.whole:
        return Why(Reason.TOO_LARGE, f"the largest node can hold {most} of them")
    sharing = replace(demand, colocate=True)
    message = f"the largest node has {most}"
    if ask.container and any(_room_for(ask, sharing, node) >= ask.spec.count for node in empty_nodes):
        message += f'; with the pod annotation {names.COLOCATE}: "true", its slices may share a GPU'
    return Why(Reason.TOO_FEW_DEVICES, message)


def _fits(demand: Demand, node: NodeView) -> bool:
    return search.fit(demand, node) is not None


def _room_for(ask: Ask, demand: Demand, node: NodeView) -> int:
    pools = topology.pools(ask.spec, node.devices)
    return max((sum(search.copies_that_fit(ask, each, demand.colocate) for each in pool) for pool in pools), default=0)


def _on_one(demand: Demand) -> str:
    if sum(ask.pods_device for ask in demand.asks) > 1:
        return " on one GPU, as gpushare's format asks,"
    return (
        " in complete modules"
        if any(traits_of(ask.spec.vendor).by_template and ask.spec.count > 1 for ask in demand.asks)
        else ""
    )


def _closeness(demand: Demand, node: NodeView) -> tuple[bool, int, bool, int]:
    could_ever = _fits(replace(demand, totals={}, tolerations=None), node.at_its_best())
    slices_now = sum(min(_room_for(ask, demand, node), ask.spec.count) for ask in demand.asks)
    usable = [device for device in node.devices if matching.device_matches(demand.asks[0].spec, device)]
    return could_ever, slices_now, not node.closed, max((device.free_mib for device in usable), default=0)


def _devices_lack(ask: Ask, demand: Demand, node: NodeView) -> str:
    lacks = []
    # Only a few are shown, and one that is kept may be all that stands in the way.
    for device in sorted(node.devices, key=lambda device: (not device.kept, -device.free_mib, device.index)):
        if not matching.device_matches(ask.spec, device):
            continue
        copies = search.copies_that_fit(ask, device, demand.colocate)
        if copies and not demand.colocate:
            continue
        obstacle = room.device_obstacle(device, search.loads_on(device, ask, copies + 1)[0])
        lacks.append(f"{device.label} {obstacle or f'has {device.allocatable_mib} MiB allocatable'}")
    found = _room_for(ask, demand, node)
    enough = [f"there is room for {found} of the {ask.spec.count}"] if found or not lacks else []
    return "; ".join(filter(None, [*enough, _some(lacks, "; ")]))


def _spare(device: DeviceView) -> str:
    return f"has {device.free_mib} MiB and {100 - device.load.compute}% compute free"


def _needs(demand: Demand) -> str:
    rest = [f"{len(demand.asks) - _SHOWN} more need slices"] if len(demand.asks) > _SHOWN + 1 else []
    return ", and ".join([*(_ask_needs(ask, demand) for ask in demand.asks[: _SHOWN if rest else None]), *rest])


def _ask_needs(ask: Ask, demand: Demand) -> str:
    spec = ask.spec
    who = f"container {ask.container} needs" if len(demand.asks) > 1 else "needs"
    device = noun(spec.vendor)
    where = " of one NUMA node" if spec.same_numa and spec.count > 1 else ""
    if spec.whole:
        return f"{who} {plural(spec.count, f'whole {device}')}{where}"
    amounts = f"{ask.fixed_mib} MiB" if ask.fixed_mib else f"{spec.memory_percent}% of the memory"
    if spec.compute:
        amounts += f" and {spec.compute}% compute"
    if spec.count == 1:
        return f"{who} {traits_of(spec.vendor).article} {device} with {amounts}"
    return f"{who} {spec.count} {'slices' if demand.colocate else f'distinct {device}s'}{where} with {amounts} each"


def _filters(spec: AllocationSpec) -> str:
    fields = spec.model_dump(by_alias=True, include={"models", "exclude_models", "uuids", "exclude_uuids"})
    return " and ".join(f"{name} [{_some(values)}]" for name, values in fields.items() if values)


def _some(items: Sequence[str], separator: str = ", ") -> str:
    rest = [f"and {len(items) - _SHOWN} more"] if len(items) > _SHOWN else []
    return separator.join([*items[:_SHOWN], *rest])

"""Whether a node or device is of the kind that was asked for, however full it is."""

import re
from functools import lru_cache

from gpuslice_crds import names
from gpuslice_crds.allocation import AllocationSpec, Toleration
from gpuslice_operator.placement.demand import Demand
from gpuslice_operator.placement.fleet import DeviceView, NodeView, Taint


def device_matches(spec: AllocationSpec, device: DeviceView) -> bool:
    return (
        device.vendor == spec.vendor
        and (not spec.uuids or device.uuid in spec.uuids)
        and device.uuid not in spec.exclude_uuids
        and (not spec.models or any(_names_model(name, device.model) for name in spec.models))
        and not any(_names_model(name, device.model) for name in spec.exclude_models)
    )


@lru_cache(maxsize=4096)
def _names_model(name: str, model: str) -> bool:
    return _words(name) in _words(model)


def _words(text: str) -> str:
    return f" {' '.join(re.findall('[a-z0-9]+', text.lower()))} "


def selects(demand: Demand, node: NodeView) -> bool:
    return all(node.labels.get(key) == value for ask in demand.asks for key, value in ask.spec.node_selector.items())


def untolerated_taints(demand: Demand, node: NodeView) -> list[Taint]:
    if demand.tolerations is None:
        return []
    binding = (taint for taint in node.taints if taint.effect != "PreferNoSchedule" and taint.key != names.MANAGED)
    return [taint for taint in binding if not any(_tolerates(each, taint) for each in demand.tolerations)]


def _tolerates(toleration: Toleration, taint: Taint) -> bool:
    if toleration.effect not in ("", taint.effect):
        return False
    if toleration.operator == "Exists":
        return toleration.key in ("", taint.key)
    return (toleration.key, toleration.value) == (taint.key, taint.value)

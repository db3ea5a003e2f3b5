"""Makes a pod that asks for devices ready for scheduler and kubelet. Applying it twice changes nothing."""

from collections.abc import Collection, Mapping

from gpuslice_crds import names, pods
from gpuslice_crds.base import Json
from gpuslice_operator.dialects.request import PodReading, PodRequest
from gpuslice_operator.placement.demand import Ask

_TOLERATION = {"key": names.MANAGED, "operator": "Exists"}


def mutate(pod: Json, reading: PodReading, taken_over: Collection[str]) -> None:
    """Changes `pod` in place. `taken_over` are the scheduler names whose pods move to ours."""
    for container in pods.containers(pod):
        _set_resources(container.body, reading.resources.get(container.name, {}))
    request = reading.request
    if request is None:
        return

    spec = pod["spec"]
    # Kubelet fails for good a pod that is pinned beyond the totals. Uncounted, it can wait instead.
    asks = {} if spec.get("nodeName") else {ask.container: ask for ask in request.asks}
    for container in pods.containers(pod):
        _set_resources(container.body, _totals(asks.get(container.name)))
        _hide_devices(container.body)
    if not spec.get("nodeName") and spec.get("schedulerName", "default-scheduler") in taken_over:
        spec["schedulerName"] = names.SCHEDULER
    if _TOLERATION not in (tolerations := spec.get("tolerations") or []):
        spec["tolerations"] = [*tolerations, _TOLERATION]
    _record_receivers(pod, request)


def _totals(ask: Ask | None) -> Mapping[str, int | None]:
    totals: dict[str, int | None] = dict.fromkeys(names.TOTALS)
    if ask and ask.fixed_mib:
        totals[names.TOTAL_MEMORY] = ask.fixed_mib * ask.spec.count
    elif ask:
        totals[names.TOTAL_SHARE] = names.SHARES_PER_DEVICE * (ask.spec.memory_percent or 100) // 100 * ask.spec.count
    return totals


def _set_resources(container: Json, resources: Mapping[str, int | None]) -> None:
    for section in ("limits", "requests"):
        for name, amount in resources.items():
            if amount is None:
                container.get("resources", {}).get(section, {}).pop(name, None)
            else:
                container.setdefault("resources", {}).setdefault(section, {})[name] = str(amount)


def _hide_devices(container: Json) -> None:
    """CUDA images ask for all GPUs by this variable. A ticket's CDI spec overrides it; nothing else does."""
    hidden = {"name": names.VISIBLE_DEVICES, "value": "void"}
    env = [hidden if each["name"] == names.VISIBLE_DEVICES else each for each in container.get("env") or []]
    container["env"] = env if hidden in env else [*env, hidden]


def _record_receivers(pod: Json, request: PodRequest) -> None:
    if request.receivers:
        pod["metadata"]["annotations"][names.CONTAINERS] = ",".join(request.receivers)

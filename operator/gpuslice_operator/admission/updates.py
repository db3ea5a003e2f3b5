"""Keeps an update of a pod from undoing its mutation. The API server would refuse that as a forbidden change."""

from collections.abc import Collection
from contextlib import suppress

from gpuslice_crds import names, pods
from gpuslice_crds.base import Json
from gpuslice_crds.pods import Container
from gpuslice_operator.admission import mutation
from gpuslice_operator.dialects import pod as dialects
from gpuslice_operator.dialects.request import BadRequest, Options

_SECTIONS = ("requests", "limits")


def keep_mutation(pod: Json, old: Json, taken_over: Collection[str], options: Options) -> None:
    """Changes `pod` in place, and only back to what `old` has. A real change is left for the API server to judge."""
    spec, before = pod["spec"], old["spec"]
    moves_to = filter(None, (mutation.scheduler_for(spec, taken_over, asks) for asks in (True, False)))
    if before.get("schedulerName") in moves_to:
        spec["schedulerName"] = before["schedulerName"]
    earlier = {container.name: container for container in pods.containers(old)}
    pairs = [(container, earlier[container.name]) for container in pods.containers(pod) if container.name in earlier]
    _keep_amounts(pod, pairs, options)
    if mutation.TOLERATION not in (before.get("tolerations") or ()):
        if before.get("schedulerName") == names.SCHEDULER and any(
            names.TOTAL_SHARE in e.resources for e in earlier.values()
        ):
            mutation.show_to_extender(spec)  # A gang's member with no device.
        return
    mutation.tolerate(spec)
    hidden = [each for each in mutation.VISIBLE_DEVICES.values() if all(_hides(c, each) for c in earlier.values())]
    debugging = {each["name"] for each in before.get("ephemeralContainers") or ()}
    added = [each for each in spec.get("ephemeralContainers") or () if each["name"] not in debugging]
    for body in (*(container.body for container, _ in pairs), *added):
        for variable in hidden:
            mutation.hide_devices(body, variable)


def _hides(container: Container, variable: str) -> bool:
    return {"name": variable, "value": "void"} in (container.body.get("env") or ())


def _keep_amounts(pod: Json, pairs: list[tuple[Container, Container]], options: Options) -> None:
    for container, earlier in pairs:
        if not (changed := _changed(container, earlier)):
            continue
        # An old name of an NPU cannot be read beside the name that it was given, so then it is read alone.
        for limits in (container.resources | changed, changed):
            alone = {"name": container.name, "resources": {"limits": limits}}
            with suppress(BadRequest):
                reading = dialects.read({"metadata": pod["metadata"], "spec": {"containers": [alone]}}, "", options)
                meant = reading.resources.get(container.name, {})
                if all(_amount(earlier, name) == amount for name, amount in meant.items()):
                    mutation.set_resources(container.body, meant)
                break


def _changed(container: Container, earlier: Container) -> dict[str, str]:
    def section(of: Container, name: str) -> Json:
        return (of.body.get("resources") or {}).get(name) or {}

    return {
        name: text
        for each in _SECTIONS
        for name, text in section(container, each).items()
        if section(earlier, each).get(name) != text
    }


def _amount(container: Container, resource: str) -> int | None:
    return container.amount(resource) if resource in container.resources else None

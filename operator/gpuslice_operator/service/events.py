"""Which changes of a status deserve an Event, and on what. No I/O."""

from collections.abc import Iterator, Mapping

from gpuslice_crds import claims, names
from gpuslice_crds.allocation import GPUAllocation
from gpuslice_crds.base import READY, find_condition
from gpuslice_crds.node import GPUNode
from gpuslice_kube.events import Event, Subject
from gpuslice_operator.reconcilers import statuses


def about_allocation(before: GPUAllocation, after: GPUAllocation) -> Iterator[Event]:
    """A new reason is news. New numbers under the same reason are not, or every waiter would tell of every change."""
    metadata = after.metadata
    itself = Subject(names.API_VERSION, "GPUAllocation", metadata.namespace, metadata.name, metadata.uid)
    pods = {user.uid: Subject("v1", "Pod", metadata.namespace, user.name, user.uid) for user in after.status.pods}
    if after.pod_uid:
        name = metadata.annotations.get(names.POD_NAME, "")
        pods = {after.pod_uid: Subject("v1", "Pod", metadata.namespace, name, after.pod_uid)}
    who = claims.subject(after.container) if after.pod_uid else f"GPUAllocation {metadata.name}"

    moved = before.status.devices != after.status.devices
    for condition in after.status.conditions:
        old = find_condition(before.status.conditions, condition.type)
        is_same = old is not None and (old.status, old.reason) == (condition.status, condition.reason)
        if is_same and not (moved and condition.type == READY):
            continue
        # Nobody looks at a pod's own allocation while all is well, and each Event is one more write per pod.
        if not after.pod_uid or not condition.holds:
            yield Event(itself, condition.reason, condition.message, warning=not condition.holds)
        for pod in pods.values():
            yield Event(pod, condition.reason, f"{who}: {condition.message}", warning=not condition.holds)

    ready = find_condition(after.status.conditions, READY)
    for user in after.status.pods:
        if ready and user not in before.status.pods:
            yield Event(pods[user.uid], "UsesReservation", f"{who}: {ready.message}")


def about_pods_left_behind(
    before: GPUAllocation, after: GPUAllocation, nodes: Mapping[str, GPUNode]
) -> Iterator[Event]:
    """A reservation that finds room at once never shows that its device has failed, so its pods are told here."""
    for old in after.status.vacating or ():
        if failure := statuses.failure(nodes.get(old.node_name), old.devices):
            for user in (each for each in old.pods if each in before.status.pods):
                pod = Subject("v1", "Pod", after.metadata.namespace, user.name, user.uid)
                yield Event(
                    pod, failure.reason, f"GPUAllocation {after.metadata.name}: {failure.message}", warning=True
                )


def about_node(before: GPUNode, after: GPUNode) -> Iterator[Event]:
    """Ready's message names each device that takes no slices, so it changes when one fails or recovers."""
    old, new = (find_condition(each.status.conditions, READY) for each in (before, after))
    if old and new and old.message != new.message:
        subject = Subject(names.API_VERSION, "GPUNode", "", after.metadata.name, after.metadata.uid)
        is_sick = not all(device.healthy for device in after.status.devices)
        reason = "DeviceUnhealthy" if new.holds and is_sick else new.reason
        yield Event(subject, reason, new.message, warning=is_sick or not new.holds)

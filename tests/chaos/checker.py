"""Checks the invariants from outside. It knows the API server and the containers' processes, and none of our code."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

KUBELETS_WINDOWS = ("UnexpectedAdmissionError", "OutOfgpuslice.dev/", "OutOfnvidia.com/")


@dataclass(frozen=True)
class Seen:
    """What a running container really received."""

    pod_uid: str
    container: str
    allocation: str
    memory_by_uuid: tuple[tuple[str, int], ...]
    device_nodes: frozenset[str]


def containers(sandbox, nodes):
    """Every process in a container's cgroup is read. Pods tell theirs apart by two variables."""
    found = set()
    for node in nodes:
        top = Path((sandbox.layout.node(node) / "cgroups").read_text().splitlines()[0])
        for members in list(top.glob("**/cgroup.procs")):
            try:
                found.update(filter(None, map(_seen, members.read_text().split())))
            except OSError:  # It has just exited.
                continue
    return found


def _seen(pid):
    entries = Path(f"/proc/{pid}/environ").read_bytes().decode(errors="replace").split("\0")
    variables = dict(entry.split("=", 1) for entry in entries if "=" in entry)
    if "POD_UID" not in variables:
        return None
    nodes = frozenset(
        path.name
        for path in Path(f"/proc/{pid}/root/dev").iterdir()
        if path.name[6:].isdigit() and path.name.startswith("nvidia")
    )
    uuids, sizes = (
        filter(None, variables.get(f"GPUSLICE_{name}", "").split(",")) for name in ("DEVICES", "MEMORY_MIB")
    )
    memory = tuple(zip(uuids, map(int, sizes), strict=True))
    return Seen(variables["POD_UID"], variables["CONTAINER"], variables.get("GPUSLICE_ALLOCATION", ""), memory, nodes)


def over_capacity(before, after, capacity_by_uuid):
    """Only what both scans saw was surely running at the same time."""
    budgets = {(each.allocation, uuid): mib for each in before & after for uuid, mib in each.memory_by_uuid}
    held = Counter()
    for (_, uuid), mib in budgets.items():
        held[uuid] += mib
    return [f"{uuid} carries {mib} MiB: {budgets}" for uuid, mib in held.items() if mib > capacity_by_uuid[uuid]]


def mismatches(running, allocations, pods):
    """`running` was seen before the allocations were read, and the pods after, so a live pod's must be among them."""
    live = {pod["metadata"]["uid"] for pod in pods if not _has_ended(pod)}
    slices = _slices_by_container(allocations)
    for each in running:
        if each.pod_uid in live:
            expected = slices.get((each.pod_uid, each.container)) or slices.get((each.pod_uid, None))
            if expected != (each.allocation, each.memory_by_uuid, each.device_nodes):
                yield f"{each} does not match its allocation, {expected}"


def restarts(pods):
    statuses = ((pod, status) for pod in pods for status in pod["status"].get("containerStatuses", []))
    return [f"{pod['metadata']['name']} was restarted" for pod, status in statuses if status["restartCount"]]


def failures(pods):
    """By pod name: why kubelet refused it, if for one of the reasons that hold for every device plugin."""
    reasons = {pod["metadata"]["name"]: pod["status"].get("reason", "") for pod in pods}
    return {name: reason for name, reason in reasons.items() if reason.startswith(KUBELETS_WINDOWS)}


def leaks(allocations, pods):
    live = {pod["metadata"]["uid"] for pod in pods if not _has_ended(pod)}
    return [
        f"a slice is held for the pod {uid}, which is over"
        for uid, _ in _slices_by_container(allocations)
        if uid not in live
    ]


def waiting_in_vain(allocations, pods, gpu_nodes):
    """Pods that have their slice and have not started; and plain ones with no slice, though a card has room."""
    slices = _slices_by_container(allocations)
    served = {uid for uid, _ in slices}
    free = {
        node["metadata"]["name"]: max(e["freeMiB"] * (e["slices"] < 10) for e in node["status"]["usage"])
        for node in gpu_nodes
    }
    for pod in pods:
        name, spec = pod["metadata"]["name"], pod["spec"]
        if pod["status"]["phase"] != "Pending":
            continue
        asked = int(pod["metadata"].get("labels", {}).get("plain-mib", 0))
        room = free[spec["nodeName"]] if "nodeName" in spec else max(free.values())
        is_ours = "nodeName" in spec or spec["schedulerName"] == "gpuslice-scheduler"
        if pod["metadata"]["uid"] in served:
            yield f"{name} has its slice, and has not started"
        elif 0 < asked <= room and is_ours and "is kept for" not in str(pod):
            yield f"{name} waits for {asked} MiB, and {room} are free"


def _slices_by_container(allocations):
    slices = {}
    for allocation in allocations:
        labels, status = allocation["metadata"].get("labels", {}), allocation["status"]
        for place in (status, *status.get("vacating", [])):
            devices = place.get("devices", [])
            memory = tuple((each["uuid"], each["memoryMiB"]) for each in devices)
            held = allocation["metadata"]["name"], memory, frozenset(f"nvidia{each['index']}" for each in devices)
            users = [(user["uid"], None) for user in place.get("pods", [])]
            if devices and "gpuslice.dev/pod-uid" in labels:
                users.append((labels["gpuslice.dev/pod-uid"], labels["gpuslice.dev/container"]))
            slices.update(dict.fromkeys(users, held))
    return slices


def _has_ended(pod):
    return pod["status"]["phase"] in ("Succeeded", "Failed")

"""The invariants, over API objects and what containers received. It knows none of the product's code."""

from collections import Counter, defaultdict

AGENT_WAS_AWAY = (
    "UnexpectedAdmissionError",
    "OutOfnvidia.com/gpu",
    "OutOfvolcano.sh/vgpu-number",
    "OutOfgpuslice.dev/slot",
)
"""The others come while kubelet's copy of its Node still has the handles at 0."""
START_CUT_SHORT = "StartError"
TOTAL_RAN_OUT = ("OutOfgpuslice.dev/memory", "OutOfgpuslice.dev/share")
MOST_SLICES = 10


def over_capacity(together, capacity_by_uuid):
    """`together` ran at the same time. The containers of one allocation share one budget."""
    budgets = {(each.allocation, uuid): amounts for each in together for uuid, *amounts in each.slices}
    memory, compute = Counter(), Counter()
    for (_, uuid), (mib, percent) in budgets.items():
        memory[uuid] += mib
        compute[uuid] += percent
    over = [uuid for uuid in memory if memory[uuid] > capacity_by_uuid[uuid] or compute[uuid] > 100]
    return [f"{uuid} carries {memory[uuid]} MiB and {compute[uuid]}%: {budgets}" for uuid in over]


def shared_though_exclusive(together, allocations):
    exclusive = {each["metadata"]["name"] for each in allocations if each["spec"]["sharing"] == "Exclusive"}
    users = defaultdict(set)
    for each in together:
        users[each.allocation, each.slices].add(each.pod_uid)
    return [f"the pods {pods} share {name}" for (name, _), pods in users.items() if name in exclusive and len(pods) > 1]


def mismatches(running, allocations, pods):
    """`running` was seen before the allocations were read, and the pods after, so a live pod's must be among them."""
    live, slices = _live(pods), _slices_by_container(allocations)
    for each in running:
        expected = slices.get((each.pod_uid, each.container)) or slices.get((each.pod_uid, None))
        if each.pod_uid in live and expected != (each.allocation, each.slices, each.device_nodes):
            yield f"{each} does not match its allocation, {expected}"


def without_libraries(running):
    return [f"{each} runs without the driver's libraries" for each in running if each.slices and not each.has_libcuda]


def restarts(pods):
    """A container that a killed kubelet had created and never started is made anew, and has not run twice."""
    for pod in pods:
        for status in pod["status"].get("containerStatuses", []):
            earlier = status["lastState"].get("terminated", {})
            if status["restartCount"] and (earlier.get("startedAt") or "1970") > "1971":
                yield f"{pod['metadata']['name']} was restarted: {earlier}"


def failures(pods, disturbed_lately, known):
    """The pods that kubelet failed in a window that every device plugin has, by name; and complaints about the rest."""
    excused, complaints = {}, []
    for pod in pods:
        name, spec, status = pod["metadata"]["name"], pod["spec"], pod["status"]
        if status["phase"] != "Failed" or name in known:
            continue
        reason = status.get("reason") or (START_CUT_SHORT if _start_was_cut_short(spec, status) else "")
        is_after_a_kill = reason in (*AGENT_WAS_AWAY, START_CUT_SHORT) and disturbed_lately(spec["nodeName"])
        if is_after_a_kill or reason in TOTAL_RAN_OUT:
            excused[name] = f"{reason}, {pod['metadata']['labels']['placed-by']}"
        elif "deletionTimestamp" not in pod["metadata"]:
            complaints.append(f"{name} has failed: {status}")
    return excused, complaints


def failed_in_a_reboot(pods):
    """By name. A power cut ends the pods that may not restart, and kubelet fails those it meets before the agent."""
    failed = (pod for pod in pods if pod["status"]["phase"] == "Failed")
    return {pod["metadata"]["name"]: f"{pod['status'].get('reason', 'Ended')} in a reboot" for pod in failed}


def _start_was_cut_short(spec, status):
    """By kubelet's death, which ends any pod that may not restart. Another is Failed only once it is deleted."""
    if spec.get("restartPolicy") != "Never":
        return False
    states = (
        each["state"] for field in ("initContainerStatuses", "containerStatuses") for each in status.get(field, [])
    )
    return any("context canceled" in each.get("terminated", {}).get("message", "") for each in states)


def leaks(allocations, pods):
    owners = {each["metadata"].get("labels", {}).get("gpuslice.dev/pod-uid") for each in allocations} - {None}
    holders = owners | {uid for uid, _ in _slices_by_container(allocations)}
    return [f"an allocation is kept for the pod {uid}, which is over" for uid in holders - _live(pods)]


def waiting_in_vain(allocations, pods, gpu_nodes):
    """Pods that have their slice and have not started; and those of one container, for which a card has room."""
    served, free = {uid for uid, _ in _slices_by_container(allocations)}, _most_free_mib(allocations, gpu_nodes)
    for pod in (each for each in pods if each["status"]["phase"] == "Pending"):
        name, spec = pod["metadata"]["name"], pod["spec"]
        asked = int(pod["metadata"]["labels"].get("plain-mib", 0))
        room = free[spec["nodeName"]] if "nodeName" in spec else max(free.values())
        is_ours = "nodeName" in spec or spec["schedulerName"] == "gpuslice-scheduler"
        # Room that is kept for a larger pod ahead of it, or that waiting pods count in a node's total, is not free.
        excuses = ("ahead in the queue", "gpuslice.dev/memory left by", "gpuslice.dev/share left by")
        is_taken = any(words in str(pod) for words in excuses)
        if pod["metadata"]["uid"] in served:
            yield f"{name} has its slice, and has not started"
        elif 0 < asked <= room and is_ours and not is_taken:
            yield f"{name} waits for {asked} MiB, and {room} are free: {pod['status']} {pod['metadata']}"


def _most_free_mib(allocations, gpu_nodes):
    """By node. It adds a pod's init container to its others, so it never finds room that is not there."""
    held = defaultdict(list)
    for status in (each["status"] for each in allocations):
        for device in (device for place in _places(status) for device in place.get("devices", [])):
            held[device["uuid"]].append(device)

    def free(device):
        slices = held[device["uuid"]]
        is_full = len(slices) >= MOST_SLICES or sum(each["compute"] for each in slices) >= 100
        return 0 if is_full else device["allocatableMiB"] - sum(each["memoryMiB"] for each in slices)

    return {node["metadata"]["name"]: max(map(free, node["status"]["devices"])) for node in gpu_nodes}


def _slices_by_container(allocations):
    found = {}
    for allocation in allocations:
        labels = allocation["metadata"].get("labels", {})
        for place in _places(allocation["status"]):
            devices = place.get("devices", [])
            slices = tuple((each["uuid"], each["memoryMiB"], each["compute"]) for each in devices)
            held = allocation["metadata"]["name"], slices, frozenset(f"nvidia{each['index']}" for each in devices)
            users = [(user["uid"], None) for user in place.get("pods", [])]
            if devices and "gpuslice.dev/pod-uid" in labels:
                users.append((labels["gpuslice.dev/pod-uid"], labels["gpuslice.dev/container"]))
            found.update(dict.fromkeys(users, held))
    return found


def _places(status):
    return status, *status.get("vacating", [])


def _live(pods):
    return {pod["metadata"]["uid"] for pod in pods if pod["status"]["phase"] not in ("Succeeded", "Failed")}

"""What `why` answers for a Deployment, a Job or any other owner of pods. No I/O."""

from collections.abc import Iterable, Sequence

from gpuslice_cli.admin.answers import Answer
from gpuslice_crds import pods
from gpuslice_crds.base import Json
from gpuslice_kube import kinds
from gpuslice_kube.kinds import Kind
from gpuslice_operator.placement.wording import plural

KINDS = {
    "Deployment": kinds.DEPLOYMENTS,
    "StatefulSet": kinds.STATEFUL_SETS,
    "DaemonSet": kinds.DAEMON_SETS,
    "ReplicaSet": Kind("apps", "v1", "replicasets"),
    "Job": Kind("batch", "v1", "jobs"),
    "CronJob": Kind("batch", "v1", "cronjobs"),
}
_SHORT_NAMES = {"deploy": "Deployment", "sts": "StatefulSet", "ds": "DaemonSet", "rs": "ReplicaSet", "cj": "CronJob"}


def is_spelt(kind: str, spelling: str) -> bool:
    """As kubectl takes it: in any case, in the plural, or with its group."""
    word = spelling.lower().partition(".")[0]
    return word in (kind.lower(), f"{kind.lower()}s") or _SHORT_NAMES.get(word) == kind


def named(spelling: str, name: str, objects: Iterable[Json]) -> list[Json]:
    """`objects` have their kinds. One of a kind that we do not read is known only by what it owns."""
    found: dict[str, Json] = {}
    for each in objects:
        metadata = each["metadata"]
        for owner in metadata.get("ownerReferences") or ():
            if owner["name"] == name and is_spelt(owner["kind"], spelling) and owner["kind"] not in KINDS:
                identity = {"namespace": metadata["namespace"], "name": name, "uid": owner["uid"]}
                found[owner["uid"]] = {"kind": owner["kind"], "metadata": identity}
        if metadata["name"] == name and is_spelt(each["kind"], spelling):
            found[metadata["uid"]] = each
    return list(found.values())


def family_of(workload: Json, objects: Sequence[Json]) -> list[Json]:
    """Itself, and all that it owns at any depth."""
    family = {workload["metadata"]["uid"]: workload}
    while younger := [
        each
        for each in objects
        if each["metadata"]["uid"] not in family
        and any(owner["uid"] in family for owner in each["metadata"].get("ownerReferences") or ())
    ]:
        family |= {each["metadata"]["uid"]: each for each in younger}
    return list(family.values())


def live_pods(family: Iterable[Json]) -> list[Json]:
    own = (each for each in family if each["kind"] == "Pod")
    return [each for each in own if not pods.has_ended(each) and "deletionTimestamp" not in each["metadata"]]


def about(family: Sequence[Json], of_pods: Sequence[Answer], failures: Iterable[Json]) -> Answer:
    """`of_pods` are the answers for its live pods, and `failures` the Events of FailedCreate."""
    workload, metadata = family[0], family[0]["metadata"]
    answer = Answer(
        kind=workload["kind"], namespace=metadata["namespace"], name=metadata["name"], waiting=True, summary=""
    )
    has = f"has {plural(len(of_pods), 'pod')}" if of_pods else "has no pod"
    waiting = [each for each in of_pods if each.waiting]
    waits = f", of which {len(waiting)} {'waits' if len(waiting) == 1 else 'wait'}" if waiting else ""
    if refusal := _refusal(family, failures):
        change = "change its pod template as that says, or the quota or policy that it names"
        summary = f"{has}{waits}, and cannot create {'more' if of_pods else 'one'}"
        return answer.changed(summary=summary, recorded=refusal, changes=(change,))
    if (workload.get("spec") or {}).get("suspend"):
        return answer.changed(summary=f"{has}: it is suspended, by its owner or by a queue such as Kueue")
    if waiting:
        return answer.changed(summary=has + waits)
    return answer.changed(waiting=False, summary=f"{has}, and none waits for a device" if of_pods else f"{has} to wait")


def _refusal(family: Sequence[Json], failures: Iterable[Json]) -> str | None:
    """Events outlast the trouble, so only those of a controller that still lacks pods count."""
    short = {each["metadata"]["uid"]: each for each in family if _lacks_pods(each)}
    for each in short.values():
        for condition in each.get("status", {}).get("conditions") or ():
            if (condition["type"], condition["status"]) == ("ReplicaFailure", "True"):
                return str(condition["message"])
    own = (each for each in failures if each["involvedObject"].get("uid") in short)
    latest = max(own, key=lambda each: each.get("lastTimestamp") or "", default=None)
    return latest["message"] if latest else None


def _lacks_pods(controller: Json) -> bool:
    spec, status = controller.get("spec") or {}, controller.get("status") or {}
    match controller["kind"]:
        case "ReplicaSet" | "StatefulSet":
            return bool(status.get("replicas", 0) < spec.get("replicas", 1))
        case "DaemonSet":
            return bool(status.get("currentNumberScheduled", 0) < status.get("desiredNumberScheduled", 0))
        case "Job":
            is_over = any(each["status"] == "True" for each in status.get("conditions") or ())
            left = spec["completions"] - status.get("succeeded", 0) if "completions" in spec else spec["parallelism"]
            return not is_over and status.get("active", 0) < min(left, spec["parallelism"])
    return controller["kind"] != "Pod" and controller["kind"] not in KINDS

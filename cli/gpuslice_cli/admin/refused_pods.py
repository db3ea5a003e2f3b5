"""`doctor`'s check that the cluster lets our own pods be created. No I/O."""

from collections.abc import Iterable, Iterator

from gpuslice_cli.admin.findings import Finding, fault
from gpuslice_cli.admin.installed import Install
from gpuslice_crds.base import Json

FAILED_CREATE = "FailedCreate"
_REMEDIES = {
    "insufficient quota to match these scopes": "set the chart's platform.priorityQuota=true",
    "security context constraint": "set the chart's platform.openshift=true",
    "violates PodSecurity": "kubectl label --overwrite namespace {} pod-security.kubernetes.io/enforce=privileged",
}
_OTHERWISE = "change the quota or policy that it names, so that it admits the pods of the namespace {}"


def lacks_agents(install: Install) -> bool:
    status = install.agent["status"] if install.agent else {}
    return bool(status.get("updatedNumberScheduled", 0) < status.get("desiredNumberScheduled", 0))


def refusals(install: Install, events: Iterable[Json]) -> Iterator[Finding]:
    """`events` are those of FailedCreate. A DaemonSet has no condition for it, and its events outlast the trouble."""
    for condition in install.operator["status"].get("conditions", ()) if install.operator else ():
        if (condition.get("reason"), condition["status"]) == (FAILED_CREATE, "True"):
            yield _refusal("operator", condition["message"], install.namespace)
    if install.agent and lacks_agents(install):
        own = [each for each in events if each["involvedObject"].get("uid") == install.agent["metadata"]["uid"]]
        if latest := max(own, key=lambda each: each.get("lastTimestamp") or "", default=None):
            yield _refusal("agent", latest["message"], install.namespace)


def _refusal(part: str, message: str, namespace: str) -> Finding:
    remedy = next((remedy for sign, remedy in _REMEDIES.items() if sign in message), _OTHERWISE)
    return fault("pods", f"the {part}'s pods cannot be created: {message}", remedy.format(namespace))

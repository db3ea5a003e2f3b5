"""Finds the kinds of object that give gangs their sizes. A cluster may serve none of them."""

from gpuslice_kube.client import Client
from gpuslice_kube.kinds import Kind
from gpuslice_operator.dialects.gangs import Source
from gpuslice_operator.ledger.ledger import Ledger

_WHERE = {
    Source.COSCHEDULING: ("scheduling.x-k8s.io", "podgroups"),
    Source.WORKLOAD: ("scheduling.k8s.io", "workloads"),
    Source.POD_GROUP: ("scheduling.k8s.io", "podgroups"),
}


def named_in(ledger: Ledger) -> set[Source]:
    members = (pod.member for key in ledger.members_of.groups() for pod in ledger.members_of[key])
    return {each.membership.source for each in members if each and each.membership.source}


async def served_kind(client: Client, source: Source) -> Kind | None:
    """Its version changes with each release of Kubernetes, and the fields that we read do not."""
    group, plural = _WHERE[source]
    for version in (await client.get(f"/apis/{group}") or {}).get("versions") or ():
        listed = await client.get(f"/apis/{group}/{version['version']}") or {}
        if any(each["name"] == plural for each in listed.get("resources") or ()):
            return Kind(group, version["version"], plural)
    return None

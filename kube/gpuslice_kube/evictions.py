"""Evicts through the Eviction API, after making sure that every one of the pods may go."""

from collections.abc import Sequence
from http import HTTPStatus
from typing import NamedTuple

from gpuslice_crds.base import Json
from gpuslice_crds.selectors import selects
from gpuslice_kube import kinds
from gpuslice_kube.client import ApiError, Client
from gpuslice_kube.kinds import Kind

_BUDGETS = Kind("policy", "v1", "poddisruptionbudgets")


class Pod(NamedTuple):
    namespace: str
    name: str
    uid: str


async def evict(client: Client, pod: Pod, *, dry_run: bool = False) -> bool:
    """Returns whether it was allowed. A pod that is gone already counts as evicted."""
    options: Json = {"preconditions": {"uid": pod.uid}} | ({"dryRun": ["All"]} if dry_run else {})
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}, "deleteOptions": options}
    try:
        await client.create(kinds.PODS.path(pod.namespace, pod.name, "eviction"), body)
    except ApiError as error:
        if error.status is None or error.status > HTTPStatus.INTERNAL_SERVER_ERROR:
            raise
        return error.stale  # 429 is a budget; 500 is two of them for one pod; 400 and 403 are an admission policy.
    return True


async def shielded(client: Client, pods: Sequence[Pod]) -> list[Pod]:
    """Those that stand in the way of evicting them all."""
    refused = [pod for pod in pods if not await evict(client, pod, dry_run=True)]
    if refused or len(pods) == 1:
        return refused
    # A dry run takes nothing off a budget, so two pods can each pass where only one may go.
    for namespace in {pod.namespace for pod in pods}:
        bodies = {pod: await client.get(kinds.PODS.path(*pod[:2])) for pod in pods if pod.namespace == namespace}
        labels = {pod: body["metadata"].get("labels") or {} for pod, body in bodies.items() if body and _is_ready(body)}
        async for page in client.pages(_BUDGETS.path(namespace)):
            for budget in page["items"]:
                covered = [pod for pod in labels if selects(budget["spec"].get("selector"), labels[pod])]
                refused += covered[budget["status"]["disruptionsAllowed"] :]
    return refused


def _is_ready(pod: Json) -> bool:
    return any((each["type"], each["status"]) == ("Ready", "True") for each in pod["status"].get("conditions") or ())

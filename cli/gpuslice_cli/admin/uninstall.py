"""`gpuslice uninstall`. It can be interrupted and run again."""

import asyncio
import sys
from collections.abc import Awaitable, Collection, Iterable
from typing import NamedTuple

import typer
from rich.text import Text

from gpuslice_cli.admin import installed, leftovers, session
from gpuslice_cli.admin.commands import Format
from gpuslice_cli.admin.hand_back import HandBack, until
from gpuslice_cli.admin.node_checks import is_managed
from gpuslice_cli.admin.session import CommandError, items_if_served
from gpuslice_cli.output import progress
from gpuslice_crds import names, pods
from gpuslice_crds.allocation import GPUAllocation
from gpuslice_crds.base import Json, Model
from gpuslice_crds.text import printable
from gpuslice_kube import kinds
from gpuslice_kube.client import Client
from gpuslice_operator.placement.room import plural

_PODS_SHOWN = 20


class Request(NamedTuple):
    node: str | None
    namespace: str | None
    dry_run: bool
    confirm: bool
    wait: bool
    node_files: bool


class Outcome(Model):
    dry_run: bool
    nodes: tuple[str, ...]
    removed: tuple[str, ...]
    left: tuple[str, ...] = ()


async def run(client: Client, request: Request, output: Format) -> None:
    install = await installed.find(client)
    if request.namespace not in (None, install.namespace):
        raise CommandError(f"-n: gpuslice is not in {request.namespace}; leave it out, or write {install.namespace}")
    gpu_nodes = {each["metadata"]["name"]: each for each in await items_if_served(client, kinds.GPU_NODES)}
    nodes = {*gpu_nodes, *(node["metadata"]["name"] for node in await client.items(kinds.NODES) if _is_marked(node))}
    if request.node and request.node not in nodes:
        raise CommandError(f"--node: gpuslice has nothing on a node {request.node}; `kubectl get gpunodes` lists ours")
    nodes = {request.node} if request.node else nodes
    await _refuse_while_in_use(client, nodes)

    objects = [] if request.node else await leftovers.find(client, install)
    declared = [] if request.node else await items_if_served(client, kinds.ALLOCATIONS, labels=f"!{names.POD_UID}")
    removed = [leftovers.describe(*each) for each in (*((kinds.ALLOCATIONS, body) for body in declared), *objects)]
    outcome = Outcome(dry_run=request.dry_run, nodes=tuple(sorted(nodes)), removed=tuple(removed))
    if not request.dry_run:
        if request.confirm:
            print(_render(outcome.changed(dry_run=True)), file=sys.stderr)
            typer.confirm("Go ahead?", abort=True, err=True)
        await _close(client, [gpu_nodes[name] for name in nodes if name in gpu_nodes], nodes)
        report = progress()
        jobs = [HandBack(client, install, node, report) for node in outcome.nodes]
        left = await _all(job.run(node_files=request.node_files, wait=request.wait) for job in jobs)
        if not request.node:
            report("Removing the operator, the webhooks and the CRDs")
            left += await leftovers.remove(client, install, objects)
        outcome = outcome.changed(left=tuple(left))
    session.emit(outcome, output, lambda: _render(outcome))


def users(
    allocations: Iterable[GPUAllocation],
    live_pods: Iterable[Json],
    nodes: Collection[str],
    our_claims: Iterable[Json] = (),
) -> list[str]:
    """The pods on these nodes that hold a slice, or have been sent there for one.

    Kubelet lets no pod with a claim of ours end without the agent, so those count even if they hold nothing.
    """
    holders = {each["uid"] for claim in our_claims for each in claim["status"].get("reservedFor") or ()}
    for each in allocations:
        on_old_slices = (user for old in each.status.vacating or () for user in old.pods)
        holders |= {each.pod_uid, *(user.uid for user in (*each.status.pods, *on_old_slices))}
    return sorted(
        f"{pod['metadata']['namespace']}/{pod['metadata']['name']} on {pod['spec']['nodeName']}"
        for pod in live_pods
        if pod["spec"].get("nodeName") in nodes
        and not pods.has_ended(pod)
        and (pod["metadata"]["uid"] in holders or _has_just_arrived(pod))
    )


def _has_just_arrived(pod: Json) -> bool:
    return pod["status"]["phase"] == "Pending" and any(container.has_handle for container in pods.containers(pod))


def _is_marked(node: Json) -> bool:
    return is_managed(node) or any(name.startswith(f"{names.GROUP}/") for name in node["status"].get("capacity", {}))


async def _refuse_while_in_use(client: Client, nodes: Collection[str]) -> None:
    allocations = map(GPUAllocation.model_validate, await items_if_served(client, kinds.ALLOCATIONS))
    if found := users(allocations, await client.items(kinds.PODS), nodes, await leftovers.our_claims(client)):
        shown = [*found[:_PODS_SHOWN], *([f"and {len(found) - _PODS_SHOWN} more"] if found[_PODS_SHOWN:] else [])]
        listing = "".join(f"\n  {printable(each)}" for each in shown)
        raise CommandError(f"slices are in use by {plural(len(found), 'pod')}; end or move them first:{listing}")


async def _close(client: Client, gpu_nodes: list[Json], nodes: Collection[str]) -> None:
    """Cordons the nodes and looks again, since a pod may have come meanwhile. A refusal leaves them as they were."""

    async def set_unschedulable(gpu_node: Json, value: bool | None) -> Json:
        return await client.patch(
            kinds.GPU_NODES.path(name=gpu_node["metadata"]["name"]), {"spec": {"unschedulable": value}}
        )

    async def operator_has_seen() -> bool:
        current = [each for each in await client.items(kinds.GPU_NODES) if each["metadata"]["name"] in nodes]
        return all(each["status"]["observedGeneration"] == each["metadata"]["generation"] for each in current)

    try:
        for gpu_node in gpu_nodes:
            await set_unschedulable(gpu_node, True)
        if gpu_nodes:
            await until(operator_has_seen, 5)  # An operator that is down places nothing either.
        await _refuse_while_in_use(client, nodes)
    except BaseException:
        for gpu_node in gpu_nodes:
            await set_unschedulable(gpu_node, gpu_node["spec"].get("unschedulable"))
        raise


async def _all(jobs: Iterable[Awaitable[list[str]]]) -> list[str]:
    """One node's trouble does not leave the others half done."""
    results = await asyncio.gather(*jobs, return_exceptions=True)
    failures = [each for each in results if isinstance(each, BaseException)]
    for failure in failures:
        if not isinstance(failure, CommandError):
            raise failure
    if failures:
        raise CommandError("\n".join(map(str, failures)))
    return [item for each in results if isinstance(each, list) for item in each]


def _render(outcome: Outcome) -> Text:
    outcome = session.for_terminal(outcome)
    back, gone = ("Would hand back", "Would remove") if outcome.dry_run else ("Handed back", "Removed")
    sections = {back: outcome.nodes, gone: outcome.removed, "Left": outcome.left}
    lines = [line for title, items in sections.items() if items for line in (f"{title}:", *(f"  {i}" for i in items))]
    return Text("\n".join(lines) or "gpuslice is not installed here.")

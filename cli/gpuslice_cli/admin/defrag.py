"""`gpuslice defrag`. Only the operator can keep a place for a moved pod, so the command asks it to make the moves."""

import asyncio
import time
from collections import defaultdict
from dataclasses import replace

from rich.text import Text

from gpuslice_cli.admin import installed, rehearsal, session
from gpuslice_cli.admin.commands import Format
from gpuslice_cli.admin.session import CommandError
from gpuslice_crds import names
from gpuslice_crds.base import Model
from gpuslice_kube import evictions, kinds
from gpuslice_kube.client import Client
from gpuslice_operator.ledger.keys import AllocationKey, Holder, PodKey
from gpuslice_operator.ledger.ledger import Ledger
from gpuslice_operator.placement.grounds import Moved
from gpuslice_operator.placement.wording import plural
from gpuslice_operator.scheduling.parties import fellows_of
from gpuslice_operator.scheduling.verdicts import Displace

_POLL_SECONDS = 1.0
_MOST_PLANS = 8
"""Each one leaves out the pods that the one before found to be shielded."""


class Move(Model):
    namespace: str
    pod: str
    uid: str
    memory_mib: int
    to: str


class Admission(Model):
    """A request that moves would let in."""

    kind: str
    namespace: str
    name: str
    uid: str
    node: str
    moves: tuple[Move, ...]
    served: bool | None = None
    """None in a dry run."""


class Result(Model):
    items: tuple[Admission, ...]


async def run(client: Client, dry_run: bool, timeout: int, output: Format) -> None:
    ledger = await installed.read_ledger_with_earmarks(client)
    ledger.rules = replace(ledger.rules, defragment=True)
    admissions = await _within_budgets(client, ledger)
    if admissions and not dry_run:
        admissions = await _carried_out(client, ledger, admissions, timeout)
    result = Result(items=tuple(admissions))
    session.emit(result, output, lambda: _render(session.for_terminal(result)))
    if waiting := [f"{each.namespace}/{each.name}" for each in admissions if each.served is False]:
        raise CommandError(f"still waiting after {timeout} s: {', '.join(waiting)}; to see why, run: gpuslice why -A")


def plan(ledger: Ledger) -> list[Admission]:
    holders: list[Holder] = [key for key, pod in ledger.pods.items() if pod.wants_room]
    holders += [key for key, each in ledger.allocations.items() if not each.pod_uid]
    verdicts = rehearsal.rehearse(ledger, holders, with_victims=True).verdicts
    return [_admission(ledger, each) for each in verdicts if isinstance(each, Displace) and each.vacancies]


def _admission(ledger: Ledger, verdict: Displace) -> Admission:
    holder, grounds = verdict.holder, verdict.earmark.grounds
    moves = (
        Move(namespace=key.namespace, pod=pod.name, uid=pod.key.uid, memory_mib=ground.memory_mib, to=ground.node)
        for key, ground in grounds.items()
        if isinstance(ground, Moved) and (pod := ledger.pod_of(key))
    )
    if isinstance(holder, AllocationKey):
        identity = {"kind": "GPUAllocation", "name": holder.name, "uid": ledger.allocations[holder].metadata.uid}
    else:
        identity = {"kind": "Pod", "name": ledger.pods[PodKey(holder.namespace, holder.uid)].name, "uid": holder.uid}
    return Admission.model_validate(
        identity | {"namespace": holder.namespace, "node": verdict.earmark.node, "moves": tuple(moves)}
    )


async def _within_budgets(client: Client, ledger: Ledger) -> list[Admission]:
    for _ in range(_MOST_PLANS):
        admissions = plan(ledger)
        movers = [evictions.Pod(each.namespace, each.pod, each.uid) for one in admissions for each in one.moves]
        if not (shielded := await evictions.shielded(client, movers)):
            return admissions
        for pod in shielded:
            ledger.protect(PodKey(pod.namespace, pod.uid))
    return [each for each in admissions if not any(move.uid == pod.uid for move in each.moves for pod in shielded)]


async def _carried_out(client: Client, ledger: Ledger, admissions: list[Admission], timeout: int) -> list[Admission]:
    """The request is on GPUNodes, which no tenant may write. The operator plans anew, and may choose other pods."""
    by_node: dict[str, set[str]] = defaultdict(set)
    for each in admissions:
        fellows = fellows_of(ledger, PodKey(each.namespace, each.uid))
        by_node[each.node].update(key.uid for key in fellows if isinstance(key, PodKey))
    deadline = time.monotonic() + timeout
    try:
        for node, uids in by_node.items():
            await _ask(client, node, ",".join(sorted(uids)))
        while True:
            admissions = [each.changed(served=each.served or await _is_served(client, each)) for each in admissions]
            if all(each.served for each in admissions) or time.monotonic() > deadline:
                return admissions
            await asyncio.sleep(_POLL_SECONDS)
    finally:
        for node in by_node:
            await _ask(client, node, None)


async def _ask(client: Client, node: str, uids: str | None) -> None:
    await client.patch(kinds.GPU_NODES.path(name=node), {"metadata": {"annotations": {names.DEFRAGMENT_FOR: uids}}})


async def _is_served(client: Client, admission: Admission) -> bool:
    selector = (
        {"labels": f"{names.POD_UID}={admission.uid}"}
        if admission.kind == "Pod"
        else {"fields": f"metadata.name={admission.name}"}
    )
    found = await client.items(kinds.ALLOCATIONS, admission.namespace, **selector)
    return any(each["status"].get("phase") == "Bound" for each in found)


def _render(result: Result) -> Text:
    lines = []
    for each in result.items:
        outcome = {None: "would get", True: "has got", False: "has yet to get"}[each.served]
        by = plural(len(each.moves), "move")
        lines.append(f"{each.kind} {each.namespace}/{each.name} {outcome} room on node {each.node}, by {by}:")
        lines += [f"  pod {e.namespace}/{e.pod} ({e.memory_mib} MiB) to node {e.to}" for e in each.moves]
    return Text("\n".join(lines) or "Nothing waits that moving pods would let in.")

"""`gpuslice why`."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from http import HTTPStatus

from rich.text import Text

from gpuslice_cli.admin import answers, installed, session
from gpuslice_cli.admin.answers import Answer
from gpuslice_cli.admin.commands import Format
from gpuslice_cli.admin.session import CommandError
from gpuslice_crds import names, pods
from gpuslice_crds.base import Json, Model
from gpuslice_crds.reasons import Reason
from gpuslice_kube import kinds
from gpuslice_kube.client import ApiError, Client

_KINDS = {"Pod": kinds.PODS, "GPUAllocation": kinds.ALLOCATIONS}
_SPELLINGS = {
    **dict.fromkeys(["pod", "pods", "po"], "Pod"),
    **dict.fromkeys(["gpuallocation", "gpuallocations", "gpualloc", "allocation"], "GPUAllocation"),
}
_GROUPS_SHOWN = 10
_NO_RIGHTS = "; to see what each node lacks you need the right to list nodes, and all namespaces' pods and allocations"


class Answers(Model):
    items: tuple[Answer, ...]


async def show(client: Client, name: str | None, namespace: str | None, output: Format) -> None:
    """`namespace` is empty for all, and None for the context's."""
    namespace = client.namespace if namespace is None else namespace
    where = f"namespace {namespace}" if namespace else "any namespace"
    subjects = await (_named(client, name, namespace) if name else _unsettled(client, namespace))
    if name and not subjects:
        raise CommandError(f"there is no pod or GPUAllocation {name} in {where}; choose another with -n, or use -A")
    try:
        ledger = await installed.read_ledger_with_earmarks(client)
    except ApiError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
        recorded = (answers.as_recorded(*subject) for subject in subjects)
        found = [each.changed(summary=each.summary + _NO_RIGHTS * each.waiting) for each in recorded]
    else:
        found = [
            (answers.about_pod if kind == "Pod" else answers.about_allocation)(ledger, body) for kind, body in subjects
        ]
    found = await _with_refused_writes(client, namespace, subjects, found)
    result = Answers(items=tuple(each for each in found if name or each.waiting))
    session.emit(result, output, lambda: Text("\n\n").join(map(render, result.items)) or f"Nothing waits in {where}.")


async def _with_refused_writes(
    client: Client, namespace: str, subjects: list[tuple[str, Json]], found: list[Answer]
) -> list[Answer]:
    """An allocation whose status cannot be written has only an Event to say so."""
    refusals: dict[str, str] = {}
    with suppress(ApiError):  # A tenant may lack the right.
        events = await client.items(kinds.EVENTS, namespace, fields=f"reason={Reason.WRITE_REFUSED}")
        refusals = {each["involvedObject"]["uid"]: each["message"] for each in events}
    return [
        answer.changed(summary=f"waits because the operator's writes to it are refused: {refusal}", changes=())
        if answer.waiting and not answer.recorded and (refusal := refusals.get(body["metadata"]["uid"]))
        else answer
        for answer, (_, body) in zip(found, subjects, strict=True)
    ]


async def _named(client: Client, reference: str, namespace: str) -> list[tuple[str, Json]]:
    spelling, _, name = reference.rpartition("/")
    kind = _SPELLINGS.get(spelling.lower().removesuffix(f".{names.GROUP}"))
    if (spelling and kind is None) or not name or set(name) & set(",=!\\"):
        raise CommandError(f"{reference!r}: write NAME, pod/NAME or gpualloc/NAME, and give the namespace with -n")
    for each in [kind] if kind else _KINDS:
        if found := await client.items(_KINDS[each], namespace, fields=f"metadata.name={name}"):
            return [(each, body) for body in found]
    return []


async def _unsettled(client: Client, namespace: str) -> list[tuple[str, Json]]:
    pending = await client.items(kinds.PODS, namespace, fields="status.phase=Pending")
    declared = await client.items(kinds.ALLOCATIONS, namespace, labels=f"!{names.POD_UID}")
    asking = [pod for pod in pending if _is_ours(pod)]
    return [*(("Pod", each) for each in asking), *(("GPUAllocation", each) for each in declared)]


def _is_ours(pod: Json) -> bool:
    """A gang's member may ask for no device."""
    is_member = pod["spec"].get("schedulerName") == names.SCHEDULER and not pod["spec"].get("nodeName")
    return is_member or any(container.has_handle for container in pods.containers(pod))


def render(answer: Answer) -> Text:
    answer = session.for_terminal(answer)
    title = Text.assemble((f"{answer.kind} {answer.namespace}/{answer.name}", "bold"), f" {answer.summary}")
    # Beside the amounts, the recorded reason would only say the same again.
    is_told_below = answer.changes and all(node.lacks for node in answer.nodes)
    recorded = [answer.recorded] if answer.recorded and not is_told_below else []
    sections = {
        "Asked": answer.asked,
        "With the old shape": answer.outdated or (),
        "Last reason given": recorded,
        "Nodes": list(_node_lines(answer)),
        "Smallest change": answer.changes[:1],
        "Or": answer.changes[1:],
    }
    lines = [title]
    for heading, items in sections.items():
        if items:
            lines += [Text(f"{heading}:", "cyan"), *(Text(f"  {item}") for item in items)]
    return Text("\n").join(lines)


def _node_lines(answer: Answer) -> Iterator[str]:
    """Nodes that lack the same are told together."""
    groups: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for node in answer.nodes:
        groups[node.lacks].append(node.name)
    for lacks, nodes in list(groups.items())[:_GROUPS_SHOWN]:
        yield ", ".join(nodes[:3]) + (f" and {len(nodes) - 3} more" if nodes[3:] else "")
        yield from (f"  {lack}" for lack in lacks or ["has room"])
    if rest := sum(map(len, list(groups.values())[_GROUPS_SHOWN:])):
        yield f"and {rest} more nodes, which -o yaml lists"

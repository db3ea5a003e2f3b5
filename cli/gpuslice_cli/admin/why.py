"""`gpuslice why`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

from rich.text import Text

from gpuslice_cli.admin import answers, hearsay, reading, session, workloads
from gpuslice_cli.admin.answers import Answer
from gpuslice_cli.admin.commands import Format
from gpuslice_cli.admin.picture import EVERYTHING, FOR_CLAIMS, Picture, covers_fleet, is_ours
from gpuslice_cli.admin.refused_pods import FAILED_CREATE
from gpuslice_cli.admin.session import CommandError
from gpuslice_crds import names
from gpuslice_crds.base import Json, Model
from gpuslice_crds.reasons import Reason
from gpuslice_crds.text import printable
from gpuslice_kube import kinds
from gpuslice_kube.client import ApiError, Client

_KINDS = {"Pod": kinds.PODS, "GPUAllocation": kinds.ALLOCATIONS}
_SPELLINGS = {
    **dict.fromkeys(["pod", "pods", "po"], "Pod"),
    **dict.fromkeys(["gpuallocation", "gpuallocations", "gpualloc", "allocation"], "GPUAllocation"),
}
_HOW_TO_NAME = "write NAME, pod/NAME or gpualloc/NAME, or a workload such as deploy/NAME; give the namespace with -n"
_GROUPS_SHOWN = 10

Subject = tuple[str, Json]
"""A pod or an allocation, with its kind."""


class Answers(Model):
    items: tuple[Answer, ...]


async def show(client: Client, name: str | None, namespace: str | None, output: Format) -> None:
    """`namespace` is empty for all, and None for the context's."""
    namespace = client.namespace if namespace is None else namespace
    where = f"namespace {namespace}" if namespace else "any namespace"
    if name:
        found = await _about_named(client, name, namespace, where)
    else:
        found = [each for each in await _about(client, namespace, await _unsettled(client, namespace)) if each.waiting]
    result = Answers(items=tuple(found))
    session.emit(result, output, lambda: Text("\n\n").join(_told_once(result.items)) or f"Nothing waits in {where}.")


def answer(picture: Picture, kind: str, body: Json) -> Answer:
    if picture.has_fleet:
        return (answers.about_pod if kind == "Pod" else answers.about_allocation)(picture.ledger, body)
    return (hearsay.about_pod if kind == "Pod" else hearsay.about_allocation)(picture, body)


async def _about(client: Client, namespace: str, subjects: list[Subject]) -> list[Answer]:
    if not subjects or await reading.refusal(client, kinds.ALLOCATIONS, namespace):
        return [answers.as_recorded(*each) for each in subjects]
    scope = await reading.scope_of(client, None, EVERYTHING, home=namespace)
    if not covers_fleet(scope):
        scope = await reading.scope_of(client, namespace, (kinds.PODS, kinds.QUOTAS, *FOR_CLAIMS))
    picture = await reading.read(client, scope)
    return await _with_refused_writes(client, namespace, subjects, [answer(picture, *each) for each in subjects])


async def _about_named(client: Client, reference: str, namespace: str, where: str) -> list[Answer]:
    spelling, _, name = reference.rpartition("/")
    if not name or "/" in spelling or set(name) & set(",=!\\"):
        raise CommandError(f"{reference!r}: {_HOW_TO_NAME}")
    kind = _SPELLINGS.get(spelling.lower().removesuffix(f".{names.GROUP}"))
    if spelling and kind is None:
        return await _about_workloads(client, spelling, name, namespace, where)
    for each in [kind] if kind else _KINDS:
        if found := await client.items(_KINDS[each], namespace, fields=f"metadata.name={name}"):
            return await _about(client, namespace, [(each, body) for body in found])
    raise CommandError(f"there is no pod or GPUAllocation {name} in {where}; choose another with -n, or use -A")


async def _about_workloads(client: Client, spelling: str, name: str, namespace: str, where: str) -> list[Answer]:
    objects = [
        item | {"kind": kind}
        for kind, source in {**workloads.KINDS, "Pod": kinds.PODS}.items()
        if kind == "Pod" or workloads.is_spelt(kind, spelling) or not await reading.refusal(client, source, namespace)
        for item in await client.items(source, namespace)
    ]
    families = [workloads.family_of(each, objects) for each in workloads.named(spelling, name, objects)]
    if not families:
        if kind := next((each for each in workloads.KINDS if workloads.is_spelt(each, spelling)), None):
            raise CommandError(f"there is no {kind} {name} in {where}; choose another with -n, or use -A")
        raise CommandError(f"no pod in {where} belongs to a {spelling} {name}; {_HOW_TO_NAME}")
    failures: list[Json] = []
    with suppress(ApiError):  # A tenant may lack the right.
        failures = await client.items(kinds.EVENTS, namespace, fields=f"reason={FAILED_CREATE}")
    found = []
    for family in families:
        of_pods = await _about(client, namespace, [("Pod", each) for each in workloads.live_pods(family)])
        found += [workloads.about(family, of_pods, failures), *(each for each in of_pods if each.waiting)]
    return found


async def _with_refused_writes(
    client: Client, namespace: str, subjects: list[Subject], found: list[Answer]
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


async def _unsettled(client: Client, namespace: str) -> list[Subject]:
    pending = await client.items(kinds.PODS, namespace, fields="status.phase=Pending")
    declared = await client.items(kinds.ALLOCATIONS, namespace, labels=f"!{names.POD_UID}")
    asking = [pod for pod in pending if is_ours(pod)]
    return [*(("Pod", each) for each in asking), *(("GPUAllocation", each) for each in declared)]


def _told_once(found: Iterable[Answer]) -> Iterator[Text]:
    """Replicas wait for the same."""
    alike: dict[Answer, list[str]] = defaultdict(list)
    for each in found:
        alike[each.changed(name="")].append(each.name)
    for shared, (first, *others) in alike.items():
        same = Text(f"\nThe same goes for {printable(', '.join(others))}.") if others else Text()
        yield render(shared.changed(name=first)) + same


def render(answer: Answer) -> Text:
    answer = session.for_terminal(answer)
    title = Text.assemble((f"{answer.kind} {answer.namespace}/{answer.name}", "bold"), f" {answer.summary}")
    # Beside the amounts, the recorded reason would only say the same again.
    is_told_below = answer.changes and answer.nodes and all(node.lacks for node in answer.nodes)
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

"""`gpuslice top`."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from http import HTTPStatus
from itertools import accumulate, pairwise
from typing import NamedTuple

from rich.live import Live
from rich.text import Text

from gpuslice_cli.admin import cards, installed, session
from gpuslice_cli.admin.cards import Card, Overview, Tenant, Usage
from gpuslice_cli.admin.commands import Format
from gpuslice_cli.admin.session import CommandError
from gpuslice_crds import names
from gpuslice_crds.base import Json
from gpuslice_kube import kinds
from gpuslice_kube.client import ApiError, Client
from gpuslice_kube.kinds import Kind
from gpuslice_kube.mirror import Mirror
from gpuslice_operator.ledger.ledger import Ledger
from gpuslice_operator.ledger.rules import Rules

_BAR_WIDTH = 30
_REDRAW_SECONDS = 0.5
# Each part has a glyph of its own, so that the bar can be read without colour.
_PARTS = {
    "used": ("█", "green"),
    "allocated": ("▒", "cyan"),
    "unmanaged": ("x", "yellow"),
    "free": ("·", "dim"),
}


class Query(NamedTuple):
    namespace: str | None
    """Empty for all; None for all that the user may see."""
    node: str | None


async def show(client: Client, query: Query, output: Format) -> None:
    bodies = {kind: await client.items(kind, namespace) for kind, namespace in (await _sources(client, query)).items()}
    overview = _overview(bodies, query, await installed.rules(client))
    session.emit(overview, output, lambda: render(overview))


async def watch(client: Client, query: Query, output: Format) -> None:
    """On a terminal it redraws; anywhere else it prints each new state."""
    news, sources, rules = asyncio.Event(), await _sources(client, query), await installed.rules(client)
    mirrors: dict[Kind, Mirror[Json]] = {kind: Mirror(kind, "", dict, news.set, sources[kind]) for kind in sources}
    watches = asyncio.gather(*(mirror.run(client) for mirror in mirrors.values()))
    console, shown = session.console(), None
    screen: AbstractContextManager[Live | None] = nullcontext()
    if output == "text" and console.is_terminal:
        screen = Live(console=console, auto_refresh=False)
    try:
        with screen as live:
            while await news.wait():
                news.clear()
                if not all(mirror.listed for mirror in mirrors.values()):
                    continue
                overview = _overview({kind: mirror.by_uid.values() for kind, mirror in mirrors.items()}, query, rules)
                if overview != shown and live:
                    live.update(render(overview), refresh=True)
                elif overview != shown:
                    session.emit(overview, output, (render(overview) + "\n").copy)
                shown = overview
                await asyncio.sleep(_REDRAW_SECONDS)
    finally:
        watches.cancel()
        await asyncio.gather(watches, return_exceptions=True)


async def _sources(client: Client, query: Query) -> dict[Kind, str]:
    """What to list, and in which namespace. Each is tried here, since a mirror would retry a refusal for ever."""

    async def refusal(kind: Kind, namespace: str) -> ApiError | None:
        try:
            await client.items(kind, namespace, fields="metadata.name=-")
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            return error
        return None

    namespace = query.namespace
    if namespace is None:
        namespace = client.namespace if await refusal(kinds.ALLOCATIONS, "") else ""
    if error := await refusal(kinds.GPU_NODES, "") or await refusal(kinds.ALLOCATIONS, namespace):
        raise error
    quotas = {} if await refusal(kinds.QUOTAS, namespace) else {kinds.QUOTAS: namespace}
    return {kinds.GPU_NODES: "", kinds.ALLOCATIONS: namespace, **quotas}


def _overview(bodies: Mapping[Kind, Iterable[Json]], query: Query, rules: Rules) -> Overview:
    ledger = Ledger(rules)
    for kind, items in bodies.items():
        for item in items:
            ledger.versions[kind].observe(item)
    if query.node and query.node not in ledger.gpu_nodes:
        raise CommandError(f"--node: there is no GPUNode {query.node}; `kubectl get gpunodes` lists them")
    return cards.overview(ledger, query.node)


def render(overview: Overview) -> Text:
    overview = session.for_terminal(overview)
    if not overview.nodes:
        return Text(f"There are no GPU nodes. Hand one to gpuslice with: kubectl label node NODE {names.MANAGED}=true")
    title_width = max((len(_title(card)) for node in overview.nodes for card in node.cards), default=0)
    columns = _numbers("ALLOC", "USED", "UNMGD", "FREE", "TOTAL", "COMPUTE")
    header = f"{'':{title_width + 4}}{'MEMORY (MiB)':{_BAR_WIDTH}}{columns}"
    lines = [Text(header, "bold")]
    for node in overview.nodes:
        lines.append(
            Text.assemble((node.name, "bold"), (f"  not ready: {node.trouble}" if node.trouble else "", "red"))
        )
        for card in node.cards:
            lines += _card_lines(card, title_width)
    lines.append(Text("  ").join(Text.assemble((glyph, style), f" {name}") for name, (glyph, style) in _PARTS.items()))
    if overview.namespaces:
        lines += [Text(), *_namespace_lines(overview.namespaces)]
    lines += [Text(f"Pending: {each.namespace}/{each.name} {each.message}", "yellow") for each in overview.pending]
    return Text("\n").join(lines)


def _namespace_lines(usages: tuple[Usage, ...]) -> Iterator[Text]:
    rows: list[tuple[str, ...]] = [("NAMESPACE", "RESOURCE", "HELD", "QUOTA")]
    rows += [
        (each.namespace, each.resource, str(each.used), "-" if each.limit is None else str(each.limit))
        for each in usages
    ]
    if any(each.guarantee is not None for each in usages):
        guarantees = ("-" if each.guarantee is None else str(each.guarantee) for each in usages)
        rows = [(*row, cell) for row, cell in zip(rows, ("GUARANTEED", *guarantees), strict=True)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (f"{cell:{align}{width}}" for cell, align, width in zip(row, "<<>>>", widths, strict=False))
        yield Text("  ".join(cells), "bold" if row is rows[0] else "")


def _card_lines(card: Card, title_width: int) -> Iterator[Text]:
    numbers = _numbers(
        card.allocated_mib, card.used_mib, card.unmanaged_mib, card.free_mib, card.allocatable_mib, f"{card.compute}%"
    )
    yield Text.assemble(f"  {_title(card):{title_width}}  ", bar(card), numbers)
    if card.trouble:
        yield Text(f"    {card.trouble}", "red")
    for tenant in card.tenants:
        amounts = _numbers(tenant.memory_mib, "", "", "", "", f"{tenant.compute}%")
        yield Text(f"    {_who(tenant):{title_width + _BAR_WIDTH}}{amounts}")
        if tenant.trouble:
            yield Text(f"      {tenant.trouble}", "red")
    if (unseen := card.slices - len(card.tenants)) > 0:
        yield Text(f"    and {unseen} in other namespaces", "dim")


def bar(card: Card) -> Text:
    taken = [card.used_mib, max(0, card.allocated_mib - card.used_mib), card.unmanaged_mib]
    amounts = [*taken, max(0, card.allocatable_mib - sum(taken))]
    if not any(amounts):
        return Text(" " * _BAR_WIDTH)
    edges = [0, *(round(_BAR_WIDTH * edge / sum(amounts)) for edge in accumulate(amounts))]
    cells = [end - start for start, end in pairwise(edges)]
    for at, amount in enumerate(amounts):
        if amount and not cells[at]:  # However little there is, it shows.
            cells[cells.index(max(cells))] -= 1
            cells[at] = 1
    return Text.assemble(
        *((glyph * count, style) for (glyph, style), count in zip(_PARTS.values(), cells, strict=True))
    )


def _title(card: Card) -> str:
    return f"{card.label} {card.model.removeprefix('NVIDIA ')}"


def _who(tenant: Tenant) -> str:
    if tenant.container is not None:
        return f"{tenant.namespace}/{tenant.pods[0]} ({tenant.container})"
    users = f"used by {', '.join(tenant.pods)}" if tenant.pods else "unused"
    return f"{tenant.namespace}/{tenant.allocation} (reserved, {users})"


def _numbers(*values: object) -> str:
    *memory, compute = values
    return "".join(f"{value:>7}" for value in memory) + f"{compute:>9}"

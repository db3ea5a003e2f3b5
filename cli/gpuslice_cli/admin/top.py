"""`gpuslice top`."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from http import HTTPStatus
from itertools import accumulate, pairwise
from typing import NamedTuple

from rich.live import Live
from rich.text import Text

from gpuslice_cli.admin import cards, session
from gpuslice_cli.admin.cards import Card, Overview, Tenant
from gpuslice_cli.admin.commands import Format
from gpuslice_cli.admin.session import CommandError
from gpuslice_crds import names
from gpuslice_crds.allocation import GPUAllocation
from gpuslice_crds.node import GPUNode
from gpuslice_kube import kinds
from gpuslice_kube.client import ApiError, Client
from gpuslice_kube.mirror import Mirror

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
    gpu_nodes = map(GPUNode.model_validate, await client.items(kinds.GPU_NODES))
    allocations = await client.items(kinds.ALLOCATIONS, await _namespace(client, query))
    overview = _overview(gpu_nodes, map(GPUAllocation.model_validate, allocations), query)
    session.emit(overview, output, lambda: render(overview))


async def watch(client: Client, query: Query, output: Format) -> None:
    """On a terminal it redraws; anywhere else it prints each new state."""
    await anext(client.pages(kinds.GPU_NODES.path(), metadata_only=True))  # A mirror would retry a refusal for ever.
    news = asyncio.Event()
    nodes = Mirror(kinds.GPU_NODES, "", GPUNode.model_validate, news.set)
    allocations = Mirror(kinds.ALLOCATIONS, "", GPUAllocation.model_validate, news.set, await _namespace(client, query))
    watches = asyncio.gather(nodes.run(client), allocations.run(client))
    console, shown = session.console(), None
    screen: AbstractContextManager[Live | None] = nullcontext()
    if output == "text" and console.is_terminal:
        screen = Live(console=console, auto_refresh=False)
    try:
        with screen as live:
            while await news.wait():
                news.clear()
                if not (nodes.listed and allocations.listed):
                    continue
                overview = _overview(nodes.by_uid.values(), allocations.by_uid.values(), query)
                if overview != shown and live:
                    live.update(render(overview), refresh=True)
                elif overview != shown:
                    session.emit(overview, output, (render(overview) + "\n").copy)
                shown = overview
                await asyncio.sleep(_REDRAW_SECONDS)
    finally:
        watches.cancel()
        await asyncio.gather(watches, return_exceptions=True)


async def _namespace(client: Client, query: Query) -> str:
    """The one to list allocations in, or empty for all."""
    try:
        await anext(client.pages(kinds.ALLOCATIONS.path(query.namespace or ""), fields="metadata.name=-"))
    except ApiError as error:
        if error.status != HTTPStatus.FORBIDDEN or query.namespace is not None:
            raise
        return await _namespace(client, query._replace(namespace=client.namespace))
    return query.namespace or ""


def _overview(gpu_nodes: Iterable[GPUNode], allocations: Iterable[GPUAllocation], query: Query) -> Overview:
    chosen = [each for each in gpu_nodes if query.node in (None, each.metadata.name)]
    if query.node and not chosen:
        raise CommandError(f"--node: there is no GPUNode {query.node}; `kubectl get gpunodes` lists them")
    return cards.overview(chosen, allocations)


def render(overview: Overview) -> Text:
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
    lines += [Text(f"Pending: {each.namespace}/{each.name} {each.message}", "yellow") for each in overview.pending]
    legend = (Text.assemble((glyph, style), f" {name}") for name, (glyph, style) in _PARTS.items())
    return Text("\n").join([*lines, Text("  ").join(legend)])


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

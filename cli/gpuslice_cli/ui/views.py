"""What the page shows for one address: the figures, searched, filtered and cut into pages. No I/O."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Literal, TypeVar

from pydantic import Field

from gpuslice_cli.admin import session
from gpuslice_cli.admin.cards import Card, Node, Tenant
from gpuslice_cli.admin.picture import Picture
from gpuslice_cli.ui.figures import Figures, Waiter
from gpuslice_cli.usage import groups, remarks
from gpuslice_cli.usage.groups import Group
from gpuslice_crds.base import Json, Model
from gpuslice_crds.quantity import MAX_COMPUTE, MIN_MEMORY_MIB
from gpuslice_kube import kinds
from gpuslice_operator.reconcilers import use

T = TypeVar("T")

_NODES_A_PAGE, _WAITERS_A_PAGE, _ROWS_A_PAGE = 24, 20, 50
_KINDS = {"pod": "Pod", "gpuallocation": "GPUAllocation"}


class Address(Model):
    """The page's query string."""

    view: Literal["fleet", "queue", "namespaces", "usage", "bill"] = "fleet"
    q: str = Field(default="", max_length=200)
    show: Literal["", "trouble", "free"] = ""
    model: str = Field(default="", max_length=200)
    namespace: str = Field(default="", max_length=63)
    by: str = Field(default="workload", max_length=330)
    since: str = Field(default="", max_length=40)
    until: str = Field(default="", max_length=40)
    page: int = Field(default=1, ge=1)
    selected: str = Field(default="", max_length=600)

    def finds(self, *texts: str | None) -> bool:
        """Whether each word of the search is in one of them."""
        haystack = " ".join(filter(None, texts)).lower()
        return all(word in haystack for word in self.q.lower().split())

    def finds_group(self, row: Group) -> bool:
        return self.finds(f"{row.namespace or ''}/{row.workload or ''}", row.label)


def shown(figures: Figures, address: Address) -> Json:
    build = {"fleet": _fleet, "queue": _queue, "namespaces": _namespaces, "usage": _usage}.get(address.view)
    is_ready = figures.picture.is_whole or address.view == "fleet"
    return {
        "of": address.view,
        "isWhole": figures.picture.is_whole,
        "summary": _summary(figures),
        "limits": list(_limits(figures.picture)),
        "view": build(figures, address) if build and is_ready else None,
        "selected": _selected(figures, address.selected) if address.selected else None,
    }


def paged(items: Sequence[T], address: Address, size: int = _ROWS_A_PAGE) -> tuple[Sequence[T], Json]:
    pages = max(1, -(-len(items) // size))
    page = min(address.page, pages)
    return items[(page - 1) * size : page * size], {"page": page, "pages": pages, "found": len(items)}


def as_text(model: Model) -> Json:
    """Control characters are spelt out as in a terminal, or one could turn a line's direction."""
    return session.for_terminal(model).to_json()


def _summary(figures: Figures) -> Json:
    overview, picture = figures.overview, figures.picture
    all_cards = [card for node in overview.nodes for card in node.cards]
    own = overview.slices or ()
    return {
        "hasCards": picture.has_cards,
        "nodes": len(overview.nodes),
        "cards": len(all_cards),
        "troubledCards": sum(bool(node.trouble or card.trouble) for node in overview.nodes for card in node.cards),
        "slices": sum(card.slices for card in all_cards) + len(own),
        "allocatableMiB": sum(card.allocatable_mib for card in all_cards),
        "allocatedMiB": sum(card.allocated_mib for card in all_cards) + sum(each.memory_mib for each in own),
        "usedMiB": sum(card.used_mib for card in all_cards) + sum(each.used_mib or 0 for each in own),
        "freeMiB": sum(card.free_mib for node in overview.nodes if not node.trouble for card in node.cards),
        "waiting": len(figures.queue) if picture.is_whole else None,
        "models": sorted({card.model for card in all_cards}),
        "namespaces": sorted({each.namespace for each in overview.namespaces}),
    }


def _limits(picture: Picture) -> Iterator[str]:
    if picture.namespace:
        yield f"You see only the namespace {picture.namespace}."
    if not picture.has_cards:
        yield "To see whole cards you need the right to list GPUNodes."
    if kinds.PODS not in picture.scope:
        yield "You may not list pods, so the queue lacks them."
    elif not picture.has_fleet:
        yield "The reasons for waiting are the operator's last word, as you cannot see the whole fleet."
    if kinds.QUOTAS not in picture.scope:
        yield "You may not list ResourceQuotas, so none is shown."


def _fleet(figures: Figures, address: Address) -> Json:
    overview = figures.overview
    if overview.slices is not None:
        own = [
            e for e in overview.slices if address.finds(e.node, _words(e)) and address.namespace in ("", e.namespace)
        ]
        slices, paging = paged(own, address)
        return paging | {"slices": [as_text(each) for each in slices]}
    found = [each for node in overview.nodes if (each := _matching(node, address))]
    nodes, paging = paged(found, address, _NODES_A_PAGE)
    return paging | {
        "nodes": [as_text(node) for node in nodes],
        "map": [_in_brief(node) for node in found] if paging["pages"] > 1 else [],
    }


def _matching(node: Node, address: Address) -> Node | None:
    def matches(card: Card) -> bool:
        has_room = card.free_mib >= MIN_MEMORY_MIB and card.compute < MAX_COMPUTE and not node.trouble
        return (
            {"": True, "trouble": bool(card.trouble or node.trouble), "free": has_room}[address.show]
            and address.model in ("", card.model)
            and (not address.namespace or any(each.namespace == address.namespace for each in card.tenants))
            and (not address.q or address.finds(node.name, card.model, card.uuid, *map(_words, card.tenants)))
        )

    if not node.cards:  # Its agent has yet to report.
        return (
            node
            if address.show != "free" and not (address.model or address.namespace) and address.finds(node.name)
            else None
        )
    found = tuple(filter(matches, node.cards))
    return (node if len(found) == len(node.cards) else node.changed(cards=found)) if found else None


def _words(tenant: Tenant) -> str:
    return " ".join(f"{tenant.namespace}/{name}" for name in (tenant.allocation, *tenant.pods))


def _in_brief(node: Node) -> tuple[str, int, bool]:
    """Its name, the percent of its memory that is held, and whether anything is wrong."""
    size = sum(card.allocatable_mib for card in node.cards)
    held = round(100 * sum(card.allocated_mib for card in node.cards) / size) if size else 0
    return node.name, held, bool(node.trouble) or any(card.trouble for card in node.cards)


def _queue(figures: Figures, address: Address) -> Json:
    def entry(place: int, waiter: Waiter) -> Json:
        created = datetime.fromisoformat(waiter.body["metadata"]["creationTimestamp"]).timestamp()
        age = remarks.duration(max(0, int(figures.now - created)))
        answer = as_text(figures.short_answer(waiter))
        return {"place": place, "age": age, "priority": waiter.priority, "borrows": waiter.borrows, "why": answer}

    found = [
        (place, each)
        for place, each in enumerate(figures.queue, 1)
        if address.namespace in ("", each.namespace) and address.finds(f"{each.namespace}/{each.name}")
    ]
    waiters, paging = paged(found, address, _WAITERS_A_PAGE)
    return paging | {"entries": [entry(*each) for each in waiters]}


def _namespaces(figures: Figures, address: Address) -> Json:
    amounts: dict[str, list[Json]] = {each.namespace: [] for each in figures.queue}
    for each in figures.overview.namespaces:
        amounts.setdefault(each.namespace, []).append(each.to_json())
    used = use.by_namespace(figures.picture.ledger)
    found, paging = paged([e for e in sorted(amounts) if address.namespace in ("", e) and address.finds(e)], address)
    rows = (
        {
            "name": name,
            "amounts": amounts[name],
            "usedMiB": used.get(name),
            "waiting": sum(each.namespace == name for each in figures.queue),
        }
        for name in found
    )
    return paging | {"namespaces": list(rows)}


def _usage(figures: Figures, address: Address) -> Json:
    report = figures.report(groups.parse(address.by), address.namespace)
    rows, paging = paged([each for each in report.rows if address.finds_group(each)], address)
    return paging | {
        "rows": [
            as_text(each) | {"marks": remarks.marks(each), "observed": _observed(each.observed_seconds)}
            for each in rows
        ],
        "remarks": list(remarks.on_waste(report)),
    }


def _observed(seconds: int | None) -> str | None:
    return None if seconds is None else remarks.duration(seconds)


def _selected(figures: Figures, selected: str) -> Json:
    """`node/NAME`, `card/NODE/UUID`, `pod/NAMESPACE/NAME` or `gpuallocation/NAMESPACE/NAME`. Empty if it is gone."""
    what, first, second = (*selected.split("/", 2), "", "")[:3]
    if what in _KINDS:
        body = figures.find(_KINDS[what], first, second)
        return {"why": as_text(figures.answer(_KINDS[what], body))} if body else {}
    nodes: Iterable[Node] = figures.overview.nodes if what in ("node", "card") else ()
    for node in (each for each in nodes if each.name == first):
        cards = tuple(card for card in node.cards if what == "node" or card.uuid == second)
        return {"node": as_text(node.changed(cards=cards))} if cards or what == "node" else {}
    return {}

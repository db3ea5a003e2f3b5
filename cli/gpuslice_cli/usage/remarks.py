"""What must be said beside a report's figures. The command and the page say the same."""

from collections.abc import Iterator

from gpuslice_cli.usage import sizing
from gpuslice_cli.usage.bill import Bill
from gpuslice_cli.usage.sizing import State
from gpuslice_cli.usage.waste import Report, Row
from gpuslice_operator.placement.wording import some

_DAY = 86400
_GAPS_SHOWN = 10
_MARKS = {State.AT_LIMIT: "at its limit", State.UNUSED: "has used nothing", State.UNMEASURED: "not measured"}


def marks(row: Row) -> list[str]:
    return [mark for state, mark in _MARKS.items() if any(each.state is state for each in row.requests)]


def on_waste(report: Report) -> Iterator[str]:
    total = report.total
    yield f"The suggestions would free {total.freed_mib} of {total.allocated_mib} MiB{_in_cards(total.freed_cards)}."
    if total.unused_mib:
        unused = f"{total.unused_mib} MiB more{_in_cards(total.unused_cards)}"
        yield f"Slices that have used nothing hold {unused}; end them, or drop their requests."
    if total.at_limit:
        yield "A slice at its limit may need more than it has, so it gets no suggestion."
    yield (
        f"Amounts are in MiB, over all replicas and devices. A suggestion is the highest peak plus "
        f"{report.headroom_percent}%, rounded up to {sizing.STEP_MIB} MiB."
    )
    if any(row.freed_mib and (row.observed_seconds or 0) < _DAY for row in report.rows):
        yield "Some have been observed for less than a day, and may not have reached their peak yet."


def on_bill(bill: Bill) -> Iterator[str]:
    yield f"From {bill.start} to {bill.end}, in steps of {duration(bill.resolution_seconds)}."
    yield "A GPU-hour held is the larger of a slice's share of the memory and of the compute. Used is time computed."
    if bill.prices:
        yield f"The cost is for GPU-hours held: {', '.join(f'{e} at {price:g}' for e, price in bill.prices.items())}."
    yield from shortcomings(bill)


def shortcomings(bill: Bill) -> Iterator[str]:
    if bill.unpriced:
        yield f"There is no --price for {some(bill.unpriced)}, so what ran there has no cost, nor has the total."
    for gap in bill.gaps[:_GAPS_SHOWN]:
        where = f" for {some(gap.nodes)}" if gap.nodes else ""
        yield f"Gap: no data{where} from {gap.start} to {gap.end} ({duration(round(gap.hours * 3600))})."
    if rest := bill.gaps[_GAPS_SHOWN:]:
        yield f"There are {len(rest)} more gaps, which -o json lists."
    if bill.gaps:
        cost = f", which would cost {bill.total.gap_cost:.2f}" if bill.total.gap_cost else ""
        bridged = f" Slices seen on both sides of one held {bill.total.gap_gpu_hours:.2f} GPU-hours more{cost}."
        yield f"What ran in a gap is unknown, so the figures may be too low.{bridged if bill.total.gap_hours else ''}"
    yield from (f"Prometheus warns: {each}" for each in bill.warnings)


def duration(seconds: int) -> str:
    """Its two largest units."""
    parts = list(zip((seconds // _DAY, seconds // 3600 % 24, seconds // 60 % 60, seconds % 60), "dhms", strict=True))
    first = next((at for at, (amount, _) in enumerate(parts) if amount), len(parts))
    return "".join(f"{amount}{unit}" for amount, unit in parts[first : first + 2] if amount) or "0s"


def _in_cards(cards: float | None) -> str:
    return "" if cards is None else f", or {cards:.2f} cards"

"""The two reports as text, and as CSV."""

import csv
import io
from collections.abc import Iterator, Sequence

from rich.text import Text

from gpuslice_cli.admin import session
from gpuslice_cli.usage import remarks
from gpuslice_cli.usage.bill import Bill, Hours
from gpuslice_cli.usage.bill import Row as BillRow
from gpuslice_cli.usage.groups import Group
from gpuslice_cli.usage.waste import Amounts, Report, Row
from gpuslice_crds.text import printable

_STARTS_A_FORMULA = ("=", "+", "-", "@")


def of_waste(report: Report) -> Text:
    def cells(each: Amounts) -> tuple[object, ...]:
        observed = None if each.observed_seconds is None else remarks.duration(each.observed_seconds)
        return each.slices, each.allocated_mib, each.peak_mib, each.suggested_mib, each.freed_mib, observed

    report = session.for_terminal(report)
    names = _name_columns(report.by)
    rows = [(*_names(each), *cells(each), ", ".join(remarks.marks(each))) for each in report.rows]
    header = (*names, "SLICES", "HELD", "PEAK", "SUGGESTED", "FREED", "OBSERVED", "")
    lines = list(session.table(header, rows, "<" * len(names) + ">>>>>><"))
    if pastes := list(_pastes(report)):
        lines += [Text(), Text("To paste:", "cyan"), *pastes]
    return Text("\n").join([*lines, Text(), *map(Text, remarks.on_waste(report))])


def _pastes(report: Report) -> Iterator[Text]:
    for each in dict.fromkeys(request for row in report.rows for request in row.requests if request.line):
        yield Text(f"  {each.namespace}/{each.workload}, {each.where}:")
        yield Text(f"    {each.line}", "bold")


def of_bill(bill: Bill) -> Text:
    def cells(each: Hours) -> list[str | None]:
        amounts = [each.held_gib_hours, each.used_gib_hours, each.held_gpu_hours, each.used_gpu_hours]
        amounts += [each.cost] * has_cost + [each.gap_gpu_hours] * has_gaps
        return [None if amount is None else f"{amount:.2f}" for amount in amounts]

    bill = session.for_terminal(bill)
    names, has_cost, has_gaps = _name_columns(bill.by), bool(bill.prices), bool(bill.total.gap_hours)
    header = [*names, "GiB-H HELD", "GiB-H USED", "GPU-H HELD", "GPU-H USED", *["COST"] * has_cost]
    rows = [(*_names(each), *cells(each)) for each in bill.rows]
    rows.append((*("Total", "")[: len(names)], *cells(bill.total)))
    lines = session.table(header + ["GPU-H IN GAPS"] * has_gaps, rows, "<" * len(names) + ">>>>>>")
    return Text("\n").join([*lines, Text(), *map(Text, remarks.on_bill(bill))])


def _name_columns(by: str) -> Sequence[str]:
    return {"workload": ("NAMESPACE", "WORKLOAD"), "namespace": ("NAMESPACE",)}.get(by, (by.partition("=")[2].upper(),))


def _names(group: Group) -> list[str]:
    return [each or "(none)" for each in (group.namespace, group.workload, group.label) if each is not None]


def as_csv(report: Report | Bill) -> str:
    """The columns are the JSON's keys. In place of the requests come their lines."""
    unused = {"workload": {"label"}, "namespace": {"label", "workload"}}.get(report.by, {"namespace", "workload"})
    fields = (Row if isinstance(report, Report) else BillRow).model_fields
    columns = [field.serialization_alias or name for name, field in fields.items() if name not in unused]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    for row in report.rows:
        values = row.to_json()
        if isinstance(row, Row):
            values["requests"] = "; ".join(each.line for each in row.requests if each.line)
        writer.writerow(_cell(values[column]) for column in columns)
    return text.getvalue()


def _cell(value: object) -> object:
    """A spreadsheet takes what follows an apostrophe for text. Some split at semicolons, so those parts count too."""
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return value
    parts = printable(value).split(";")
    return ";".join(f"'{part}" if part.lstrip(' "').startswith(_STARTS_A_FORMULA) else part for part in parts)

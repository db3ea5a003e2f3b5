"""Gathers what the two reports need, and prints them."""

import sys
import time
from typing import Literal, NamedTuple

from rich.text import Text
from yarl import URL

from gpuslice_cli.admin import reading, session
from gpuslice_cli.admin.picture import Picture
from gpuslice_cli.usage import bill, history, prometheus, remarks, tables, waste
from gpuslice_cli.usage.bill import Bill, Prices
from gpuslice_cli.usage.groups import By
from gpuslice_cli.usage.history import Span
from gpuslice_cli.usage.prometheus import Prometheus, PrometheusError
from gpuslice_crds.base import timestamp
from gpuslice_crds.text import printable
from gpuslice_kube import kinds
from gpuslice_kube.client import Client

Format = Literal["text", "json", "yaml", "csv"]


class Billing(NamedTuple):
    url: URL
    period: Span
    prices: Prices


async def show(client: Client, namespace: str | None, by: By, billing: Billing | None, output: Format) -> None:
    """`namespace` is empty for all, and None for the context's."""
    namespace = client.namespace if namespace is None else namespace
    scope = await reading.scope_of(client, namespace, (kinds.PODS, kinds.GPU_NODES, kinds.NAMESPACES))
    picture = await reading.read(client, scope)
    if billing:
        async with prometheus.connect(billing.url) as source:
            result: Bill | waste.Report = await bill_for(source, picture, by, billing.period, billing.prices)
    else:
        result = waste.report(picture, by, time.time())

    if output == "csv":
        print(tables.as_csv(result), end="", flush=True)
        for line in remarks.shortcomings(result) if isinstance(result, Bill) else ():
            print(f"warning: {printable(line)}", file=sys.stderr)
    elif isinstance(result, Bill):
        session.emit(result, output, lambda: tables.of_bill(result))
    else:
        where = f"namespace {namespace}; choose another with -n, or use -A" if namespace else "any namespace"
        session.emit(
            result, output, lambda: tables.of_waste(result) if result.rows else Text(f"Nothing is held in {where}.")
        )


async def bill_for(
    source: Prometheus, picture: Picture, by: By, period: Span, prices: Prices, namespace: str = ""
) -> Bill:
    past = await history.read(source, period, picture.namespace or namespace, by.key)
    if not past.seen:
        raise PrometheusError(
            f"it has nothing from gpuslice's agents between {timestamp(period.start)} and {timestamp(period.end)}; "
            "have it scrape them, as with the chart's monitoring.podMonitor, or choose another --since"
        )
    return bill.bill(past, picture, by, prices).changed(warnings=tuple(sorted(source.warnings)))

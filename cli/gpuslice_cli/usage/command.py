"""Its options. It imports its work only when it runs."""

import time
from typing import Annotated, Literal

import typer

from gpuslice_cli.admin.commands import AllNamespaces, Context, Kubeconfig
from gpuslice_cli.options import checking

PrometheusUrl = Annotated[
    str | None, typer.Option("--prometheus", metavar="URL", help="A Prometheus that scrapes the agents.")
]
Prices = Annotated[
    list[str] | None,
    typer.Option("--price", metavar="MODEL=PER_HOUR", help="What an hour of such a card costs. Repeat it for each."),
]


def usage(
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", help="Report on this one.", show_default="the context's")
    ] = None,
    all_namespaces: AllNamespaces = False,
    by: Annotated[str, typer.Option(metavar="workload|namespace|label=KEY", help="What a row is.")] = "workload",
    prometheus_url: PrometheusUrl = None,
    since: Annotated[
        str | None, typer.Option(help="The period's start: a time ago, or a date.", show_default="30d")
    ] = None,
    until: Annotated[str | None, typer.Option(help="Its end, likewise.", show_default="now")] = None,
    prices: Prices = None,
    output: Annotated[
        Literal["text", "json", "yaml", "csv"], typer.Option("--output", "-o", help="The format of the result.")
    ] = "text",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show what is held, used and wasted, and the requests that would do. With --prometheus, bill a period."""
    from gpuslice_cli.admin import session
    from gpuslice_cli.usage import groups, options, prometheus, work

    with checking("--by"):
        grouping = groups.parse(by)
    billing, now = None, time.time()
    if prometheus_url is not None:
        with checking("--prometheus"):
            url = prometheus.address(prometheus_url)
        with checking("--until"):
            end = options.moment("0s" if until is None else until, now)
        with checking("--since"):
            period = options.period(options.moment("30d" if since is None else since, now), end, now)
        with checking("--price"):
            billing = work.Billing(url, period, options.prices(prices or ()))
    for option, given in {"--since": since, "--until": until, "--price": prices}.items():
        if given and not billing:
            raise typer.BadParameter("the cluster keeps no history; add --prometheus URL", param_hint=option)
    where = "" if all_namespaces else namespace
    session.run(kubeconfig, context, lambda client: work.show(client, where, grouping, billing, output))

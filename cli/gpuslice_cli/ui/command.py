"""Its options. It imports its work only when it runs."""

from typing import Annotated

import typer

from gpuslice_cli.admin.commands import Context, Kubeconfig
from gpuslice_cli.options import checking
from gpuslice_cli.usage.command import Prices, PrometheusUrl


def ui(
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port on 127.0.0.1.", show_default="a free one")] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page in your browser.")] = True,
    namespace: Annotated[
        str | None,
        typer.Option("--namespace", "-n", help="Name only its tenants.", show_default="all that you may see"),
    ] = None,
    prometheus_url: PrometheusUrl = None,
    prices: Prices = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Serve a live, read-only page of the fleet, the queue, the quotas and the waste, until Ctrl-C."""
    from gpuslice_cli.admin import session
    from gpuslice_cli.ui import server
    from gpuslice_cli.usage import options, prometheus

    with checking("--prometheus"):
        url = None if prometheus_url is None else prometheus.address(prometheus_url)
    with checking("--price"):
        settings = server.Settings(port, browser, namespace, url, options.prices(prices or ()))
    if prices and not url:
        raise typer.BadParameter("the cluster keeps no history; add --prometheus URL", param_hint="--price")
    session.run(kubeconfig, context, lambda client: server.run(client, settings))

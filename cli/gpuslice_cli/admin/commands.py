"""Their options. Each command imports its work only when it runs."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

Kubeconfig = Annotated[Path | None, typer.Option(help="The kubeconfig file.", show_default="as for kubectl")]
Context = Annotated[str | None, typer.Option(help="The kubeconfig's context.", show_default="its current one")]
AllNamespaces = Annotated[bool, typer.Option("--all-namespaces", "-A", help="Look in every namespace.")]
Format = Literal["text", "json", "yaml"]
Output = Annotated[Format, typer.Option("--output", "-o", help="The format of the result.")]


def top(
    namespace: Annotated[
        str | None,
        typer.Option("--namespace", "-n", help="Name only its tenants.", show_default="all that you may see"),
    ] = None,
    all_namespaces: AllNamespaces = False,
    node: Annotated[str | None, typer.Option(help="Show only this node.")] = None,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep it current, until Ctrl-C.")] = False,
    output: Output = "text",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show every card: its allocated, used and unmanaged memory, and who is on it."""
    from gpuslice_cli.admin import session, top

    query = top.Query("" if all_namespaces else namespace, node)
    session.run(kubeconfig, context, lambda client: (top.watch if watch else top.show)(client, query, output))


def why(
    name: Annotated[
        str | None,
        typer.Argument(
            help="NAME, pod/NAME, gpualloc/NAME, or a workload such as deploy/NAME.", show_default="all that wait"
        ),
    ] = None,
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", help="Its namespace.", show_default="the context's")
    ] = None,
    all_namespaces: AllNamespaces = False,
    output: Output = "text",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Say why a pod, a workload or an allocation waits, and the smallest change that would make it fit."""
    from gpuslice_cli.admin import session, why

    session.run(kubeconfig, context, lambda client: why.show(client, name, "" if all_namespaces else namespace, output))


def defrag(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the moves.")] = False,
    timeout: Annotated[int, typer.Option(min=0, help="Seconds to wait for the requests to get their room.")] = 300,
    output: Output = "text",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Move the fewest pods that let in the requests which wait only because free room is scattered."""
    from gpuslice_cli.admin import defrag, session

    session.run(kubeconfig, context, lambda client: defrag.run(client, dry_run, timeout, output))


def doctor(
    before_install: Annotated[
        bool, typer.Option("--before-install", help="Only read, and list what an install would refuse or not fit.")
    ] = False,
    chart_values: Annotated[
        Path | None, typer.Option("--values", help="With --before-install: the chart values that you will use.")
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", help="Check only its pods and workloads.", show_default="all")
    ] = None,
    all_namespaces: AllNamespaces = False,
    output: Output = "text",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Check the install, and give a remedy for each finding. Exits with 1 on a fault."""
    from gpuslice_cli.admin import before_install as planned
    from gpuslice_cli.admin import doctor, findings, session

    if chart_values and not before_install:
        raise typer.BadParameter("it goes only with --before-install", param_hint="--values")
    scope = "" if all_namespaces else namespace or ""
    found = session.run(
        kubeconfig,
        context,
        lambda client: (
            planned.examine(client, scope, chart_values) if before_install else doctor.examine(client, scope)
        ),
    )
    findings.show(found, output)
    if any(each.level == "fault" or (strict and each.level == "warning") for each in found):
        raise typer.Exit(1)


def uninstall(
    node: Annotated[str | None, typer.Option(help="Only hand this node back.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be removed.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    wait: Annotated[bool, typer.Option(help="Wait out the five minutes that kubelet keeps a resource name.")] = True,
    node_files: Annotated[bool, typer.Option(help="Remove the agents' files, which takes a working node.")] = True,
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", help="The install's namespace.", show_default="found by itself")
    ] = None,
    output: Output = "text",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Remove gpuslice from the cluster, or from one node. Refuses while slices are in use."""
    from gpuslice_cli.admin import session, uninstall

    request = uninstall.Request(node, namespace, dry_run, not yes and sys.stdin.isatty(), wait, node_files)
    session.run(kubeconfig, context, lambda client: uninstall.run(client, request, output))

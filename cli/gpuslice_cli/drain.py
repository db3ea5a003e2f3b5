"""`gpuslice drain`. Its work is in `admin.draining`."""

from typing import Annotated

import typer

from gpuslice_cli.admin.commands import Context, Kubeconfig


def drain(
    node: Annotated[str, typer.Argument(help="The node's name.")],
    device: Annotated[
        list[str] | None, typer.Option(help="Only this device, by UUID or index. Repeatable.", show_default="all")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be evicted.")] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Lift the cordon again.")] = False,
    timeout: Annotated[int, typer.Option(min=0, help="Seconds to wait for budgets and for pods to end.")] = 300,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Cordon a node's devices, and evict only the pods that have a slice of them."""
    from gpuslice_cli.admin import draining, session

    request = draining.Request(node, tuple(device or ()), dry_run, undo, timeout)
    session.run(kubeconfig, context, lambda client: draining.run(client, request))

"""The commands. Each imports its part only when it runs, so that the agent never loads kopf, nor the operator NVML."""

import asyncio
import socket
from pathlib import Path
from typing import Annotated

import typer

from gpuslice_cli import sandbox
from gpuslice_cli.output import explaining, start_logging
from gpuslice_cli.sandbox import Kubelet

app = typer.Typer(
    help="Share GPUs between Kubernetes pods by memory and compute.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(sandbox.app, name="sandbox")

Verbose = Annotated[bool, typer.Option("--verbose", help="Log more.")]


@app.command()
def demo(kubelet: Kubelet = True) -> None:
    """Share simulated GPUs between real pods on a throwaway local cluster."""
    from gpuslice_cli.demo import run
    from gpuslice_sandbox.errors import SandboxError

    with explaining(SandboxError):
        run(kubelets=kubelet)


@app.command()
def operator(
    tls_cert: Annotated[Path, typer.Option(exists=True, dir_okay=False, help="The webhooks' certificate.")],
    tls_key: Annotated[Path, typer.Option(exists=True, dir_okay=False, help="Its private key.")],
    webhook_address: Annotated[str, typer.Option(help="Where the webhooks listen.")] = "0.0.0.0",
    webhook_port: Annotated[int, typer.Option(min=1, max=65535, help="The webhooks' port.")] = 9443,
    extender_port: Annotated[int, typer.Option(min=1, max=65535, help="The extender's port, on loopback.")] = 8888,
    extender_client_ca: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="Serve the extender over TLS, to clients of this CA only."),
    ] = None,
    take_over: Annotated[
        str, typer.Option(help="Scheduler names, comma-separated, whose GPU pods move to gpuslice-scheduler.")
    ] = "default-scheduler,hami-scheduler",
    verbose: Verbose = False,
) -> None:
    """Run the operator: the webhooks, the scheduler extender and the controllers."""
    from gpuslice_kube.client import CredentialsError
    from gpuslice_operator.service.main import Settings, run

    start_logging(verbose)
    taken_over = tuple(name.strip() for name in take_over.split(","))
    settings = Settings(webhook_address, webhook_port, extender_port, tls_cert, tls_key, extender_client_ca, taken_over)
    with explaining(CredentialsError, OSError):
        asyncio.run(run(settings))


@app.command()
def agent(
    node_name: Annotated[
        str,
        typer.Option(
            envvar="NODE_NAME",
            default_factory=socket.gethostname,
            show_default="the host name",
            help="This node's name.",
        ),
    ],
    device_plugin_dir: Annotated[Path, typer.Option(help="Kubelet's.")] = Path("/var/lib/kubelet/device-plugins"),
    state_dir: Annotated[Path, typer.Option(help="The agent's own; the same path as on the host.")] = Path(
        "/var/lib/gpuslice"
    ),
    cdi_dir: Annotated[Path, typer.Option(help="Where the runtime looks for CDI specs.")] = Path("/var/run/cdi"),
    sysfs: Annotated[Path, typer.Option(help="Where the host's /sys is.")] = Path("/sys"),
    verbose: Verbose = False,
) -> None:
    """Run the node agent: inventory, health and kubelet's device plugin."""
    from gpuslice_agent.lock import AlreadyRunning
    from gpuslice_agent.main import Settings, run
    from gpuslice_kube.client import CredentialsError

    start_logging(verbose)
    with explaining(AlreadyRunning, CredentialsError, OSError):
        asyncio.run(run(Settings(node_name, device_plugin_dir.absolute(), state_dir.absolute(), cdi_dir, sysfs)))

"""The commands. Each imports its part only when it runs, so that the agent never loads kopf, nor the operator NVML."""

import typer

from gpuslice_cli import sandbox
from gpuslice_cli.admin import commands
from gpuslice_cli.agent import agent, understudy
from gpuslice_cli.autoscaler.command import autoscaler
from gpuslice_cli.drain import drain
from gpuslice_cli.operator import operator
from gpuslice_cli.output import explaining
from gpuslice_cli.sandbox import Kubelet
from gpuslice_cli.simulate.command import simulate
from gpuslice_cli.ui.command import ui
from gpuslice_cli.usage.command import usage

app = typer.Typer(
    help="Share GPUs between Kubernetes pods by memory and compute.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(sandbox.app, name="sandbox")


@app.command()
def demo(kubelet: Kubelet = True) -> None:
    """Share simulated GPUs between real pods on a throwaway local cluster."""
    sandbox.require_sandbox()
    from gpuslice_cli.demo import run
    from gpuslice_sandbox.errors import SandboxError

    with explaining(SandboxError):
        run(kubelets=kubelet)


for command in (
    commands.top,
    commands.why,
    usage,
    ui,
    commands.doctor,
    drain,
    commands.defrag,
    simulate,
    autoscaler,
    commands.uninstall,
):
    app.command()(command)
app.command()(operator)
app.command()(agent)
app.command()(understudy)

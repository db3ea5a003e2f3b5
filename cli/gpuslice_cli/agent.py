"""`gpuslice agent`."""

import asyncio
import socket
from pathlib import Path
from typing import Annotated

import typer

from gpuslice_cli.options import ALL_VENDORS, Vendors, Verbose, vendors_in
from gpuslice_cli.output import explaining, start_logging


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
    vendors: Vendors = ALL_VENDORS,
    ascend_root: Annotated[Path, typer.Option(help="The host's folder under which Huawei's driver is.")] = Path("/"),
    verbose: Verbose = False,
) -> None:
    """Run the node agent: inventory, health and kubelet's device plugin."""
    from gpuslice_agent.lock import AlreadyRunning
    from gpuslice_agent.main import Settings, run
    from gpuslice_kube.client import CredentialsError

    start_logging(verbose)
    with explaining(AlreadyRunning, CredentialsError, OSError):
        folders = device_plugin_dir.absolute(), state_dir.absolute(), cdi_dir, sysfs
        asyncio.run(run(Settings(node_name, *folders, vendors_in(vendors), ascend_root.absolute())))

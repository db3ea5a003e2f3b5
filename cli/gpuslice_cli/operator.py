"""`gpuslice operator`."""

import asyncio
from pathlib import Path
from typing import Annotated, Literal

import typer

from gpuslice_cli.options import ALL_VENDORS, Vendors, Verbose, vendors_in
from gpuslice_cli.output import explaining, start_logging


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
    vendors: Vendors = ALL_VENDORS,
    runtime_class: Annotated[
        list[str] | None, typer.Option(metavar="VENDOR=NAME", help="The RuntimeClass for a vendor's pods. Repeatable.")
    ] = None,
    gpushare_unit: Annotated[Literal["GiB", "MiB"], typer.Option(help="The unit of aliyun.com/gpu-mem.")] = "GiB",
    hami_memory_factor: Annotated[int, typer.Option(min=1, max=1024, help="MiB per unit of nvidia.com/gpumem.")] = 1,
    volcano_memory_factor: Annotated[
        int, typer.Option(min=1, max=1024, help="MiB per unit of volcano.sh/vgpu-memory.")
    ] = 1,
    policy: Annotated[
        Literal["binpack", "spread"], typer.Option(help="How to place a request that names no policy.")
    ] = "binpack",
    max_slices_per_device: Annotated[int, typer.Option(min=1, max=256, help="For a GPUNode that sets none.")] = 10,
    verbose: Verbose = False,
) -> None:
    """Run the operator: the webhooks, the scheduler extender and the controllers."""
    from gpuslice_kube.client import CredentialsError
    from gpuslice_operator.dialects.request import Options
    from gpuslice_operator.ledger.rules import Rules
    from gpuslice_operator.service.main import Settings, run

    start_logging(verbose)
    taken_over = tuple(name.strip() for name in take_over.split(","))
    dialects = Options(vendors_in(vendors), gpushare_unit, hami_memory_factor, volcano_memory_factor)
    settings = Settings(
        webhook_address,
        webhook_port,
        extender_port,
        tls_cert,
        tls_key,
        extender_client_ca,
        taken_over,
        rules=Rules(dialects, max_slices_per_device),
        policy=policy,
        runtime_classes=_runtime_classes(runtime_class or []),
    )
    with explaining(CredentialsError, OSError):
        asyncio.run(run(settings))


def _runtime_classes(pairs: list[str]) -> dict[str, str]:
    split = [pair.partition("=") for pair in pairs]
    if not all(name.strip() for _, _, name in split):
        raise typer.BadParameter("write VENDOR=NAME, such as ascend=ascend", param_hint="--runtime-class")
    return {each: name.strip() for vendor, _, name in split for each in vendors_in(vendor, "--runtime-class")}

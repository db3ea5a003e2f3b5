"""What the commands share: logging in, errors without tracebacks, and the three output formats."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from pathlib import Path
from typing import TypeVar

import typer
import yaml
from rich.console import Console, RenderableType

from gpuslice_cli.admin.commands import Format
from gpuslice_cli.output import explaining
from gpuslice_crds import names
from gpuslice_crds.base import Json, Model
from gpuslice_kube.client import ApiError, Client, CredentialsError, connect
from gpuslice_kube.kinds import Kind

T = TypeVar("T")


class CommandError(Exception):
    """Says what is wrong, and what to do."""


def run(kubeconfig: Path | None, context: str | None, work: Callable[[Client], Awaitable[T]]) -> T:
    async def logged_in() -> T:
        async with connect("gpuslice", kubeconfig, context) as client:
            try:
                return await work(client)
            except ApiError as error:
                raise CommandError(f"{error}{_remedy(error)}") from error

    logging.basicConfig(level=logging.WARNING, format="warning: %(message)s")  # Such as a watch that is cut off.
    try:
        with explaining(CommandError, CredentialsError):
            return asyncio.run(logged_in())
    except KeyboardInterrupt:
        raise typer.Exit(130) from None


def _remedy(error: ApiError) -> str:
    if error.status is None:
        return "; is the cluster up, and are --kubeconfig and --context the right ones?"
    if error.status == HTTPStatus.NOT_FOUND and f"/apis/{names.GROUP}/" in str(error):
        return "; gpuslice is not installed in this cluster: see docs/install.md, or choose another --context"
    if error.status in (HTTPStatus.FORBIDDEN, HTTPStatus.UNAUTHORIZED):
        return "; ask for that right, or choose another --context"
    return ""


async def items_if_served(client: Client, kind: Kind, namespace: str = "", labels: str = "") -> list[Json]:
    """Empty for a kind whose CRD is not installed."""
    try:
        return await client.items(kind, namespace, labels=labels)
    except ApiError as error:
        if error.status == HTTPStatus.NOT_FOUND:
            return []
        raise


def console() -> Console:
    """It honours NO_COLOR, and takes names and messages as plain text."""
    return Console(markup=False, emoji=False, highlight=False, soft_wrap=True)


def emit(result: Model, output: Format, as_text: Callable[[], RenderableType]) -> None:
    if output == "text":
        console().print(as_text())
    elif output == "json":
        print(json.dumps(result.to_json(), indent=2), flush=True)
    else:
        print(yaml.safe_dump(result.to_json(), sort_keys=False, explicit_start=True), end="", flush=True)

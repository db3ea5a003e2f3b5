"""What the commands share: logging in, errors without tracebacks, and the three output formats."""

import asyncio
import gc
import json
import logging
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from http import HTTPStatus
from pathlib import Path
from typing import Any, TypeVar

import typer
import yaml
from rich.console import Console, RenderableType
from rich.text import Text

from gpuslice_cli.admin.commands import Format
from gpuslice_cli.output import explaining
from gpuslice_crds import names
from gpuslice_crds.base import Json, Model
from gpuslice_crds.text import printable
from gpuslice_kube.client import ApiError, Client, CredentialsError, connect
from gpuslice_kube.kinds import Kind

T = TypeVar("T")
M = TypeVar("M", bound=Model)


class CommandError(Exception):
    """Says what is wrong, and what to do."""


def run(kubeconfig: Path | None, context: str | None, work: Callable[[Client], Awaitable[T]]) -> T:
    async def logged_in() -> T:
        async with connect("gpuslice", kubeconfig, context) as client:
            try:
                return await work(client)
            except ApiError as error:
                raise CommandError(printable(f"{error}{remedy(error)}")) from error

    gc.set_threshold(20_000, 20, 50)  # A large cluster is many objects and no cycles.
    logging.basicConfig(level=logging.WARNING, format="warning: %(message)s")  # Such as a watch that is cut off.
    try:
        with explaining(CommandError, CredentialsError):
            return asyncio.run(logged_in())
    except KeyboardInterrupt:
        raise typer.Exit(130) from None


def remedy(error: ApiError) -> str:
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


def for_terminal(result: M) -> M:
    """Any of its strings may quote a stored object, and so a tenant. JSON and YAML have their own escapes."""

    def escaped(value: Any) -> Any:
        if isinstance(value, Model):
            return for_terminal(value)
        if isinstance(value, dict):
            return {escaped(key): escaped(each) for key, each in value.items()}
        if isinstance(value, tuple | list):
            return type(value)(map(escaped, value))
        return printable(value) if isinstance(value, str) else value

    return result.changed(**{name: escaped(value) for name, value in result})


def table(header: Sequence[str], rows: Iterable[Sequence[object]], alignments: str) -> Iterator[Text]:
    """Its lines. `alignments` has a < or > for each column, and None is shown as a dash."""
    lines = [header, *(["-" if cell is None else str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (f"{cell:{align}{width}}" for cell, align, width in zip(line, alignments, widths, strict=False))
        yield Text("  ".join(cells).rstrip(), "bold" if line is header else "")


def emit(result: Model, output: Format, as_text: Callable[[], RenderableType]) -> None:
    if output == "text":
        shown = as_text()
        if isinstance(shown, Text):  # A last line of defence, which cannot tell a forged line break from a real one.
            shown.plain = "".join(each if each.isprintable() or each == "\n" else "?" for each in shown.plain)
        console().print(shown)
    elif output == "json":
        print(json.dumps(result.to_json(), indent=2), flush=True)
    else:
        print(yaml.safe_dump(result.to_json(), sort_keys=False, explicit_start=True), end="", flush=True)

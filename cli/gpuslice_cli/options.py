"""Options that several commands take."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from gpuslice_crds.vendors import VENDORS

ALL_VENDORS = ",".join(VENDORS)

Verbose = Annotated[bool, typer.Option("--verbose", help="Log more.")]
Vendors = Annotated[str, typer.Option(help="The vendors to serve, comma-separated. Others are left alone.")]


def address(text: str) -> Any:
    """Its default is the empty address: 0.0.0.0 would serve only IPv4, and :: only IPv6."""
    return typer.Option(help=text, show_default="every IPv4 and IPv6 address")


@contextmanager
def checking(option: str) -> Iterator[None]:
    """Blames a ValueError on the option."""
    try:
        yield
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=option) from None


def vendors_in(text: str, option: str = "--vendors") -> tuple[str, ...]:
    vendors = tuple(filter(None, (name.strip().lower() for name in text.split(","))))
    if not vendors or set(vendors) - set(VENDORS):
        raise typer.BadParameter(f"{text!r} names no vendor; choose from {ALL_VENDORS}", param_hint=option)
    return vendors

"""Progress, errors and logs. All go to standard error, which leaves standard output to results."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import typer

from gpuslice_crds.text import printable


def progress() -> Callable[[str], None]:
    started = time.monotonic()
    return lambda message: print(f"[{time.monotonic() - started:3.0f} s] {message}", file=sys.stderr, flush=True)


@contextmanager
def explaining(*expected: type[Exception]) -> Iterator[None]:
    """Ends the command with the message of an expected error, and no traceback."""
    try:
        yield
    except expected as error:
        print(*map(printable, f"error: {error}".expandtabs().split("\n")), sep="\n", file=sys.stderr)
        raise typer.Exit(1) from error


def start_logging(verbose: bool) -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    for package in ("gpuslice_agent", "gpuslice_kube", "gpuslice_operator"):
        logging.getLogger(package).setLevel(logging.DEBUG if verbose else logging.INFO)

"""Short commands, free ports and waiting."""

import asyncio
import random
import socket
import subprocess
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from gpuslice_sandbox.errors import SandboxError

Progress = Callable[[str], None]
LOOPBACK = "127.0.0.1"

_handed_out: set[int] = set()


def run(*argv: str | Path, stdin: str = "", cwd: Path | None = None) -> str:
    try:
        done = subprocess.run(argv, input=stdin, cwd=cwd, capture_output=True, text=True, timeout=600)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SandboxError(f"cannot run {argv[0]}: {error}") from error
    if done.returncode:
        raise SandboxError(f"{' '.join(map(str, argv))} failed: {done.stderr.strip()}")
    return done.stdout


def free_port() -> int:
    """One below the ephemeral range, so that no outgoing connection takes it while its part is down."""
    for port in random.sample(range(15000, 32000), 200):
        with socket.socket() as probe, suppress(OSError):
            probe.bind((LOOPBACK, port))
            if port not in _handed_out:
                _handed_out.add(port)
                return port
    raise SandboxError("found no free port from 15000 to 32000 on loopback")


async def until(what: str, holds: Callable[[], Awaitable[object]], seconds: float = 180) -> None:
    from gpuslice_kube.client import ApiError  # Most of a second, which each node's toolkit would pay for nothing.

    deadline = time.monotonic() + seconds
    last_error = ""
    while time.monotonic() < deadline:
        try:
            if await holds():
                return
        except ApiError as error:
            last_error = f" ({error})"
        await asyncio.sleep(0.2)
    raise SandboxError(f"waited {seconds:.0f} s for {what}{last_error}")

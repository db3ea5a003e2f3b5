"""Stops a part of a sandbox for a while."""

import os
import signal
from contextlib import contextmanager, suppress

from gpuslice_sandbox.parts import Part


@contextmanager
def paused(cluster, part):
    group = cluster.sandbox.part(part).pid
    os.killpg(group, signal.SIGSTOP)
    try:
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(group, signal.SIGCONT)


@contextmanager
def killed(cluster, *parts):
    for part in parts:
        cluster.sandbox.kill(part)
    try:
        yield
    finally:
        for part in parts:
            cluster.sandbox.start(part)


@contextmanager
def restarted(sandbox, name, change):
    """Runs a part with a changed command line."""
    argv, env = sandbox.part(name).command()

    def restart(words):
        sandbox.kill(name)
        Part(sandbox.layout, name).define(words, env)
        sandbox.start(name)

    try:
        restart(change(argv))
        yield
    finally:
        restart(argv)

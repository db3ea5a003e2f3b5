"""Stops a part of a sandbox for a while."""

import os
import signal
from contextlib import contextmanager, suppress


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

"""The part `toolkit/NODE`: the operator's toolkit pod, and the validator after it. Usage: SANDBOX_FOLDER NODE"""

import os
import socket
import sys
import time
from collections.abc import Callable
from pathlib import Path

from gpuslice_sandbox import node_config
from gpuslice_sandbox.gpu_operator.stack import DRIVER_READY, HANDLERS, Stack
from gpuslice_sandbox.layout import Layout
from gpuslice_sandbox.parts import Part

_SETTLING_SECONDS = 5
"""The real pod's entry point sleeps this long once the driver is validated."""


def main(layout: Layout, node: str) -> None:
    stack = Stack(layout, node)
    _wait_for("the driver", stack.path(DRIVER_READY).exists)
    time.sleep(_SETTLING_SECONDS)
    stack.install_toolkit()
    stack.write_spec()
    node_config.add_handlers(layout.node(node), HANDLERS)
    Part(layout, f"containerd/{node}").restart()
    _wait_for("containerd", lambda: _answers(stack.path(node_config.CONTAINERD_SOCKET)))
    stack.mark_ready()
    os.execvp("sleep", ["sleep", "infinity"])


def _wait_for(what: str, holds: Callable[[], bool]) -> None:
    print(f"waiting for {what}", flush=True)
    deadline = time.monotonic() + 600
    while not holds():
        if time.monotonic() > deadline:
            sys.exit(f"waited ten minutes for {what}")
        time.sleep(0.1)


def _answers(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(path)) == 0


if __name__ == "__main__":
    main(Layout(Path(sys.argv[1])), sys.argv[2])

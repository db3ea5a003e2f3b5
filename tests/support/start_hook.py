"""Slows runc down between its mounts and its change of root, which is where NVIDIA's own hooks run."""

import json
import os
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def start_hook(sandbox, node, script):
    """The agent copies it from NVIDIA's CDI spec, so each device container on the node runs `script` as it starts."""
    path = Path(f"/proc/{sandbox.part(f'node/{node}').pid}/root/run/cdi/nvidia.json")
    original = path.read_text()
    spec = json.loads(original)
    spec["containerEdits"]["hooks"] = [
        {"hookName": "createContainer", "path": "/bin/sh", "args": ["sh", "-c", script], "env": [f"PATH={os.defpath}"]}
    ]
    path.write_text(json.dumps(spec))
    try:
        yield
    finally:
        path.write_text(original)

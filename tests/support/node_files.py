"""Reading and changing the files of a sandbox node."""

import json
import os
from contextlib import contextmanager
from pathlib import Path

import yaml

from gpuslice_sandbox.gpu_operator.stack import SPEC


def on_node(cluster, node, path):
    return Path(f"/proc/{cluster.sandbox.part(f'node/{node}').pid}/root{path}")


@contextmanager
def vendors_spec(cluster, node):
    path = next(filter(Path.exists, (on_node(cluster, node, each) for each in (SPEC, "/run/cdi/nvidia.json"))))
    text = path.read_text()
    try:
        yield path, yaml.safe_load(text)
    finally:
        path.write_text(text)


@contextmanager
def start_hook(cluster, node, script):
    """Each device container runs `script` between runc's mounts and its change of root, as NVIDIA's own hooks do."""
    hook = {"hookName": "createContainer", "path": "/bin/sh", "args": ["sh", "-c", script]}
    with vendors_spec(cluster, node) as (path, spec):
        spec["containerEdits"].setdefault("hooks", []).append(hook | {"env": [f"PATH={os.defpath}"]})
        path.write_text(json.dumps(spec))
        yield

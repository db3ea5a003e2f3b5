"""What is really on the nodes, read from the containers' processes."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gpuslice_sandbox import image
from tests.support.node_files import on_node

_LIBRARIES = image.library_folder()


@dataclass(frozen=True)
class Seen:
    """What a running container received."""

    pod_uid: str
    container: str
    allocation: str
    slices: tuple[tuple[str, int, int], ...]
    """UUID, MiB and compute."""
    device_nodes: frozenset[str]
    has_libcuda: bool = True


def running(sandbox, nodes):
    """Every process in a container's cgroup is read. Pods tell theirs apart by two variables."""
    found = set()
    for node in nodes:
        top = Path((sandbox.layout.node(node) / "cgroups").read_text().splitlines()[0])
        for folder, _, _ in os.walk(top):
            with suppress(OSError):  # It has just exited.
                found.update(filter(None, map(_seen, Path(folder, "cgroup.procs").read_text().split())))
    return found


def _seen(pid):
    environment = Path(f"/proc/{pid}/environ").read_bytes()
    variables = dict(entry.split("=", 1) for entry in environment.decode(errors="replace").split("\0") if "=" in entry)
    if "POD_UID" not in variables:
        return None
    nodes = frozenset(each.name for each in Path(f"/proc/{pid}/root/dev").iterdir() if re.match(r"nvidia\d", each.name))
    has_libcuda = any(Path(f"/proc/{pid}/root{_LIBRARIES}").glob("libcuda.so.1"))
    if Path(f"/proc/{pid}/environ").read_bytes() != environment:  # Read while it was starting a program or exiting.
        return None
    uuids, sizes = (
        filter(None, variables.get(f"GPUSLICE_{each}", "").split(",")) for each in ("DEVICES", "MEMORY_MIB")
    )
    slices = tuple((uuid, int(mib), int(variables["GPUSLICE_COMPUTE"])) for uuid, mib in zip(uuids, sizes, strict=True))
    allocation = variables.get("GPUSLICE_ALLOCATION", "")
    return Seen(variables["POD_UID"], variables["CONTAINER"], allocation, slices, nodes, has_libcuda)


def agents_files(cluster, nodes):
    patterns = ("run/cdi/gpuslice*", *(f"var/lib/gpuslice/{each}/*" for each in ("deliveries", "mounts", "budgets")))
    roots = (on_node(cluster, node, "/") for node in nodes)
    return [path for root in roots for pattern in patterns for path in root.glob(pattern)]

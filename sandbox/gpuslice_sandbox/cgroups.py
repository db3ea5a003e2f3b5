"""A cgroup per node, beneath the caller's own. Its containers land inside, so one removal takes exactly them."""

import time
from pathlib import Path

from gpuslice_sandbox.errors import SandboxError

_LEAF = "node"


def is_version_1() -> bool:
    """Only then can a node's kubelet have cgroups: v2 hands no controller down from a cgroup that has processes."""
    return not Path("/sys/fs/cgroup/cgroup.controllers").exists()


def plan(name: str) -> list[Path]:
    """Where a cgroup of this name goes, in each mounted hierarchy."""
    own = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, cgroup = line.split(":", 2)
        own[controllers] = Path(cgroup)
    folders = []
    for line in Path("/proc/self/mountinfo").read_text().splitlines():
        mount, _, filesystem = line.partition(" - ")
        kind, *_, options = filesystem.split()
        root, mount_point = mount.split()[3:5]
        for controllers, path in own.items():
            version_1 = kind == "cgroup" and set(controllers.split(",")) <= set(options.split(","))
            if (version_1 or (kind == "cgroup2" and not controllers)) and path.is_relative_to(root):
                folders.append(Path(mount_point) / path.relative_to(root) / name)
    return folders


def create(folders: list[Path]) -> list[Path]:
    """Returns the files that a process writes its PID to, to join."""
    # The processes go one level down, because on cgroup v2 runc puts containers beside its own cgroup.
    for folder in (level for top in folders for level in (top, top / _LEAF)):
        folder.mkdir(exist_ok=True)
        for setting in ("cpuset.cpus", "cpuset.mems"):  # On v1 a new cpuset is empty, and takes no process.
            if (folder / "tasks").exists() and (folder / setting).exists():
                (folder / setting).write_text((folder.parent / setting).read_text())
    return [top / _LEAF / "cgroup.procs" for top in folders]


def remove(folders: list[Path]) -> None:
    deadline = time.monotonic() + 60
    for top in filter(Path.exists, folders):
        for folder in sorted([top, *filter(Path.is_dir, top.rglob("*"))], reverse=True):
            while folder.exists():
                try:
                    folder.rmdir()
                except OSError as error:  # Busy until the last killed process has left.
                    if time.monotonic() > deadline:
                        raise SandboxError(f"cannot remove the cgroup {folder}: {error.strerror}") from error
                    time.sleep(0.05)

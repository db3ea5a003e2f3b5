"""A mount, in CDI's terms."""

from pathlib import Path

from gpuslice_crds.base import Json


def bind_mount(source: Path, target: Path | str, writable: bool = False) -> Json:
    options = ["rw" if writable else "ro", "nosuid", "nodev", "bind"]
    return {"hostPath": str(source), "containerPath": str(target), "options": options}

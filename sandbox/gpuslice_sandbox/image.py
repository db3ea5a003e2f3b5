"""Builds the sandbox's container images from this machine's own programs, so that no registry is needed."""

import hashlib
import io
import json
import platform
import re
import shutil
import tarfile
from pathlib import Path

from gpuslice_sandbox.errors import SandboxError
from gpuslice_sandbox.shell import run

IMAGE = "localhost/sandbox:dev"
PAUSE_IMAGE = "localhost/sandbox-pause:dev"

_PROGRAMS = (
    "sh",
    "env",
    "sleep",
    "ls",
    "cat",
    "echo",
    "true",
    "false",
    "test",
    "grep",
    "sort",
    "touch",
    "id",
)


def library_folder() -> Path:
    """A folder that the images' loader searches without being told."""
    return next(path for path in _libraries(_find("sh")) if path.name.startswith("libc.so")).parent


def write_archive(path: Path) -> None:
    layer = _layer()
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine()),
        "os": "linux",
        "config": {"Env": ["PATH=/usr/bin:/bin"], "Cmd": ["sleep", "infinity"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [IMAGE, PAUSE_IMAGE], "Layers": ["layer.tar"]}]
    with tarfile.open(path, "w") as archive:
        _add_file(archive, "layer.tar", layer)
        _add_file(archive, "config.json", json.dumps(config).encode())
        _add_file(archive, "manifest.json", json.dumps(manifest).encode())


def _layer() -> bytes:
    files = {f"bin/{name}": _find(name) for name in _PROGRAMS}
    files["usr/bin/env"] = files["bin/env"]
    files |= {str(path).lstrip("/"): path for program in files.values() for path in _libraries(program)}
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as layer:
        scratch = tarfile.TarInfo("tmp")
        scratch.type, scratch.mode = tarfile.DIRTYPE, 0o1777
        layer.addfile(scratch)
        for name, source in files.items():
            _add_file(layer, name, source.read_bytes())
    return buffer.getvalue()


def _find(program: str) -> Path:
    if found := shutil.which(program, path="/usr/bin:/bin"):
        return Path(found)
    raise SandboxError(f"the sandbox image needs {program} in /usr/bin or /bin; install it")


def _libraries(program: Path) -> list[Path]:
    listing = run("env", "-u", "LD_LIBRARY_PATH", "ldd", program)
    return [Path(path) for path in re.findall(r"(/\S+) \(0x", listing)]


def _add_file(archive: tarfile.TarFile, name: str, content: bytes) -> None:
    entry = tarfile.TarInfo(name)
    entry.size, entry.mode = len(content), 0o755
    archive.addfile(entry, io.BytesIO(content))

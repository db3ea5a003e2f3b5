"""Builds the sandbox's container images from this machine's own programs, so that no registry is needed."""

import hashlib
import io
import json
import platform
import re
import shutil
import tarfile
from collections.abc import Mapping, Sequence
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


def with_libraries(programs: Mapping[str, Path]) -> dict[str, Path]:
    """By their paths in an image."""
    return {**programs, **{str(path): path for program in programs.values() for path in _libraries(program)}}


def write_archive(
    path: Path, tags: Sequence[str] = (IMAGE, PAUSE_IMAGE), files: Mapping[str, Path] | None = None
) -> None:
    """`files` are by their paths in the image. With none it is the sandbox's own, of a shell and a few programs."""
    layer = _layer(files or _basics())
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine()),
        "os": "linux",
        "config": {"Env": ["PATH=/usr/bin:/bin"], "Cmd": ["sleep", "infinity"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": list(tags), "Layers": ["layer.tar"]}]
    with tarfile.open(path, "w") as archive:
        _add_file(archive, "layer.tar", layer)
        _add_file(archive, "config.json", json.dumps(config).encode())
        _add_file(archive, "manifest.json", json.dumps(manifest).encode())


def _basics() -> dict[str, Path]:
    return with_libraries({f"/bin/{name}": _find(name) for name in _PROGRAMS} | {"/usr/bin/env": _find("env")})


def _layer(files: Mapping[str, Path]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as layer:
        scratch = tarfile.TarInfo("tmp")
        scratch.type, scratch.mode = tarfile.DIRTYPE, 0o1777
        layer.addfile(scratch)
        for name, source in files.items():
            _add_file(layer, name.lstrip("/"), source.read_bytes())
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

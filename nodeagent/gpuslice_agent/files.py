"""Writes that a crash or a concurrent reader never sees half done, and the host's files as the agent sees them."""

import os
from pathlib import Path

TEMPORARY = ".tmp"


def write_atomically(path: Path, content: str | bytes, mode: int = 0o644) -> None:
    # In the same folder, because runtimes notice a rename within it and miss a move from elsewhere.
    temporary = path.with_suffix(TEMPORARY)
    path.parent.mkdir(parents=True, exist_ok=True)
    with temporary.open("wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
        file.flush()
        os.fchmod(file.fileno(), mode)
        os.fsync(file.fileno())
    temporary.replace(path)


def write_if_changed(path: Path, content: str | bytes, mode: int = 0o644) -> None:
    try:
        if path.read_bytes() == (content.encode() if isinstance(content, str) else content):
            return
    except FileNotFoundError:
        pass
    write_atomically(path, content, mode)


def beneath(root: Path, path: Path | str) -> Path:
    return root / str(path).lstrip("/")

"""Writes that a crash or a concurrent reader never sees half done."""

import os
from pathlib import Path


def write_atomically(path: Path, text: str) -> None:
    # In the same folder, because runtimes notice a rename within it and miss a move from elsewhere.
    temporary = path.with_suffix(".tmp")
    path.parent.mkdir(parents=True, exist_ok=True)
    with temporary.open("w") as file:
        file.write(text)
        file.flush()
        os.fchmod(file.fileno(), 0o644)
        os.fsync(file.fileno())
    temporary.replace(path)

"""Writes that a crash or a concurrent reader never sees half done, and the host's files as the agent sees them."""

import os
from pathlib import Path

TEMPORARY = ".tmp"
_MOST_LINKS = 40


def write_atomically(path: Path, content: str | bytes, mode: int = 0o644, drafts: Path | None = None) -> None:
    """The file is written beside its place, or in `drafts`, a folder within that one."""
    temporary = (drafts or path.parent) / path.with_suffix(TEMPORARY).name
    temporary.parent.mkdir(parents=True, exist_ok=True)
    with temporary.open("wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
        file.flush()
        os.fchmod(file.fileno(), mode)
        os.fsync(file.fileno())
    temporary.replace(path)


def write_if_changed(path: Path, content: str | bytes, mode: int = 0o644, drafts: Path | None = None) -> bool:
    """Returns whether it wrote."""
    try:
        if path.read_bytes() == (content.encode() if isinstance(content, str) else content):
            return False
    except FileNotFoundError:
        pass
    write_atomically(path, content, mode, drafts)
    return True


def json_stems(folder: Path, prefix: str = "") -> set[str]:
    try:
        found = os.listdir(folder)  # noqa: PTH208  Every round asks, and pathlib is ten times slower.
    except FileNotFoundError:
        return set()
    return {name[len(prefix) : -len(".json")] for name in found if name.startswith(prefix) and name.endswith(".json")}


def beneath(root: Path, path: Path | str) -> Path:
    return root / str(path).lstrip("/")


def resolved_beneath(root: Path, path: Path | str) -> Path:
    """Follows links as the host would: an absolute one, such as /var/run, starts again at `root`."""
    done, left, links = root, list(Path(path).parts), 0
    while left and links < _MOST_LINKS:
        name = left.pop(0)
        if name.startswith("/") or (name == ".." and done == root):
            done = root
        elif name == "..":
            done = done.parent
        elif os.path.islink(done / name):  # noqa: PTH114  Path.is_symlink can raise.
            left, links = [*(done / name).readlink().parts, *left], links + 1
        else:
            done /= name
    return done.joinpath(*(name.lstrip("/") for name in left))

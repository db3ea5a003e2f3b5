"""The sockets in kubelet's folder. A name says who serves which handle there, and a restarting kubelet deletes all."""

import secrets
import socket
import zlib
from contextlib import suppress
from enum import StrEnum
from pathlib import Path

from gpuslice_agent.kubelet.folder import KUBELET_SOCKET


class Owner(StrEnum):
    """Each is the start of its sockets' names."""

    AGENT = "gpuslice-"
    UNDERSTUDY = "gpuslice_understudy-"


def new_name(owner: Owner, handle: str) -> str:
    return f"{owner}{_tag(handle)}{secrets.token_hex(4)}.sock"


def of(folder: Path, owner: Owner, handle: str = "") -> list[Path]:
    """With those that a killed process has left, but not the agent's names that the understudy has taken over."""
    named = folder.glob(f"{owner}{handle and _tag(handle)}*.sock")
    return [path for path in named if owner is Owner.UNDERSTUDY or not _is_second_name(path)]


def serves(path: Path, handle: str) -> bool:
    return path.name.startswith(tuple(f"{owner}{_tag(handle)}" for owner in Owner))


def is_served(folder: Path, owner: Owner, handle: str = "") -> bool:
    return any(map(is_live, of(folder, owner, handle)))


def of_other_plugins(folder: Path) -> list[str]:
    others = (path for path in folder.iterdir() if not path.name.startswith((KUBELET_SOCKET, *Owner)))
    return sorted(path.name for path in others if is_live(path))


def remove(folder: Path, owner: Owner) -> None:
    for path in of(folder, owner):
        path.unlink(missing_ok=True)


def is_live(path: Path) -> bool:
    """Only connects. A call such as ListAndWatch would take health events away from kubelet's own."""
    with socket.socket(socket.AF_UNIX) as probe, suppress(OSError):
        probe.settimeout(0.2)
        probe.connect(str(path))
        return True
    return False


def _is_second_name(path: Path) -> bool:
    with suppress(FileNotFoundError):
        return path.stat().st_nlink > 1
    return False


def _tag(handle: str) -> str:
    """Short, since a socket's path has at most 107 bytes."""
    return f"{zlib.crc32(handle.encode()) & 0xFFFF:04x}"

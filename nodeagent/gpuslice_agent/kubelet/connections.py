"""Keeps kubelet's connections open through the agent's death, and moves the calls on them to the understudy.

Kubelet fails a pod if `Allocate` breaks off, or comes just after the plugin's stream has closed, and on a busy node a
new registration takes too long to prevent that. So the understudy holds a copy of each connection. When the agent dies
it takes over the socket's name and sends HTTP/2's GOAWAY: kubelet's stream stays open, and its gRPC client repeats
each unanswered call on a new connection.
"""

import asyncio
import os
import secrets
import select
import socket
import struct
from collections.abc import Collection, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from gpuslice_agent.kubelet import sockets
from gpuslice_agent.kubelet.sockets import Owner

_INBOX = f"{Owner.UNDERSTUDY}inbox"
_MOST = 64
_LIST_AND_WATCH = 3
"""The number of that stream. Kubelet's only earlier call asks for the plugin's options."""
_GO_AWAY = bytes([0, 0, 8, 7, 0]) + struct.pack(">III", 0, _LIST_AND_WATCH, 0)


def share(folder: Path, served: Collection[Path]) -> None:
    """Sends each understudy the connections to these sockets of this process."""
    inboxes = list(folder.glob(f"{_INBOX}*"))
    with ExitStack() as stack:
        copies = [stack.enter_context(each).fileno() for each in _accepted_on(served)] if inboxes else []
        for inbox in inboxes if copies else ():
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender, suppress(OSError):
                sender.setblocking(False)
                sender.connect(str(inbox))
                socket.send_fds(sender, [b"."], copies[:_MOST])


def _accepted_on(served: Collection[Path]) -> Iterator[socket.socket]:
    """gRPC does not hand out its connections, so they are looked up among the process's descriptors."""
    names = set(map(str, served))
    # Chosen first, since a copy may get a number that is listed.
    for entry in [each for each in Path("/proc/self/fd").iterdir() if each.is_socket()]:
        try:
            # The number may be a file's by now, and closing a copy of that would release this process's POSIX locks.
            copy = _adopt(os.dup(int(entry.name))) if entry.is_socket() else None
        except OSError:  # Another thread has just closed it.
            continue
        if copy and copy.getsockname() in names and not copy.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
            yield copy
        elif copy:
            copy.close()


def _adopt(descriptor: int) -> socket.socket:
    try:
        return socket.socket(fileno=descriptor)
    except OSError:
        os.close(descriptor)
        raise


class Inbox:
    """The understudy's end. It never reads from a connection, since what comes is the agent's."""

    def __init__(self) -> None:
        self._path: Path | None = None
        self._socket: socket.socket | None = None
        self._copies: list[socket.socket] = []

    def open_in(self, folder: Path) -> None:
        """Call it again after kubelet has restarted, which deletes the socket."""
        if self._path and self._path.exists():
            return
        self.close()
        self._path = folder / f"{_INBOX}{secrets.token_hex(3)}.sock"
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.bind(str(self._path))
        asyncio.get_running_loop().add_reader(self._socket, self._receive, self._socket)

    def take(self, handle: str) -> "Inherited":
        taken = [each for each in self._copies if sockets.serves(Path(each.getsockname()), handle)]
        self._copies = [each for each in self._copies if each not in taken]
        return Inherited(taken)

    def close(self) -> None:
        if self._socket and self._path:
            asyncio.get_running_loop().remove_reader(self._socket)
            self._socket.close()
            self._path.unlink(missing_ok=True)
        self._socket = self._path = None
        self._replace([])

    def _receive(self, inbox: socket.socket) -> None:
        self._replace([_adopt(each) for each in socket.recv_fds(inbox, 1, _MOST)[1]])

    def _replace(self, copies: list[socket.socket]) -> None:
        # Our own connection to the agent must end with it, since that is how we learn of its death.
        ours = [each for each in copies if _peer_pid(each) == os.getpid()]
        for each in (*self._copies, *ours):
            each.close()
        self._copies = [each for each in copies if each not in ours]


class Inherited:
    """Kubelet's connection to one socket of a dead agent's."""

    def __init__(self, copies: list[socket.socket]) -> None:
        self._copies = copies
        self._links: list[Path] = []

    @property
    def is_open(self) -> bool:
        return any(map(_is_open, self._copies))

    def redirect_to(self, ours: Path) -> None:
        copies = list(filter(_is_open, self._copies))
        draft = ours.with_suffix(".link.sock")  # If this process is killed, it is swept up with its sockets.
        try:
            # Once for each name: a rename between two names of one file does nothing, and leaves both.
            for name in {Path(copy.getsockname()).name for copy in copies}:
                draft.hardlink_to(ours)
                self._links.append(draft.replace(ours.with_name(name)))
            for copy in copies:
                copy.send(_GO_AWAY)
        except OSError:  # Kubelet has gone meanwhile. With no connection left, the plugin registers as usual.
            self.close()

    def close(self) -> None:
        for copy in self._copies:
            copy.close()
        for link in self._links:
            link.unlink(missing_ok=True)
        self._copies, self._links = [], []


def _is_open(connection: socket.socket) -> bool:
    hang_ups = select.poll()
    hang_ups.register(connection, select.POLLRDHUP)
    return not hang_ups.poll(0)


def _peer_pid(connection: socket.socket) -> int:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
    return int(struct.unpack("3i", credentials)[0])

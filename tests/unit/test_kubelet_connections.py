import os
import socket
from contextlib import ExitStack

import pytest

from gpuslice_agent.kubelet import connections, sockets
from gpuslice_agent.kubelet.sockets import Owner

HANDLE = "nvidia.com/gpu"


@pytest.fixture
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("k")  # A socket's path has at most 107 bytes.


@pytest.fixture
def opened():
    with ExitStack() as stack:
        yield lambda kind=socket.SOCK_STREAM: stack.enter_context(socket.socket(socket.AF_UNIX, kind))


def listening(server, path):
    server.bind(str(path))
    server.listen()
    return server


@pytest.mark.parametrize("count", [1, 2, 3])
def test_every_connection_to_one_socket_is_redirected_and_no_name_is_left(folder, opened, count):
    theirs, ours = (folder / sockets.new_name(owner, HANDLE) for owner in (Owner.AGENT, Owner.UNDERSTUDY))
    agent, clients = listening(opened(), theirs), [opened() for _ in range(count)]
    listening(opened(), ours)
    for client in clients:
        client.connect(str(theirs))
    inherited = connections.Inherited([agent.accept()[0] for _ in clients])

    inherited.redirect_to(ours)

    assert inherited.is_open
    assert theirs.samefile(ours)
    assert [client.recv(100) for client in clients] == [connections._GO_AWAY] * count
    inherited.close()
    assert list(folder.iterdir()) == [ours]


def test_a_connection_is_shared_once_whichever_descriptor_its_copy_gets(folder, opened):
    served = folder / sockets.new_name(Owner.AGENT, HANDLE)
    agent, inbox = listening(opened(), served), opened(socket.SOCK_DGRAM)
    inbox.bind(str(folder / f"{Owner.UNDERSTUDY}inbox.sock"))
    opened().connect(str(served))

    with agent.accept()[0]:
        connections.share(folder, [served])

    copies = socket.recv_fds(inbox, 1, 8)[1]
    for copy in copies:
        os.close(copy)
    assert len(copies) == 1

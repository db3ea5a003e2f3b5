"""Who serves kubelet's socket when. tests/e2e/test_restarts.py has what a real kubelet makes of it."""

import asyncio
import json
import logging
import socket
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

import grpc
import pytest

from gpuslice_agent import understudy
from gpuslice_agent.kubelet import checkpoint, handles, sockets
from gpuslice_agent.kubelet import deviceplugin_pb2 as api
from gpuslice_agent.kubelet.folder import PluginFolder
from gpuslice_agent.kubelet.sockets import Owner
from gpuslice_agent.news import News
from gpuslice_crds import names


class Kubelet:
    """Opens a stream to whichever plugin registers."""

    def __init__(self, folder):
        self.streams, self._folder, self._tasks = [], folder, []

    async def register(self, body, context):
        self._tasks.append(asyncio.create_task(self._listen(api.RegisterRequest.FromString(body))))
        return b""

    async def _listen(self, request):
        stream = next(owner for owner in Owner if request.endpoint.startswith(owner)), request.resource_name
        self.streams.append(stream)
        try:
            async with grpc.aio.insecure_channel(f"unix:{self._folder / request.endpoint}") as channel:
                async for _ in channel.unary_stream("/v1beta1.DevicePlugin/ListAndWatch")(b""):
                    pass
        except grpc.RpcError:
            self.streams.remove(stream)

    async def hears(self, *owners):
        await until(lambda: self.streams == [(owner, names.SLOT) for owner in owners])


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


@asynccontextmanager
async def running(coroutine):
    task = asyncio.create_task(coroutine)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


def agent(folder):
    return running(handles.Handles(PluginFolder([folder]), None, tuple, News()).run())


@pytest.fixture
def play(caplog):
    caplog.set_level(logging.INFO)

    async def with_parts(scene, folder, cover_seconds):
        kubelet = Kubelet(folder)
        methods = {"Register": grpc.unary_unary_rpc_method_handler(kubelet.register)}
        server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("v1beta1.Registration", methods)])
        server.add_insecure_port(f"unix:{folder}/kubelet.sock")
        await server.start()
        async with running(understudy.Understudy(PluginFolder([folder]), cover_seconds).run()):
            async with agent(folder):
                await kubelet.hears(Owner.AGENT)
                await until(lambda: "standing by" in caplog.text)
            await scene(kubelet, folder)
        await server.stop(None)

    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # A socket's path must be short.
        yield lambda scene, cover_seconds=600: asyncio.run(with_parts(scene, Path(folder), cover_seconds))


def test_it_serves_the_agents_handles_alone_and_hands_them_back(play, monkeypatch):
    monkeypatch.setattr(understudy, "_READMISSION_SECONDS", 1)

    async def scene(kubelet, folder):
        await kubelet.hears(Owner.UNDERSTUDY)
        async with agent(folder):
            await kubelet.hears(Owner.AGENT)
            assert sockets.of(folder, Owner.UNDERSTUDY, names.SLOT) == []

    play(scene)


def test_the_agent_waits_for_a_hung_understudy_only_so_long(play, monkeypatch):
    monkeypatch.setattr(understudy, "_READMISSION_SECONDS", 600)
    monkeypatch.setattr(handles, "_HAND_BACK_SECONDS", 0.5)

    async def scene(kubelet, folder):
        await kubelet.hears(Owner.UNDERSTUDY)
        async with agent(folder):
            await kubelet.hears(Owner.UNDERSTUDY, Owner.AGENT)

    play(scene)


def test_it_gives_up_on_an_agent_that_stays_away(play, caplog):
    async def scene(kubelet, folder):
        await until(lambda: "kubelet fails new pods" in caplog.text)
        await kubelet.hears()
        assert sockets.of(folder, Owner.UNDERSTUDY, names.SLOT) == []

    play(scene, cover_seconds=1)


def test_one_that_starts_late_serves_what_a_killed_agent_has_left(play, caplog):
    async def scene(kubelet, folder):
        await until(lambda: "kubelet fails new pods" in caplog.text)
        await kubelet.hears()
        with socket.socket(socket.AF_UNIX) as left:
            left.bind(str(folder / sockets.new_name(Owner.AGENT, names.SLOT)))
        async with running(understudy.Understudy(PluginFolder([folder])).run()):
            await kubelet.hears(Owner.UNDERSTUDY)

    play(scene, cover_seconds=0.5)


def test_it_does_not_register_over_another_plugin(play, caplog):
    async def scene(kubelet, folder):
        state = {"Data": {"PodDeviceEntries": [], "RegisteredDevices": {names.SLOT: ["GPU-0"]}}}
        (folder / checkpoint.FILE_NAME).write_text(json.dumps(state))
        with socket.socket(socket.AF_UNIX) as rival:
            rival.bind(str(folder / "rival.sock"))
            rival.listen()
            await until(lambda: "kubelet fails new pods" in caplog.text)
        assert caplog.text.count("registered") == 1

    play(scene, cover_seconds=1)


def test_no_two_handles_share_a_sockets_name(tmp_path):
    for handle in names.HANDLES:
        (tmp_path / sockets.new_name(Owner.AGENT, handle)).touch()

    assert {len(sockets.of(tmp_path, Owner.AGENT, handle)) for handle in names.HANDLES} == {1}

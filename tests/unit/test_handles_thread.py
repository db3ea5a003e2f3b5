"""Kubelet is answered while the rest of the agent is stuck, as it is on a slow disk."""

import asyncio
import queue
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from threading import Event

import grpc
import pytest

from gpuslice_agent.kubelet import deviceplugin_pb2 as api
from gpuslice_agent.kubelet import plugin, tickets
from gpuslice_agent.kubelet.folder import PluginFolder
from gpuslice_agent.kubelet.thread import HandlesThread
from gpuslice_agent.news import News


class Gate:
    def ticket_issued(self):
        pass

    async def obstacle(self, handle, slots):
        return f"{handle} waits"


@contextmanager
def kubelet(folder, clears_late=False):
    """Clears the folder, as a starting kubelet does. Yields a function that calls the plugin which then registers."""
    for socket in folder.glob("*.sock"):
        socket.unlink()
    registered, asked, stopped = queue.Queue(), [], Event()

    def register(request, context):
        asked.append(api.RegisterRequest.FromString(request).endpoint)
        if clears_late and len(asked) == 1:  # Kubelet then dials the missing socket for a long time.
            (folder / asked[0]).unlink()
            stopped.wait(120)
        else:
            registered.put(asked[-1])
        return b""

    methods = {"Register": grpc.unary_unary_rpc_method_handler(register)}
    server = grpc.server(ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler("v1beta1.Registration", methods)])
    server.add_insecure_port(f"unix:{folder}/kubelet.sock")
    server.start()
    try:
        while not (socket := folder / registered.get(timeout=60)).exists():
            pass
        with grpc.insecure_channel(f"unix:{socket}") as channel:
            yield lambda name, body: channel.unary_unary(f"/v1beta1.DevicePlugin/{name}")(body.SerializeToString(), 60)
    finally:
        stopped.set()
        server.stop(None).wait()


def test_the_plugin_registers_and_gives_tickets_while_the_main_loop_is_blocked():
    async def play(folder):
        thread = asyncio.create_task(HandlesThread(PluginFolder([folder]), Gate(), tuple, News()).run())
        await asyncio.sleep(0.01)
        slots = api.SlotIds(ids=["slot-0"])
        for _ in range(2):  # Nothing in here yields to the loop.
            with kubelet(folder) as call:
                reply = api.AllocateResponse.FromString(call("Allocate", api.AllocateRequest(containers=[slots])))
            assert tickets.id_in(reply.containers[0].cdi_devices[0].name)

        with kubelet(folder) as call, pytest.raises(grpc.RpcError, match="slot waits"):
            await asyncio.to_thread(call, "PreStartContainer", slots)

        thread.cancel()
        await asyncio.wait([thread])
        assert not list(folder.glob("gpuslice-*"))

    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # A socket's path must be short.
        asyncio.run(play(Path(folder)))


def test_a_registration_is_given_up_once_kubelet_has_deleted_its_socket(monkeypatch):
    monkeypatch.setattr(plugin, "_REGISTER_SECONDS", 600)

    async def play(folder):
        thread = asyncio.create_task(HandlesThread(PluginFolder([folder]), Gate(), tuple, News()).run())
        await asyncio.sleep(0.01)
        with kubelet(folder, clears_late=True) as call:
            assert api.DevicePluginOptions.FromString(call("GetDevicePluginOptions", api.Empty())).pre_start_required
        thread.cancel()
        await asyncio.wait([thread])

    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        asyncio.run(play(Path(folder)))

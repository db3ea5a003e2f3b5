"""A device plugin that hands out whole cards, as NVIDIA's does. It runs inside a sandbox node."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from threading import Event

import grpc

from gpuslice_agent.kubelet import deviceplugin_pb2 as api

FOLDER = Path("/var/lib/kubelet/device-plugins")


@contextmanager
def running(sandbox, node, cards, resource="nvidia.com/gpu"):
    command = [sandbox.layout.node(node) / "enter", sys.executable, __file__, resource, str(cards)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            assert process.stdout.readline() == "registered\n"
            yield
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def serve(resource, cards):
    def list_and_watch(request, context):
        slots = [api.Slot(id=f"card-{index}", health="Healthy") for index in range(cards)]
        yield api.ListAndWatchResponse(slots=slots).SerializeToString()
        Event().wait(600)

    def allocate(request, context):
        asked = [each.ids for each in api.AllocateRequest.FromString(request).containers]
        devices = [[api.CdiDevice(name=card.replace("card-", "nvidia.com/gpu=")) for card in ids] for ids in asked]
        replies = [api.ContainerResponse(cdi_devices=each) for each in devices]
        return api.AllocateResponse(containers=replies).SerializeToString()

    methods = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda request, context: b""),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
        "Allocate": grpc.unary_unary_rpc_method_handler(allocate),
    }
    server = grpc.server(ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)])
    server.add_insecure_port(f"unix:{FOLDER}/plain.sock")
    server.start()
    registration = api.RegisterRequest(version="v1beta1", endpoint="plain.sock", resource_name=resource)
    with grpc.insecure_channel(f"unix:{FOLDER}/kubelet.sock") as channel:
        channel.unary_unary("/v1beta1.Registration/Register")(registration.SerializeToString())
    print("registered", flush=True)
    server.wait_for_termination(600)


if __name__ == "__main__":
    serve(sys.argv[1], int(sys.argv[2]))

"""A real etcd and API server with nothing else, and a front for it that can misbehave."""

import asyncio
import ssl
import time
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

import aiohttp
import yaml
from aiohttp import web
from aiohttp.test_utils import TestServer

from gpuslice_kube.client import connect
from gpuslice_sandbox import binaries, control_plane, startup
from gpuslice_sandbox.sandbox import Sandbox

CRDS = Path(__file__).parents[2] / "crds"


@contextmanager
def running(folder):
    sandbox = Sandbox(folder)
    layout = sandbox.layout
    startup.prepare_folder(layout)
    programs = asyncio.run(binaries.kubernetes(print))
    (layout.bin / "kubectl").symlink_to(programs / "kubectl")
    plane = control_plane.ControlPlane(layout, programs)

    async def ready():
        async with connect("test", layout.kubeconfig) as client:
            await control_plane.api_server_ready(client)

    try:
        plane.start_api_server()
        asyncio.run(ready())
        plane.kubectl("apply", "--server-side", f"--filename={CRDS}")
        plane.kubectl("wait", "--for=condition=Established", "crd", "--all")
        yield plane
    finally:
        sandbox.down()


def kubeconfig(plane, path, *, cluster=None, user=None):
    """The administrator's, with more fields for the cluster, or with another user."""
    config = yaml.safe_load(plane.layout.kubeconfig.read_text())
    config["clusters"][0]["cluster"] |= cluster or {}
    if user is not None:
        config["users"][0]["user"] = user
    path.write_text(yaml.safe_dump(config))
    return path


def address(plane):
    return yaml.safe_load(plane.layout.kubeconfig.read_text())["clusters"][0]["cluster"]["server"]


async def until(holds, seconds=60):
    async with asyncio.timeout(seconds):
        while not holds():
            await asyncio.sleep(0.02)


class Front:
    """Passes requests on, and notes those for one path."""

    def __init__(self, path, upstream):
        self.lists = 0
        self.watches = []
        """When each came, and from which version."""
        self.answer = None
        """Given a watch's request, makes the reply in the API server's place."""
        self._path = path
        self._upstream = upstream
        self._streams = set()

    def cut(self):
        for transport in list(self._streams):
            transport.abort()

    async def streaming(self):
        await until(lambda: self._streams)

    async def handle(self, request):
        watched = request.path == self._path and "watch" in request.query
        self.lists += request.path == self._path and not watched
        if watched:
            self.watches.append((time.monotonic(), request.query["resourceVersion"]))
            if self.answer:
                return self.answer(request)
        transport = request.transport
        async with self._upstream.get(request.path_qs) as upstream:
            reply = web.StreamResponse(status=upstream.status)
            self._streams |= {transport} if watched and upstream.ok else set()
            try:
                with suppress(ConnectionError):
                    await reply.prepare(request)
                    async for chunk in upstream.content.iter_any():
                        await reply.write(chunk)
            finally:
                self._streams.discard(transport)
            return reply


@asynccontextmanager
async def fronted(plane, folder, path):
    """Yields the front, and a client that goes through it."""
    tls = ssl.create_default_context(cafile=plane.authority.cert)
    tls.load_cert_chain(*plane.administrator)
    async with aiohttp.ClientSession(address(plane), connector=aiohttp.TCPConnector(ssl=tls)) as upstream:
        front, application = Front(path, upstream), web.Application()
        application.router.add_get("/{path:.*}", front.handle)
        async with TestServer(application, host="127.0.0.1") as server:
            login = kubeconfig(plane, folder / "front", cluster={"server": f"http://127.0.0.1:{server.port}"})
            async with connect("test", login) as client:
                yield front, client

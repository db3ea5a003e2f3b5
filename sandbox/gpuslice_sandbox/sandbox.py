"""The sandbox's commands: up, down, kill, start, fault and upgrade-driver."""

import asyncio
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpuslice_crds.base import Json
from gpuslice_kube.client import ApiError, connect
from gpuslice_sandbox import bare_nodes, control_plane, readiness, startup
from gpuslice_sandbox.errors import SandboxError
from gpuslice_sandbox.fleet import Fleet, check_fault
from gpuslice_sandbox.gpu_operator import upgrade
from gpuslice_sandbox.hardware import Hardware
from gpuslice_sandbox.layout import Layout
from gpuslice_sandbox.machine import Machine
from gpuslice_sandbox.parts import Part, wait_until_reaped
from gpuslice_sandbox.shell import Progress


class Sandbox:
    def __init__(self, folder: Path) -> None:
        if sys.platform != "linux":
            raise SandboxError(f"the sandbox runs on Linux only, and this is {sys.platform}; use a Linux VM")
        self.layout = Layout(folder.resolve())

    def up(
        self,
        fleet: Fleet,
        progress: Progress,
        *,
        kubelets: bool = True,
        values: Json | None = None,
        settings: Sequence[str] = (),
        empty: bool = False,
    ) -> bool:
        """Returns, once pods can be scheduled, whether nodes have kubelets. A failed start leaves only logs.

        `values` and `settings` are for the chart, as Helm's --values and --set. An `empty` sandbox has no gpuslice.
        """
        options = startup.Options(kubelets, values or {}, settings, empty)
        if self.layout.marker.exists() and not any(part.pid for part in Part.all(self.layout)):
            self.down()  # One that died by itself has left its cgroups.
        startup.prepare_folder(self.layout)
        has_kubelets = False

        async def start() -> None:
            nonlocal has_kubelets
            has_kubelets = await startup.start(self.layout, fleet, progress, options)

        try:
            asyncio.run(readiness.unless_one_crashes(lambda: Part.all(self.layout), start()))
        except BaseException as error:
            self.down()
            if isinstance(error, ApiError):
                raise SandboxError(str(error)) from error
            raise
        return has_kubelets

    def down(self) -> None:
        parts = self._parts()
        pids = [pid for part in parts if (pid := part.pid)]
        # Toolkits first, which start containerd. The API server last, or every log would end in errors about it.
        for part in sorted(parts, key=lambda p: (p.name in ("apiserver", "etcd"), not p.name.startswith("toolkit/"))):
            self.kill(part.name)
        wait_until_reaped(pids)

    def kill(self, name: str) -> None:
        part = self.part(name)
        kind, _, node = name.partition("/")
        if kind == "node":
            Machine(self.layout, node).power_off()
        elif kind == "toolkit":
            Machine(self.layout, node).stop_toolkit()
        else:
            part.kill()

    def start(self, name: str) -> None:
        part = self.part(name)
        kind, _, node = name.partition("/")
        host = Part(self.layout, f"node/{node}")
        if kind != "node" and host.defined and not host.pid:
            raise SandboxError(f"node {node} is off; start node/{node} instead")

        async def start() -> None:
            if kind == "node":
                await Machine(self.layout, node).boot()
                return
            part.start()
            if kind == "toolkit":
                await Machine(self.layout, node).toolkit_ready()
            async with connect("gpuslice-sandbox", self.layout.kubeconfig) as client:
                if kind == "apiserver":
                    await control_plane.api_server_ready(client)
                elif kind.startswith("operator") and self.part("apiserver").pid:
                    await readiness.admits_pods(client)

        if part.crashed:
            self.kill(name)
        asyncio.run(readiness.unless_one_crashes(lambda: [part], start()))

    def fault(self, node: str, index: int, fault: str) -> None:
        self._parts()
        nodes = sorted(folder.name for folder in self.layout.nodes.iterdir())
        if node not in nodes:
            raise SandboxError(f"there is no node {node}; the first ones are {', '.join(nodes[:10])}")
        hardware = Hardware(self.layout.node(node))
        try:
            hardware.inject(index, check_fault(fault))
        except ValueError as error:
            raise SandboxError(str(error)) from error

        async def publish() -> None:
            async with connect("gpuslice-sandbox", self.layout.kubeconfig) as client:
                await bare_nodes.republish(client, node, hardware.cards())

        if not any(Part(self.layout, f"{part}/{node}").defined for part in ("agent", "kubelet")):
            asyncio.run(publish())

    def upgrade_driver(self, node: str) -> str:
        """Returns the new version, once the node is uncordoned."""
        theirs = [part.name.removeprefix("toolkit/") for part in self._parts() if part.name.startswith("toolkit/")]
        if node not in theirs:
            choice = f"choose from {', '.join(theirs)}" if theirs else "give it stack: gpu-operator in the fleet file"
            raise SandboxError(f"there is no node {node} with a kubelet and the GPU Operator; {choice}")
        if not self.part(f"node/{node}").pid:
            raise SandboxError(f"node {node} is off; start node/{node} first")

        async def play() -> str:
            async with connect("gpuslice-sandbox", self.layout.kubeconfig) as client:
                return await upgrade.upgrade_driver(client, node, Machine(self.layout, node))

        try:
            return asyncio.run(play())
        except ApiError as error:
            raise SandboxError(str(error)) from error

    def load_image(self, archive: Path) -> None:
        """Gives every node that has a kubelet the images in a docker or OCI archive."""
        nodes = [part.name.removeprefix("node/") for part in self._parts() if part.name.startswith("node/")]
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda node: Machine(self.layout, node).import_images(archive.resolve()), nodes))

    def part(self, name: str) -> Part:
        parts = {part.name: part for part in self._parts()}
        if name not in parts:
            raise SandboxError(f"there is no part {name}; choose from {', '.join(parts)}")
        return parts[name]

    def _parts(self) -> list[Part]:
        if not self.layout.marker.exists():
            raise SandboxError(f"there is no sandbox in {self.layout.root}; pass the --dir that `up` was given")
        return Part.all(self.layout)

"""A driver upgrade, in the order of the operator's upgrade controller and its driver manager."""

import asyncio
from contextlib import suppress

from gpuslice_crds import pods
from gpuslice_crds.base import Json
from gpuslice_kube import evictions, kinds
from gpuslice_kube.client import Client
from gpuslice_sandbox.errors import SandboxError
from gpuslice_sandbox.gpu_operator.stack import TOOLKIT_READY, Stack
from gpuslice_sandbox.machine import Machine
from gpuslice_sandbox.shell import until

_OPERANDS = "nvidia.com/gpu.deploy."
_PAUSED = "paused-for-driver-upgrade"
_UNLOAD_SECONDS = 20
"""The real manager fails at once, and kubelet runs it again."""
_INSTALL_SECONDS = 3


def is_evicted(pod: Json) -> bool:
    """The operator goes by the names of resources, and only in ordinary containers."""
    return not pods.has_ended(pod) and any(
        name.startswith(("nvidia.com/gpu", "nvidia.com/mig-"))
        for container in pod["spec"]["containers"]
        for field in ("limits", "requests")
        for name in container.get("resources", {}).get(field, {})
    )


async def upgrade_driver(client: Client, node: str, machine: Machine) -> str:
    """Returns the new version. After a failure the node stays cordoned, as a real one does."""
    stack, path = machine.stack, kinds.NODES.path(name=node)
    labels = (await client.patch(path, {"spec": {"unschedulable": True}}))["metadata"]["labels"]
    await until(f"the GPU pods of {node} to be evicted", lambda: _evict(client, node))

    operands = {name: "true" for name, value in labels.items() if name.startswith(_OPERANDS) and value == "true"}
    await client.patch(path, {"metadata": {"labels": dict.fromkeys(operands, _PAUSED)}})
    machine.toolkit.kill()
    stack.withdraw(TOOLKIT_READY)  # The old spec stays until it is overwritten.

    async def is_unused() -> bool:
        return not _users(stack)

    try:
        await until("the driver to be let go", is_unused, _UNLOAD_SECONDS)
        stack.unload_driver()
    except SandboxError:
        raise SandboxError(f"cannot unload the driver of {node}; it is in use by {', '.join(_users(stack))}") from None
    finally:
        await client.patch(path, {"metadata": {"labels": operands}})
        machine.toolkit.start()

    await asyncio.sleep(_INSTALL_SECONDS)
    version = stack.hardware.next_driver_version()
    stack.load_driver()
    await machine.toolkit_ready()
    await client.patch(path, {"spec": {"unschedulable": None}})
    return version


async def _evict(client: Client, node: str) -> bool:
    """Returns whether none is left."""
    here = [pod for pod in await client.items(kinds.PODS) if pod["spec"].get("nodeName") == node]
    left = [pod["metadata"] for pod in here if is_evicted(pod)]
    for metadata in (each for each in left if "deletionTimestamp" not in each):
        await evictions.evict(client, evictions.Pod(metadata["namespace"], metadata["name"], metadata["uid"]))
    return not left


def _users(stack: Stack) -> list[str]:
    users = []
    for process in stack.path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if any(library in (process / "maps").read_text() for library in ("libcuda.so", "libnvidia-ml.so")):
                users.append(f"{(process / 'comm').read_text().strip()} (PID {process.name})")
    return users

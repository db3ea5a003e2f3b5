"""Puts pods on a sandbox, and times them."""

import asyncio
import itertools
import os
import time
from functools import partial
from pathlib import Path

from gpuslice_kube import kinds
from gpuslice_kube.client import connect
from tests.support.manifests import allocation, claim, container, pod, with_claim

LONGEST_SECONDS = 1200
_AT_ONCE = 16
_SIZES = [(2048, 0), (4096, 10), (8192, 10), (10240, 20), (20480, 20)]
_NO_DNS = {"dnsPolicy": "Default"}
"""The sandbox has no cluster DNS, and kubelet would say so in an Event at every sync of every pod."""
_batches = itertools.count()


def pods(count, device=True, sizes=_SIZES, labels=None, **spec):
    """The same pods on every side, but for the device request."""
    batch = f"b{os.getpid()}-{next(_batches)}"
    for number, (mem, cores) in zip(range(count), itertools.cycle(sizes)):
        main = container(**({"gpu": 1, "mem": mem, "cores": cores} if device else {}))
        main["resources"]["requests"] = {"cpu": "10m", "memory": "16Mi"}
        yield pod(f"{batch}-{number}", main, labels=labels, spec=_NO_DNS | spec)


def claim_templates():
    return [claim(f"size-{mem}", template=True, memory=f"{mem}Mi", compute=cores) for mem, cores in _SIZES]


def claiming_pods(count):
    """As `pods`, with each slice asked for by a claim of its own."""
    for body, (mem, _) in zip(pods(count, device=False), itertools.cycle(_SIZES)):
        body["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimTemplateName": f"size-{mem}"}]
        body["spec"]["containers"] = [with_claim(each) for each in body["spec"]["containers"]]
        yield body


SCHEDULED = kinds.PODS, "spec.nodeName!="
RUNNING = kinds.PODS, "status.phase=Running"
BOUND = kinds.ALLOCATIONS, "status.phase=Bound"


class Load:
    def __init__(self, layout):
        self._layout = layout

    def time(self, namespace, bodies, until):
        """Seconds from the first creation until as many objects match `until`; with None, until all are created."""
        return self._run(lambda client: _timed(client, namespace, list(bodies), until))

    def time_unaided(self, namespace, bodies):
        """As `time` until BOUND, with no operator: each allocation and its status are written from here."""

        async def run(client):
            batch = list(bodies)
            return await _timed(client, namespace, batch, BOUND, partial(_allocate, client, namespace, len(batch)))

        return self._run(run)

    def clear(self, namespace, force=True):
        self._run(lambda client: _clear(client, namespace, force))

    def count(self, kind, namespace, fields=""):
        async def count(client):
            pages = client.pages(kind.path(namespace), fields=fields, metadata_only=True)
            return sum([len(page["items"]) async for page in pages])

        return self._run(count)

    def _run(self, work):
        async def run():
            async with connect("gpuslice-benchmark", self._layout.kubeconfig) as client:
                return await asyncio.wait_for(work(client), LONGEST_SECONDS)

        return asyncio.run(run())


async def _timed(client, namespace, bodies, until, follower=None):
    if not await client.get(kinds.NAMESPACES.path(name=namespace)):
        await client.create(kinds.NAMESPACES.path(), {"metadata": {"name": namespace}})
    while not await client.get(kinds.SERVICE_ACCOUNTS.path(namespace, "default")):
        await asyncio.sleep(0.1)

    waits = []
    if until:
        page = await anext(client.pages(until[0].path(namespace), metadata_only=True))
        version = page["metadata"]["resourceVersion"]
        waits = [_arrivals(client, namespace, until, version, len(bodies)), *([follower(version)] if follower else [])]
    started = time.monotonic()
    await asyncio.gather(*waits, _each(bodies, lambda body: client.create(kinds.PODS.path(namespace), body)))
    return time.monotonic() - started


async def _arrivals(client, namespace, what, version, count, on_each=lambda body: None):
    kind, fields = what
    seen = set()
    while len(seen) < count:
        async for event in client.watch(kind.path(namespace), fields=fields, since=version):
            version = event["object"]["metadata"]["resourceVersion"]
            if event["type"] == "ADDED":
                seen.add(event["object"]["metadata"]["uid"])
                on_each(event["object"])
            if len(seen) == count:
                break


async def _allocate(client, namespace, count, version):
    def write(body):
        group.create_task(write_allocation(client, namespace, body["metadata"], body["spec"]["nodeName"]))

    async with asyncio.TaskGroup() as group:
        await _arrivals(client, namespace, SCHEDULED, version, count, write)


async def write_allocation(client, namespace, pod_metadata, node):
    """The two writes that a Bound allocation takes, as small as they can be."""
    name, path = pod_metadata["name"], kinds.ALLOCATIONS.path
    wanted = allocation(name, memory="4096Mi")
    wanted["metadata"]["labels"] = {"gpuslice.dev/pod-uid": pod_metadata["uid"]}
    device = {"uuid": "GPU-0", "index": 0, "memoryMiB": 4096, "compute": 0}
    status = {"phase": "Bound", "nodeName": node, "devices": [device]}
    created = await client.create(path(namespace), wanted)
    await client.replace(path(namespace, name, "status"), created | {"status": status})


async def _clear(client, namespace, force):
    path = kinds.PODS.path(namespace)
    found = [item["metadata"] async for page in client.pages(path, metadata_only=True) for item in page["items"]]
    grace = {"gracePeriodSeconds": 0} if force else {}
    await _each(found, lambda each: client._call("DELETE", f"{path}/{each['name']}", grace))
    for kind in (kinds.PODS, kinds.ALLOCATIONS):
        while (await client._call("GET", kind.path(namespace), None, {"limit": "1"}))["items"]:
            await asyncio.sleep(0.5)
    await asyncio.sleep(2)  # For the last writes to the GPUNodes.


async def _each(items, call):
    queue = iter(items)

    async def worker():
        for item in queue:
            await call(item)

    await asyncio.gather(*(worker() for _ in range(_AT_ONCE)))


def _processes(sandbox, part):
    """The part's process, and those that it was started through."""
    leader = sandbox.part(part).pid
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            fields = (entry / "stat").read_text().rpartition(")")[2].split()
        except OSError:
            continue
        if int(fields[2]) == leader:
            yield entry, fields


def cpu_seconds(sandbox, part):
    return sum(int(fields[11]) + int(fields[12]) for _, fields in _processes(sandbox, part)) / os.sysconf("SC_CLK_TCK")


def machine_cpu_seconds():
    user, nice, system, _idle, _waiting, irq, soft_irq = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + irq + soft_irq) / os.sysconf("SC_CLK_TCK")


def memory_mib(sandbox, part, field="VmRSS"):
    lines = (line for entry, _ in _processes(sandbox, part) for line in (entry / "status").read_text().splitlines())
    return max(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024

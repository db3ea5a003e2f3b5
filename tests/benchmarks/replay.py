"""Replays the Alibaba trace through the real scheduler and operator, beside the simulator with the same arrivals."""

import argparse
import asyncio
import tempfile
from pathlib import Path
from statistics import fmean

import numpy as np

from gpuslice_cli.simulate import inputs
from gpuslice_kube import kinds
from gpuslice_kube.client import connect
from gpuslice_operator.simulation import experiments
from gpuslice_operator.simulation.world import World
from gpuslice_sandbox.fleet import Fleet
from gpuslice_sandbox.sandbox import Sandbox
from tests.support.manifests import container, pod

_AT_ONCE = 16
"""Pods that have been created and neither placed nor refused. They may overtake each other."""
_NAMESPACE = "default"


def fleet_of(start):
    def cards(node):
        return [{"model": each.model, "memoryMiB": each.allocatable_mib} for each in node.devices]

    return Fleet.model_validate(
        {"nodes": [{"name": n.name, "kubelet": False, "devices": cards(n)} for n in start.nodes]}
    )


def resources(host):
    return {"cpu": f"{host.cpu_milli}m", "memory": f"{host.memory_mib}Mi"}


def manifest(name, demand):
    amounts = {}
    for ask in demand.asks:
        share = {"mem": ask.fixed_mib} if ask.fixed_mib else {"percent": ask.spec.memory_percent}
        amounts = {"gpu": ask.spec.count} | ({} if ask.spec.whole else share)
    return pod(name, container(limits=resources(demand.host), **amounts))


async def replay(client, start, arrivals):
    """Returns the MiB that are allocated in the end. A refused pod is deleted, since the protocol retries none."""
    for node in start.nodes:
        sizes = {"capacity": resources(node.host), "allocatable": resources(node.host)}
        await client.patch(kinds.NODES.path("", node.name, "status"), {"status": sizes})
    path, room, undecided, placed = kinds.PODS.path(_NAMESPACE), asyncio.Semaphore(_AT_ONCE), set(), set()

    async def follow(version):
        while True:
            async for event in client.watch(path, fields="", since=version):
                body = event["object"]
                name, version = body["metadata"].get("name"), body["metadata"]["resourceVersion"]
                reasons = [each.get("reason") for each in body.get("status", {}).get("conditions") or ()]
                if name in undecided and (body["spec"].get("nodeName") or "Unschedulable" in reasons):
                    if not body["spec"].get("nodeName"):
                        await client._call("DELETE", f"{path}/{name}", {"gracePeriodSeconds": 0})
                    elif "nvidia.com/gpu" in body["spec"]["containers"][0]["resources"]["limits"]:
                        placed.add(name)
                    undecided.remove(name)
                    room.release()

    async with asyncio.TaskGroup() as group:
        follower = group.create_task(follow((await anext(client.pages(path)))["metadata"]["resourceVersion"]))
        for number, arrival in enumerate(arrivals):
            await room.acquire()
            undecided.add(f"p{number}")
            await client.create(path, manifest(f"p{number}", arrival.demand))
        while undecided:
            await asyncio.sleep(1)
        follower.cancel()
    while len(bound := await client.items(kinds.ALLOCATIONS, fields="status.phase=Bound")) != len(placed):
        await asyncio.sleep(2)
    return sum(device["memoryMiB"] for each in bound for device in each["status"]["devices"])


def in_a_cluster(start, arrivals, host_pods):
    async def run():
        async with connect("gpuslice-benchmark", sandbox.layout.kubeconfig) as client, asyncio.timeout(3600):
            return await replay(client, start, arrivals)

    with tempfile.TemporaryDirectory(prefix="gpuslice-replay-") as folder:
        sandbox = Sandbox(Path(folder))
        sandbox.up(fleet_of(start), lambda message: None, settings=[f"scope.hostPods={str(host_pods).lower()}"])
        try:
            return asyncio.run(run())
        finally:
            sandbox.down()


def main(trace, seeds, host_pods):
    start = inputs.nodes_from_csv(trace / "openb_node_list_gpu_node.csv")
    pods, figures = inputs.pods_from_csv(trace / "openb_pod_list_default.csv", start), []
    for seed in seeds:
        world = World(start, "least-waste", "policy" if host_pods else "kube-scheduler", seed)
        arrivals = experiments._arrivals(pods, world.capacity_mib, np.random.default_rng(seed))
        for arrival in arrivals:
            world.admit(arrival.demand)
        amounts = in_a_cluster(start, arrivals, host_pods), world.allocated_mib
        figures.append([100 * each / world.capacity_mib for each in amounts])
        print(
            f"Seed {seed}, {len(arrivals)} pods: cluster {figures[-1][0]:.2f}, simulator {figures[-1][1]:.2f}",
            flush=True,
        )
    print("Percent allocated, mean: cluster {:.2f}, simulator {:.2f}".format(*map(fmean, zip(*figures, strict=True))))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path, help="the folder that has the trace's openb_*.csv files")
    parser.add_argument("--seeds", type=int, nargs="+", default=[42, 43, 44])
    parser.add_argument("--host-pods", action="store_true", help="opt in, so that our policy places the CPU-only pods")
    main(**vars(parser.parse_args()))

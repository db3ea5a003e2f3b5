"""How long a call to the operator waits, and how soon a reservation is Bound, while one tenant does its worst."""

import threading
import time
from contextlib import contextmanager

import requests

from gpuslice_kube import kinds
from gpuslice_operator.dialects.gangs import MOST_MEMBERS
from tests.benchmarks.scheduling.load import BOUND, Load, pods
from tests.support.cluster import Cluster, eventually
from tests.support.commands import flag
from tests.support.manifests import allocation, container, gang, pod

NODE = "bulk-0"
_ON_NODE = {"nodeSelector": {"kubernetes.io/hostname": NODE}}


@contextmanager
def probing(sandbox):
    """Yields the list of waits in ms. The probes are answered by the thread that does all other work."""
    url, waits, done = f"http://127.0.0.1:{flag(sandbox, 'operator', 'metrics-port')}/healthz", [], threading.Event()

    def probe():
        with requests.Session() as session:
            while not done.wait(0.02):
                started = time.monotonic()
                session.get(url, timeout=120)
                waits.append(1000 * (time.monotonic() - started))

    thread = threading.Thread(target=probe)
    thread.start()
    try:
        yield waits
    finally:
        done.set()
        thread.join()


def nothing(tenant):
    yield


def large_preemptor(tenant):
    Load(tenant.sandbox.layout).time(tenant.namespace, pods(80, sizes=[(8000, 0)], **_ON_NODE), BOUND)
    containers = (container(f"c{at}", mem=9000 + 13 * at) for at in range(32))
    yield
    tenant.create(pod("huge", *containers, spec=_ON_NODE | tenant.priority(1000)))
    yield
    eventually(tenant.terminating, 600)


def largest_gang(tenant):
    *members, last = gang("train", MOST_MEMBERS, gpu=1)
    tenant.create(*members)
    tenant.unschedulable(members[-1]["metadata"]["name"])
    yield
    tenant.create(last)
    yield
    load = Load(tenant.sandbox.layout)
    eventually(lambda: load.count(kinds.ALLOCATIONS, tenant.namespace, "status.phase=Bound") > MOST_MEMBERS, 600)


def reservations_that_cannot_fit(tenant):
    tenant.create(allocation("all", on=NODE, count=8))
    tenant.in_phase("GPUAllocation", "all", "Bound")
    yield
    tenant.create(*(allocation(f"r{at}", on=NODE, memory=f"{5000 + at}Mi") for at in range(1000)))
    yield
    load = Load(tenant.sandbox.layout)
    eventually(lambda: load.count(kinds.ALLOCATIONS, tenant.namespace, "status.phase=Pending") == 1000, 600)


def their_deletion(tenant):
    """The first to go frees the node, so all the others are judged again as they go."""
    list(reservations_that_cannot_fit(tenant))
    yield
    tenant.delete("GPUAllocation")
    yield


def longest_wait_and_time_to_bind(sandbox, scenario):
    """A scenario prepares, yields, acts, yields, and waits until the operator has dealt with it."""
    tenant = Cluster(sandbox, has_kubelets=False)
    steps = scenario(tenant)
    next(steps)
    with probing(sandbox) as waits:
        next(steps, None)
        started = time.monotonic()
        tenant.create(allocation("modest", memory="1Gi"))
        tenant.in_phase("GPUAllocation", "modest", "Bound")
        bound_ms = 1000 * (time.monotonic() - started)
        next(steps, None)
        time.sleep(2)
    tenant.close()
    time.sleep(5)  # Or the operator would meet the next scenario with these deletions still to read.
    return max(waits), bound_ms


def measure(report, sandbox, runs):
    scenarios = {
        each: [] for each in (nothing, large_preemptor, largest_gang, reservations_that_cannot_fit, their_deletion)
    }
    for _ in range(runs):
        for scenario, results in scenarios.items():
            results.append(longest_wait_and_time_to_bind(sandbox, scenario))
    for scenario, results in scenarios.items():
        waits, bound = zip(*results, strict=True)
        report(f"Beside {scenario.__name__.replace('_', ' ')}, ms", longest_wait=waits, until_another_is_bound=bound)

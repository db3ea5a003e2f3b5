"""The time of one placement decision, in this process, as a fleet of mixed cards fills up."""

import random
import time
from dataclasses import replace
from statistics import median, quantiles

from gpuslice_crds import charging
from gpuslice_crds.allocation import AllocationSpec
from gpuslice_operator.placement.demand import Ask, Demand
from gpuslice_operator.placement.fleet import DeviceView, Host, NodeView
from gpuslice_operator.placement.place import Placer
from gpuslice_operator.placement.table import FleetTable

CARDS = [("A100", 81920, 8), ("A100", 81920, 8), ("A10", 24576, 4), ("T4", 15360, 2)]
DECISIONS = 3000


def fleet(count):
    for number in range(count):
        model, size, cards = CARDS[number % len(CARDS)]
        devices = (DeviceView(f"{number}-{i}", i, "nvidia", model, size, size, numa_node=i // 4) for i in range(cards))
        yield NodeView(f"n{number}", tuple(devices), host=Host(96000, 524288))


def request(choose):
    slice_ = {"memory": f"{choose([2, 4, 8, 12, 20, 40])}Gi", "compute": choose([0, 10, 30])}
    spec = choose([slice_] * 12 + [{}] * 6 + [{"count": 2}, {"count": 8}])
    return Demand((Ask(AllocationSpec(**spec), "main"),), host=Host(choose([2000, 8000]), choose([8192, 32768])))


def milliseconds(nodes, seed):
    """A decision includes bringing the table up to date after it. Processor time, so that a busy machine adds none."""
    table, placer, choose, taken = FleetTable(fleet(nodes)), Placer(), random.Random(seed).choice, []
    for _ in range(DECISIONS):
        demand = request(choose)
        started = time.thread_time()
        placer.learn(demand)
        if placement := placer.place(demand, table):
            node, added = table.views[table.rows[placement.node]], charging.charge(placement.grants)
            devices = (replace(d, load=d.load + added[d.uuid]) if d.uuid in added else d for d in node.devices)
            table.put(replace(node, devices=tuple(devices)))
        taken.append(1000 * (time.thread_time() - started))
    return median(taken), quantiles(taken, n=100)[-1], max(taken)


def measure(report, runs):
    for nodes in (100, 1213, 2500, 5000):
        medians, tails, worst = zip(*(milliseconds(nodes, seed) for seed in range(runs)), strict=True)
        report(f"One decision at {nodes} nodes, ms", median=medians, p99=tails, worst=worst)

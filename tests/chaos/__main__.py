"""Churns pods on two real kubelets while parts fail, and checks the invariants throughout."""

import argparse
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import requests

from gpuslice_sandbox.fleet import Fleet
from gpuslice_sandbox.sandbox import Sandbox
from tests.chaos import checker
from tests.chaos.churn import Churn
from tests.chaos.faults import Faults
from tests.support.cluster import Cluster, eventually

CARDS = {"a": [24576, 24576, 15360], "b": [40960, 15360]}
PODS_AT_ONCE = 24
REFUSED = (AssertionError, AttributeError, requests.RequestException)
"""How a call fails while the API server or the webhook is away."""


class Run:
    def __init__(self, sandbox, options):
        self.violations, self.failed_by_kubelet, self.checked = [], {}, set()
        self._options = options
        self._sandbox = sandbox
        self._cluster = Cluster(sandbox, has_kubelets=True)
        self._capacity = {d["uuid"]: d["allocatableMiB"] for node in CARDS for d in self._cluster.devices(node)}
        self._random = random.Random(options.seed)
        self._churn = Churn(self._cluster, list(CARDS), self._random)
        self.faults = Faults(sandbox, {n: len(each) for n, each in CARDS.items()}, random.Random(options.seed))
        self._done = threading.Event()

    def play(self):
        saboteur = threading.Thread(target=self._sabotage)
        saboteur.start()
        try:
            deadline = time.monotonic() + 300 + 10 * self._options.pods
            while self._churn.created < self._options.pods or self.faults.count < self._options.faults:
                if self.violations or time.monotonic() > deadline:
                    self.violations = self.violations or ["the run has made too little progress"]
                    return
                with suppress(*REFUSED):
                    self._step(self._check())
        finally:
            self._done.set()
            saboteur.join()
        self._calm_down()

    def _sabotage(self):
        """In a thread, since a call to a paused API server blocks the other."""
        while not self._done.wait(0.5):
            if self.faults.count < self._options.faults * min(1, (self._churn.created + 1) / self._options.pods):
                self.faults.strike()
            self.faults.mend()
        self.faults.mend(everything=True)

    def _step(self, pods):
        for _ in range(2):
            if self._churn.created < self._options.pods and len(pods) < PODS_AT_ONCE:
                self._churn.arrive()
        if len(pods) >= PODS_AT_ONCE or self._random.random() < 0.3:
            self._churn.leave(pods)
        if self._random.random() < 0.2:
            self._churn.declare()

    def _check(self):
        before = checker.containers(self._sandbox, CARDS)
        time.sleep(0.3)
        running = checker.containers(self._sandbox, CARDS)
        self.violations += checker.over_capacity(before, running, self._capacity)
        allocations, pods = self._cluster.list("GPUAllocation"), self._cluster.list("Pod")
        self.violations += [*checker.mismatches(before & running, allocations, pods), *checker.restarts(pods)]
        self.failed_by_kubelet |= checker.failures(pods)
        self.checked |= running
        return pods

    def _calm_down(self):
        def is_settled():
            self.faults.mend()
            with suppress(requests.RequestException):
                pods, allocations, nodes = (
                    self._check(),
                    self._cluster.list("GPUAllocation"),
                    self._cluster.list("GPUNode"),
                )
                assert all(d["healthy"] for node in nodes for d in node["status"]["devices"])
                unsettled = [*checker.leaks(allocations, pods), *checker.waiting_in_vain(allocations, pods, nodes)]
                assert not unsettled, unsettled
                return True
            return False

        def files_left():
            return [
                path for node in CARDS for path in self._sandbox.layout.node(node).glob("lib/gpuslice/deliveries/*")
            ]

        try:
            eventually(is_settled, 180)
            self._cluster.empty()
            eventually(lambda: not files_left())
        except AssertionError as error:
            self.violations.append(f"after the last fault: {error}")


def main(options):
    nodes = [
        {"name": name, "devices": [{"model": "GPU", "memoryMiB": each} for each in sizes]}
        for name, sizes in CARDS.items()
    ]
    sandbox = Sandbox(Path(tempfile.mkdtemp(prefix="gpuslice-chaos-")))
    if not sandbox.up(Fleet.model_validate({"nodes": nodes}), print, settings=["operator.replicas=2"]):
        sandbox.down()
        sys.exit("this needs real kubelets, and so root")
    try:
        run = Run(sandbox, options)
        run.play()
    finally:
        sandbox.down()
    print(f"{run.faults.count} faults; {len(run.checked)} containers checked; the logs are in {sandbox.layout.logs}")
    print(f"Pods that kubelet failed in its known windows: {dict(Counter(run.failed_by_kubelet.values()))}")
    if run.violations:
        again = f"make chaos SEED={options.seed} PODS={options.pods} FAULTS={options.faults}"
        sys.exit("\n".join([*dict.fromkeys(run.violations), f"To repeat it: {again}"]))
    print("No violation.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"seed": 1, "pods": 200, "faults": 20}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    main(parser.parse_args())

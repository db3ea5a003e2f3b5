"""Breaks parts of a sandbox for a while, and restarts what exits, as Kubernetes would."""

import os
import signal
import time
from contextlib import suppress

from gpuslice_sandbox.parts import Part

REPLICAS = ["operator", "operator-2", "scheduler", "scheduler-2"]


class Faults:
    def __init__(self, sandbox, cards_by_node, random):
        self.count = 0
        self._sandbox = sandbox
        self._random = random
        self._cards = [(node, index) for node, cards in cards_by_node.items() for index in range(cards)]
        on_nodes = [f"{part}/{node}" for node in cards_by_node for part in ("agent", "kubelet")]
        self._parts = [*REPLICAS, *on_nodes, "apiserver"]
        self._broken = {}
        """By part or card: when to mend it, and how."""

    def strike(self):
        choice, seconds = self._random.choice, self._random.choice([0.5, 2, 5, 20])
        kind = choice(["kill", "kill", "pause", "pause", "card"])
        # A paused etcd makes writes time out, which then take effect all the same.
        target = choice(self._cards) if kind == "card" else choice(self._parts + ["etcd"] * (kind == "pause"))
        if target in self._broken or (kind != "card" and not self._sandbox.part(target).pid):
            return
        self.count += 1
        self._broken[target] = time.monotonic() + seconds, getattr(self, f"_{kind}")(target)
        print(f"{time.strftime('%T')} {kind} {target} for {seconds} s", flush=True)

    def mend(self, everything=False):
        for target, (due, mend) in list(self._broken.items()):
            if everything or due <= time.monotonic():
                mend()
                del self._broken[target]
        # An operator or scheduler that has lost its Lease exits on purpose.
        for part in (Part(self._sandbox.layout, name) for name in REPLICAS if name not in self._broken):
            part.start()

    def _kill(self, name):
        self._sandbox.kill(name)
        return self._sandbox.part(name).start

    def _pause(self, name):
        group = self._sandbox.part(name).pid

        def send(number):
            with suppress(ProcessLookupError):
                os.killpg(group, number)

        send(signal.SIGSTOP)
        return lambda: send(signal.SIGCONT)

    def _card(self, card):
        self._sandbox.fault(*card, self._random.choice(["lost", "xid=48", "xid=31"]))
        return lambda: self._sandbox.fault(*card, "clear")

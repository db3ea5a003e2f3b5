"""Breaks parts of a sandbox for a while, and restarts what exits, as Kubernetes would."""

import os
import signal
import time
from collections import Counter
from contextlib import suppress

from gpuslice_sandbox.parts import Part
from tests.support.commands import metric

REPLICAS = [("operator", "scheduler"), ("operator-2", "scheduler-2")]
_KINDS = {"kill": 12, "pause": 9, "card": 6, "depose": 1, "stall": 1}
_LEASE_RUNS_OUT_SECONDS = 20
_WRITES_TIME_OUT_SECONDS = 33
_AFTERMATH_SECONDS = 60
"""How long kubelet's watches may back off, and so show it the Node as it was while the agent was away."""


class Saboteur:
    def __init__(self, sandbox, cards_by_node, random):
        self.struck = Counter()
        self._sandbox = sandbox
        self._cards_by_node = cards_by_node
        self._random = random
        self._disturbed_until = dict.fromkeys(cards_by_node, 0)

    def disturbed_lately(self, node):
        """Whether its kubelet has been without an agent."""
        return time.monotonic() < self._disturbed_until[node] + _AFTERMATH_SECONDS

    def _note(self, kind, details):
        self.struck[kind] += 1
        print(f"{time.strftime('%T')} {kind} {details}", flush=True)

    def _restart_replicas(self, but=()):
        """An operator or scheduler that has lost its Lease exits on purpose."""
        for name in (name for replica in REPLICAS for name in replica if name not in but):
            Part(self._sandbox.layout, name).start()


class Faults(Saboteur):
    """Killing the API server also drops every watch, and forgets the history that it would resume from."""

    def __init__(self, sandbox, cards_by_node, random):
        super().__init__(sandbox, cards_by_node, random)
        on_nodes = [f"{part}/{node}" for node in cards_by_node for part in ("agent", "understudy", "kubelet")]
        self._parts = [*(name for replica in REPLICAS for name in replica), *on_nodes, "apiserver"]
        self._broken = {}
        """By part or card: when to mend it, and how."""

    def strike(self):
        choice = self._random.choice
        (kind,), seconds = self._random.choices(list(_KINDS), list(_KINDS.values())), choice([0.5, 1, 2, 2, 5, 12])
        if kind == "card":
            node = choice(list(self._cards_by_node))
            targets, seconds = [(node, self._random.randrange(len(self._cards_by_node[node])))], 3 * seconds
        elif kind == "depose":  # The old leader wakes up when the other leads.
            targets, seconds = self._leader(), _LEASE_RUNS_OUT_SECONDS
        elif kind == "stall":  # Writes time out, and then take effect all the same.
            targets, seconds = [choice(["etcd", "apiserver"])], _WRITES_TIME_OUT_SECONDS
        else:
            targets = [choice(self._parts)]
        if not targets or any(each in self._broken for each in targets):
            return
        self._note(kind, f"{targets} for {seconds} s")
        for target in targets:
            breaking = {"kill": self._kill, "card": self._fail}.get(kind, self._pause)
            self._broken[target] = time.monotonic() + seconds, breaking(target, seconds)

    def mend(self, everything=False):
        for target, (due, mend) in list(self._broken.items()):
            if everything or due <= time.monotonic():
                mend()
                del self._broken[target]
        self._restart_replicas(but=self._broken)

    def _leader(self):
        for operator, scheduler in REPLICAS:
            with suppress(AssertionError, OSError):
                if operator not in self._broken and metric(self._sandbox, operator, "gpuslice_operator_leader"):
                    return [operator, scheduler]
        return []

    def _kill(self, name, seconds):
        # With the API server away, kubelet cannot learn that its agent is back.
        lately = [node for node in self._cards_by_node if name == "apiserver" and self.disturbed_lately(node)]
        for node in lately or filter(None, [name.partition("/")[2]]):
            self._disturbed_until[node] = max(self._disturbed_until[node], time.monotonic() + seconds)
        self._sandbox.kill(name)
        return self._sandbox.part(name).start

    def _pause(self, name, seconds):
        group = self._sandbox.part(name).pid

        def send(number):
            with suppress(ProcessLookupError):
                if group:
                    os.killpg(group, number)

        send(signal.SIGSTOP)
        return lambda: send(signal.SIGCONT)

    def _fail(self, card, seconds):
        self._sandbox.fault(*card, self._random.choice(["lost", "xid=48", "xid=31", "hung"]))
        return lambda: self._sandbox.fault(*card, "clear")

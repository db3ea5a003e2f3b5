"""What takes a whole node away: by turns a reboot after which the toolkit comes late, and a driver upgrade."""

import time
from collections import Counter

from tests.support.cluster import condition, eventually


class Outages:
    def __init__(self, cluster, nodes, random):
        self.played = Counter()
        self.rebooted_pods = set()
        """The UIDs of those that were bound to a node when it lost power, or before it was back."""
        self._cluster, self._nodes, self._random = cluster, nodes, random

    def play_next(self):
        kind, play = [("reboot", self._reboot), ("driver", self._upgrade)][self.played.total() % 2]
        node = self._random.choice(self._nodes)
        print(f"{time.strftime('%T')} {kind} {node}", flush=True)
        play(node)
        self.played[kind] += 1

    def _upgrade(self, node):
        self._cluster.sandbox.upgrade_driver(node)

    def _reboot(self, node):
        sandbox = self._cluster.sandbox
        self._cluster.patch("Node", node, {"spec": {"unschedulable": True}})
        self._note_pods_on(node)
        sandbox.kill(f"node/{node}")
        self._note_pods_on(node)
        sandbox.start(f"node/{node}")
        sandbox.kill(f"toolkit/{node}")
        eventually(lambda: condition(self._cluster.get("GPUNode", node), "AgentReady")["reason"] == "ToolkitNotReady")
        self._note_pods_on(node)
        self._cluster.patch("Node", node, {"spec": {"unschedulable": None}})
        time.sleep(self._random.choice([2, 10, 20]))
        sandbox.start(f"toolkit/{node}")

    def _note_pods_on(self, node):
        pods = self._cluster.list("Pod", fieldSelector=f"spec.nodeName={node}")
        self.rebooted_pods |= {pod["metadata"]["uid"] for pod in pods}

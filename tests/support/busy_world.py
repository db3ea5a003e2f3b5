"""A World with more of Kubernetes: a scheduler that counts CPUs, controllers that replace pods, and agents' reports."""

import copy
import itertools

from gpuslice_kube import kinds
from gpuslice_operator.ledger.rules import Rules
from tests.support import audit
from tests.support.live_world import LiveWorld
from tests.support.model_api import HOME, name_of
from tests.support.world import World

CPUS = 16


def cpus_of(body):
    return sum(int(each["resources"]["limits"].get("cpu", 0)) for each in body["spec"]["containers"])


class Busy:
    def __init__(self, rules=None, plain_nodes=(), **cards_by_node):
        self.rules = rules or Rules()
        self.templates = {}
        """By namespace and name: the pod that a controller keeps up, and how many of it."""
        self.refuses = lambda body, node: False
        """A filter of the scheduler's that the operator knows nothing of."""
        self._numbers = itertools.count()
        super().__init__(**cards_by_node)
        for name in plain_nodes:
            self.api.put(kinds.NODES, {"metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}}})
        for name in list(self.api.objects[kinds.NODES]):
            self.api.edit(kinds.NODES, name, {"status": {"allocatable": {"cpu": str(CPUS)}}})
        self.relist()

    # The scheduler

    def candidates(self, body):
        """It counts the pods that it has chosen a node for and has yet to bind."""
        selected = body["spec"]["nodeSelector"].get("kubernetes.io/hostname")
        nodes = [selected] if selected else self.api.objects[kinds.NODES]
        needs_gpus = any(name.startswith("nvidia") for name in body["spec"]["containers"][0]["resources"]["limits"])
        placed = [(each, each["spec"].get("nodeName")) for each in self.pods.values() if "phase" not in each["status"]]
        placed += [*self.to_bind, *self.at_barrier, *getattr(self, "binding", {}).values()]
        return [
            node
            for node in nodes
            if (node in self.gpu_nodes or not needs_gpus) and not self.refuses(body, node)
            if cpus_of(body) + sum({name_of(e): cpus_of(e) for e, at in placed if at == node}.values()) <= CPUS
        ]

    def refuse(self, body, why):
        super().refuse(body, why)
        if name_of(body) in self.pods:
            condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": why.message}
            self.api.edit(kinds.PODS, name_of(body), {"status": {"conditions": [condition]}})

    # Controllers

    def deploy(self, body, replicas=1, namespace=HOME, kind="Deployment"):
        name = body["metadata"]["name"]
        owner = {"kind": "ReplicaSet", "name": f"{name}-hash"} if kind == "Deployment" else {"kind": kind, "name": name}
        body["metadata"]["labels"] |= {"pod-template-hash": "hash", "app": name}
        body["metadata"]["ownerReferences"] = [owner | {"uid": f"{namespace}/{name}", "controller": True}]
        self.templates[namespace, name] = body, kind, replicas
        self.scale(name, replicas, namespace)

    def scale(self, name, replicas, namespace=HOME):
        body, kind, _ = self.templates[namespace, name]
        self.templates[namespace, name] = body, kind, replicas
        if served := {"Deployment": kinds.DEPLOYMENTS, "StatefulSet": kinds.STATEFUL_SETS}.get(kind):
            self.api.put(served, {"metadata": {"name": name, "namespace": namespace}, "spec": {"replicas": replicas}})

    def replicas_of(self, name, namespace=HOME):
        ours = (each for each in self.pods.values() if each["metadata"]["namespace"] == namespace)
        named = (each for each in ours if each["metadata"]["labels"].get("app") == name)
        return [name_of(each) for each in named if "deletionTimestamp" not in each["metadata"]]

    def replace_pods(self):
        made = False
        for (namespace, name), (body, _, replicas) in self.templates.items():
            for _ in range(replicas - len(self.replicas_of(name, namespace))):
                new = copy.deepcopy(body)
                new["metadata"]["name"] = f"{name}-{next(self._numbers)}"
                self.create(new, namespace=namespace)
                made = True
        return made

    # Agents

    def report_idle(self, name, seconds=7200):
        node, entry = self.node_of(name), {"podUid": self.pods[name]["metadata"]["uid"], "seconds": seconds}
        idle = [*self.gpu_nodes[node]["status"].get("idle", []), entry | {"since": "2030-01-01T00:00:00Z"}]
        self.api.edit(kinds.GPU_NODES, node, {"status": {"idle": idle}})

    # Time

    def step(self, *bodies, namespace=HOME):
        """Nothing exits, and no controller acts."""
        self.create(*bodies, namespace=namespace)
        for _ in range(2):
            self.run_until_quiet(self.check)
            self.tick(1)
        self.run_until_quiet(self.check)

    def run(self, *bodies, namespace=HOME):
        """Until all that were evicted have exited and been replaced."""
        self.create(*bodies, namespace=namespace)
        for _ in range(30):
            version = self.api.version
            self.replace_pods()
            self.step()
            self.replace_pods()
            self.step()
            self.end(*self.leaving())
            if self.api.version == version:
                return
        raise AssertionError(f"it never settles; the last evictions: {self.evicted()[-8:]}")

    def end(self, *names):
        for name in names:
            self.api.remove(kinds.PODS, name)
        if names:  # The scheduler tries again whatever it has refused.
            self.tried.clear()

    def check(self):
        audit.assert_within_capacity(self.allocations.values(), self.gpu_nodes.values())

    def running(self):
        def runs(name, body):
            asks = any(key.startswith("nvidia") for key in body["spec"]["containers"][0]["resources"]["limits"])
            has_slice = any(each["status"].get("devices") for each in self.held_by(name))
            return body["spec"].get("nodeName") and (has_slice or not asks) and "phase" not in body["status"]

        return {name for name, body in self.pods.items() if runs(name, body)} - set(self.leaving())

    def evicted(self):
        return [name_of(each) for each in self.api.evicted]

    def events_on(self, name):
        return [f"{each.reason}: {each.message}" for each in self.told if each.subject.name == name]


class BusyWorld(Busy, World):
    pass


class BusyLiveWorld(Busy, LiveWorld):
    def bind(self, body, node):
        self.binding = {uid: each for uid, each in getattr(self, "binding", {}).items() if uid in self._binding}
        self.binding[body["metadata"]["uid"]] = body, node
        super().bind(body, node)

    def candidates(self, body):
        self.binding = {uid: each for uid, each in getattr(self, "binding", {}).items() if uid in self._binding}
        return super().candidates(body)

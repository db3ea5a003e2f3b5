"""No sequence of requests, releases and restarts overbooks a device or leaks a slice.

Each seed plays a few hundred random moves, with late, repeated and lost events and with calls that time out before or
after taking effect. GPUSLICE_SEEDS=5000 plays more seeds.
"""

import os
import random

import pytest

from gpuslice_crds.charging import IDLE
from gpuslice_kube import kinds
from tests.support import audit
from tests.support.manifests import FOREIGN, allocation, container, init, pod, quota, sidecar
from tests.support.world import World

NODES = {"small": [8000], "mixed": [8000, 16000], "large": [16000, 16000, 16000]}
RESERVATIONS = ["r0", "r1", "r2"]


class Game:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.world = World(**NODES)
        self.world.api.trouble = lambda: self.random.choices([None, "there", "back"], [10, 1, 1])[0]
        self.quota_mib = self.random.choice([None, None, 30000])
        if self.quota_mib:
            self.world.create(quota(mem=self.quota_mib))
        self.delivered = {}
        """By pod UID: the devices that an agent may by now have given its containers."""

    def play(self, moves):
        weights = {
            self.create_pod: 8,
            self.end_pod: 4,
            self.declare: 2,
            self.delete_allocation: 1,
            self.cordon_card: 0.5,
            self.filter: 10,
            self.bind: 10,
            self.deliver_event: 40,
            self.reconcile: 120,
            self.lose_events: 0.5,
            self.pass_time: 1,
            self.world.restart: 1,
        }
        for move in self.random.choices(list(weights), list(weights.values()), k=moves):
            move()
            self.check()

    def amounts(self):
        shapes = [{"mem": 1000}, {"mem": 3000}, {"mem": 7000}, {"mem": 12000}, {"percent": 50}, {}]
        amounts = self.random.choice(shapes) | {"gpu": self.random.choice([1, 1, 1, 2])}
        return amounts | self.random.choice([{}, {}, {"cores": 40}])

    def create_pod(self):
        name, choice = f"p{self.random.randrange(12)}", self.random.choice
        if name in self.world.pods:
            return
        where = choice([{}, {}, {"on": choice(list(NODES))}, {"spec": {"nodeName": choice(list(NODES))}}])
        where = {"spec": FOREIGN} if self.random.random() < 0.15 else where
        where = where | {"spec": where.get("spec", {}) | {"priority": choice([0, 0, 0, 1, 2])}}
        if self.random.random() < 0.3:
            self.world.create(pod(name, uses=choice(RESERVATIONS), **where))
            return
        apps = [container(f"app{n}", **self.amounts()) for n in range(choice([1, 1, 2]))]
        inits = [choice([init, sidecar])(f"init{n}", **self.amounts()) for n in range(choice([0, 0, 0, 1, 2]))]
        colocate = {"gpuslice.dev/colocate": choice(["true", "false"])}
        self.world.create(pod(name, *apps, inits=inits, annotations=colocate, **where))

    def end_pod(self):
        if self.world.pods:
            name = self.random.choice(list(self.world.pods))
            if self.world.node_of(name) and self.random.random() < 0.4:
                self.world.api.edit(kinds.PODS, name, {"status": {"phase": "Succeeded"}})
            else:
                self.world.api.remove(kinds.PODS, name)

    def declare(self):
        name, choice = self.random.choice(RESERVATIONS), self.random.choice
        spec = {"memory": choice(["2Gi", "6Gi", "12Gi"]), "sharing": choice(["Exclusive", "Shared", "PerPod"])}
        if old := self.world.allocations.get(name):
            edit = {"metadata": {"generation": old["metadata"]["generation"] + 1}, "spec": spec}
            self.world.api.edit(kinds.ALLOCATIONS, name, edit)
        else:
            self.world.create(allocation(name, count=choice([1, 1, 2]), **spec))

    def delete_allocation(self):
        if self.world.allocations:
            self.world.api.remove(kinds.ALLOCATIONS, self.random.choice(list(self.world.allocations)))

    def cordon_card(self):
        node = self.random.choice(list(NODES))
        card = {"uuid": f"{node}-0", "unschedulable": self.random.random() < 0.5}
        self.world.api.edit(kinds.GPU_NODES, node, {"spec": {"devices": [card]}})

    def filter(self):
        if waiting := self.world.schedulable():
            self.world.filter(self.random.choice(waiting), choose=self.random.choice)

    def bind(self):
        if self.world.to_bind:
            self.world.bind(*self.random.choice(self.world.to_bind))

    def deliver_event(self):
        if events := self.world.api.events:
            event = self.random.choice(events[:4])
            self.world.deliver(event)
            if self.random.random() < 0.9:  # Otherwise it is replayed later.
                events.remove(event)

    def reconcile(self):
        if keys := self.world.busy_keys():
            self.world.advance(self.random.choice(keys))

    def lose_events(self):
        self.world.api.events.clear()

    def pass_time(self):
        self.world.tick(self.random.choice([1, 20]))

    def live_pods(self):
        return [name for name, body in self.world.pods.items() if body["status"].get("phase") != "Succeeded"]

    def slices_of(self, name):
        """Its slices once every device container has one, which is when the agent delivers."""
        held, spec = self.world.held_by(name), self.world.pods[name]["spec"]
        if len(held) == len(spec["containers"] + spec["initContainers"]) and all(
            a["status"].get("devices") for a in held
        ):
            assert {each["status"]["nodeName"] for each in held} == {spec["nodeName"]}
            return {(a["metadata"]["uid"], d["uuid"]): d["memoryMiB"] for a in held for d in a["status"]["devices"]}
        return None

    def bound_slices(self):
        return {name: held for name, each in self.world.allocations.items() if (held := each["status"].get("devices"))}

    def check(self):
        audit.assert_within_capacity(self.world.allocations.values(), self.world.gpu_nodes.values())
        if self.quota_mib:  # A reservation may fail over whatever the quota, so what it has left is not counted.
            current = [a | {"status": a["status"] | {"vacating": []}} for a in self.world.allocations.values()]
            assert audit.memory_held(current) <= self.quota_mib
        for victim in self.world.api.evicted:
            assert victim["spec"]["priority"] < 2, "nothing has a higher priority than that"
        for name in self.live_pods():
            uid, now = self.world.pods[name]["metadata"]["uid"], self.slices_of(name)
            if before := self.delivered.get(uid):
                assert now is not None, f"{name} lost its slice"
                assert now.keys() == before.keys(), f"the slice of {name} moved"
                assert all(now[key] >= before[key] for key in before), f"the slice of {name} shrank"
            self.delivered[uid] = now

    def calm_down(self):
        self.world.api.trouble = lambda: None
        self.world.relist()
        for _ in range(2):
            self.world.run_until_quiet(self.check)
            self.world.tick(20)
        self.world.run_until_quiet(self.check)
        # Victims go; and so do waiters that room is kept for, since they rightly hold up others that would fit.
        owners = {getattr(holder, "uid", None) or holder.name for holder in self.world.ledger.earmarks}
        pods = [name for name, body in self.world.pods.items() if body["metadata"]["uid"] in owners]
        for name in self.world.leaving() or pods:
            self.world.api.remove(kinds.PODS, name)
        for name in owners & self.world.allocations.keys():
            self.world.api.remove(kinds.ALLOCATIONS, name)
        if self.world.api.events:
            self.calm_down()


@pytest.mark.parametrize("seed", range(int(os.environ.get("GPUSLICE_SEEDS", 120))))
def test_nothing_is_overbooked_leaked_or_left_waiting(seed):
    game = Game(seed)
    world = game.world
    game.play(900)
    game.calm_down()

    live = {world.pods[name]["metadata"]["uid"] for name in game.live_pods()}
    for each in world.allocations.values():
        owner = each["metadata"].get("labels", {}).get("gpuslice.dev/pod-uid")
        assert {owner, *(user["uid"] for user in each["status"].get("pods", []))} - {None} <= live
    assert dict(world.ledger.holds) == {}

    # A fresh operator looks at every waiter anew. If it finds anything to do, the old one had missed it.
    allocations = game.bound_slices()
    served = {name for name in game.live_pods() if game.slices_of(name)}
    world.restart()
    game.calm_down()
    assert {name for name in game.live_pods() if game.slices_of(name)} == served
    assert game.bound_slices() == allocations

    writes = world.api.writes
    game.calm_down()
    assert world.api.writes == writes, "an idle cluster got writes"

    for name in list(world.pods):
        world.api.remove(kinds.PODS, name)
    for name in set(RESERVATIONS) & world.allocations.keys():
        world.api.remove(kinds.ALLOCATIONS, name)
    game.calm_down()
    assert world.allocations == {}
    assert {device.load for node in NODES for device in world.ledger.view(node).devices} == {IDLE}
    assert {node["status"]["allocatedMiB"] for node in world.gpu_nodes.values()} == {0}

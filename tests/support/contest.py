"""Teams compete for a small full fleet at random, with gangs, guarantees, idle pods and moves.

The judge reads only API objects and Events, shares no code with the operator, and tries every possibility.
"""

import itertools
import random
import re
from collections import Counter, defaultdict

from gpuslice_operator.ledger.rules import Rules
from tests.support.manifests import allocation, guarantee, in_gang, pod, quota
from tests.support.model_api import name_of
from tests.support.referee import gang_of

NODES = {"a": [8000, 8000], "b": [8000, 8000], "c": [8000]}
CARD = 8000
TEAMS = ["red", "green", "blue", "free"]
MEMORY = "limits.nvidia.com/gpumem"


def mib_of(body):
    return int(body["spec"]["containers"][0]["resources"]["limits"].get("nvidia.com/gpumem", 0))


def team_of(body):
    return body["metadata"]["namespace"]


def _rank(body):
    return -body["spec"]["priority"], body["metadata"]["creationTimestamp"]


def packs(sizes, free):
    if not sizes:
        return True
    places = {room: at for at, room in enumerate(free) if room >= sizes[0]}.values()
    return any(packs(sizes[1:], [room - sizes[0] * (at == place) for at, room in enumerate(free)]) for place in places)


class Contest:
    def __init__(self, seed, world):
        self.random = choose = random.Random(seed)
        self.world = world(rules=Rules(defragment=choose.random() < 0.5), **NODES)
        self.guarantees, self.ceilings, self.counts = {}, {}, Counter()
        self._numbers = itertools.count()
        self._idle = set()
        for team in TEAMS[:-1]:
            kind, mib = choose.choice([guarantee, guarantee, quota]), choose.choice([4000, 8000, 12000, 16000])
            (self.guarantees if kind is guarantee else self.ceilings)[team] = mib
            self.world.create(kind(mem=mib), namespace=team)

    # The teams

    def arrive(self):
        choose, world = self.random, self.world
        team, name = choose.choice(TEAMS), f"w{next(self._numbers)}"
        size = choose.choice([1, 1, 1, 2, 3])
        is_gang = size > 1 and choose.random() < 0.7
        annotations = (in_gang(name, size) if is_gang else {}) | {"gpuslice.dev/idle-timeout": "2h"}
        annotations["gpuslice.dev/policy"] = choose.choice(["spread", "binpack"])
        options = {"mem": choose.choice([2000, 3000, 5000, 8000]), "spec": {"priority": choose.choice([0, 0, 1, 2])}}
        if choose.random() < 0.1:
            world.create(allocation(name, memory=f"{options['mem']}Mi", reclaim="WhenUnused"), namespace=team)
        elif size == 1 and choose.random() < 0.3:
            world.create(pod(name, annotations=annotations, **options), namespace=team)
        else:
            kind = "Job" if is_gang else choose.choice(["Deployment", "Job"])
            world.deploy(pod(name, annotations=annotations, **options), size + (choose.random() < 0.2), team, kind)

    def finish(self):
        world = self.world
        if running := sorted(world.running()):
            body = world.pods[self.random.choice(running)]
            if app := body["metadata"]["labels"].get("app"):
                world.scale(app, 0, team_of(body))
            world.end(*(world.replicas_of(app, team_of(body)) if app else [name_of(body)]))

    def fall_idle(self):
        if running := sorted(self.world.running() - self._idle):
            self._idle.add(name := self.random.choice(running))
            self.world.report_idle(name)

    def move(self):
        self.random.choices([self.arrive, self.finish, self.fall_idle], [12, 4, 1])[0]()

    def play_calmly(self, moves):
        """One thing at a time, so that each eviction can be put down to its cause."""
        for _ in range(moves):
            before, since, told = self._standing(), self.world.api.version, len(self.world.told)
            self.move()
            self.settle()
            self._judge_evictions(before, since, self.world.told[told:])
            self.judge_rest()

    def play_wildly(self, moves):
        """Everything at once, with restarts."""
        world, choose = self.world, self.random
        acts = {
            self.move: 4,
            world.replace_pods: 4,
            lambda: world.end(*world.leaving()[:1]): 3,
            lambda: world.api.events and world.deliver(world.api.events.pop(0)): 60,
            lambda: (keys := world.busy_keys()) and world.advance(choose.choice(keys)): 90,
            lambda: (waiting := world.schedulable()) and world.filter(choose.choice(waiting)): 15,
            lambda: world.to_bind and world.bind(*choose.choice(world.to_bind)): 12,
            world.pass_barrier: 12,
            lambda: world.tick(1): 4,
            world.restart: 0.3,
        }
        for act in choose.choices(list(acts), list(acts.values()), k=moves):
            act()
            world.check()
        self.settle()
        self.judge_rest()

    def settle(self):
        """Also beyond every hold, vacancy, rest and limit on moves."""
        world = self.world
        for _ in range(8):
            world.run()
            state = world.running(), len(world.api.evicted)
            world.tick(700)
            world.run()
            if state == (world.running(), len(world.api.evicted)):
                return
        raise AssertionError(f"it never settles: {world.evicted()[-8:]}")

    # The judge

    def _standing(self):
        return {name: self.world.pods[name] for name in self.world.running()}

    def _slices(self):
        """The namespace, card and MiB of each, and its pod if it has one."""
        by_uid = {body["metadata"]["uid"]: body for body in self.world.pods.values()}
        for each in self.world.allocations.values():
            for held in each["status"].get("devices", []):
                owner = by_uid.get(each["metadata"].get("labels", {}).get("gpuslice.dev/pod-uid"))
                yield team_of(each), held["uuid"], held["memoryMiB"], owner

    def _used(self):
        used = Counter()
        for team, _, mib, _ in self._slices():
            used[team] += mib
        return used

    def _free(self):
        free = {f"{node}-{at}": CARD for node, cards in NODES.items() for at in range(len(cards))}
        for _, uuid, mib, _ in self._slices():
            free[uuid] -= mib
        return free

    def judge_rest(self):
        world, used, free = self.world, self._used(), self._free()
        assert (dict(world.ledger.holds), world.ledger.vacancies_of.groups()) == ({}, [])
        assert not (over := {team for team, most in self.ceilings.items() if used[team] > most}), over
        running, waiting = world.running(), defaultdict(list)
        present = Counter(gang_of(world.pods[name]) for name in running)
        for name, body in world.pods.items():
            if name not in running:
                waiting[gang_of(body) if not present[gang_of(body)] and gang_of(body) else name].append(body)
        self._judge_gangs(present)
        if any(node["status"].get("earmarked") for node in world.gpu_nodes.values()):
            return  # The other game's referee judges kept room.
        for party, bodies in waiting.items():
            team, sizes = team_of(bodies[0]), [mib_of(bodies[0])] * (party[2] if isinstance(party, tuple) else 1)
            if used[team] + sum(sizes) <= self.ceilings.get(team, float("inf")):
                assert not packs(sizes, list(free.values())), f"{party} waits, and there is room"
                if used[team] + sum(sizes) <= (self.guarantees | self.ceilings).get(team, 0) and len(sizes) == 1:
                    self._judge_claim(bodies[0], used, free)

    def _judge_gangs(self, present):
        short = {gang: count for gang, count in present.items() if gang and count < gang[2]}
        assert not short, f"gangs run with too few members: {short}"

    def _judge_claim(self, body, used, free):
        """It is within its guarantee, so no borrowed room that would do may be left."""
        if body["metadata"]["labels"].get("app") in {name.split("/")[-1].split("-")[0] for name in self._idle}:
            return  # It has given its own room up.
        for uuid in free:
            lenders = self.guarantees.keys() - {team_of(body)}
            loans = [
                (t, mib)
                for t, at, mib, owner in self._slices()
                if at == uuid and t in lenders and owner and not gang_of(owner)
            ]
            for taken in (each for count in range(len(loans) + 1) for each in itertools.combinations(loans, count)):
                keeps = all(used[t] - sum(mib for of, mib in taken if of == t) >= self.guarantees[t] for t, _ in taken)
                helps = free[uuid] + sum(mib for _, mib in taken) >= mib_of(body)
                assert not (keeps and helps), f"{name_of(body)} is within its guarantee, and {uuid} has {taken} on loan"

    def _judge_evictions(self, before, since, events):
        world, by_taker = self.world, defaultdict(list)
        gone = {each["metadata"]["uid"]: each for each in world.api.evicted}
        for event in (each for each in events if each.message.startswith("evicted: ")):
            taker = re.search(r"for (?:pod|gang|GPUAllocation) (\S+/[-\w]+)", event.message)[1]
            by_taker[taker].append((event, gone[event.subject.uid]))
            self.counts[event.reason] += 1
        evicted = {name_of(body) for victims in by_taker.values() for _, body in victims}
        served = world.running() | evicted
        served |= {
            "/".join(gang[:2])
            for body in (*world.pods.values(), *gone.values())
            if name_of(body) in served and (gang := gang_of(body))
        }
        for taker, victims in by_taker.items():
            self._judge_grounds(taker, victims)
            # One that is ahead in the queue may take the room, if it has waited since before.
            made_for = self._body_of(taker)
            usurpers = (world.pods[name] for name in world.running() - before.keys())
            if any(
                _rank(each) < _rank(made_for) and int(each["metadata"]["creationTimestamp"]) <= since
                for each in usurpers
            ):
                continue
            assert taker in served, f"{[name_of(body) for _, body in victims]} were evicted in vain for {taker}"
        for team, mib in self.guarantees.items():
            self._judge_guarantee(team, mib, before, by_taker)
        moved = [body for victims in by_taker.values() for event, body in victims if event.reason == "Moved"]
        if len(moved) == len(evicted):
            apps = Counter(body["metadata"]["labels"]["app"] for body in moved)
            count = lambda bodies, app: sum(each["metadata"]["labels"].get("app") == app for each in bodies)  # noqa: E731
            assert all(count(self._standing().values(), app) >= count(before.values(), app) for app in apps), (
                "a moved pod has no place"
            )

    def _body_of(self, taker):
        bodies = (*self.world.pods.values(), *self.world.api.evicted)
        return next(e for e in bodies if taker in (name_of(e), "/".join((gang_of(e) or ())[:2])))

    def _judge_grounds(self, taker, victims):
        priority = self._body_of(taker)["spec"]["priority"]
        for event, body in victims:
            assert {
                "Preempted": body["spec"]["priority"] < priority,
                "Moved": body["spec"]["priority"] <= priority and "ownerReferences" in body["metadata"],
                "EvictedIdle": name_of(body) in self._idle,
                "Reclaimed": team_of(body) in self.guarantees and not taker.startswith(("free/", f"{team_of(body)}/")),
                "GangEvicted": bool(gang_of(body)),
            }[event.reason], f"{name_of(body)} was {event.message}"

    def _judge_guarantee(self, team, mib, before, by_taker):
        """If reclaiming is all that has happened to it, it still has its guarantee."""
        events = [event for victims in by_taker.values() for event, body in victims if team_of(body) == team]
        kept_on = all(
            name in self.world.pods or name in self.world.evicted() for name in before if name.startswith(f"{team}/")
        )
        gave_way = any("GaveWay" in str(e["status"]) for e in self.world.allocations.values() if team_of(e) == team)
        if events and kept_on and not gave_way and all("on borrowed room" in each.message for each in events):
            assert self._used()[team] >= mib, f"{team} is left with {self._used()[team]} of its {mib}"

"""The game of test_operator_properties, with pods that have claims of their own or share them."""

import os

import pytest

from gpuslice_kube import kinds
from tests.support.claim_world import ClaimWorld, LiveClaimWorld
from tests.support.game import NAMESPACES, Game
from tests.support.manifests import FOREIGN, claiming, pod
from tests.support.model_api import name_of

SEEDS = int(os.environ.get("GPUSLICE_SEEDS", 120)) // 3
SHARED = ["shared-3000", "shared-12000"]


class ClaimGame(Game):
    def create_pod(self, name=None, priorities=(0, 0, 0, 1, 2)):
        if self.random.random() < 0.35:
            return super().create_pod(name, priorities)
        choice = self.random.choice
        name, namespace = name or f"p{self.random.randrange(8)}", choice(NAMESPACES)
        if name_of({"metadata": {"name": name, "namespace": namespace}}) in self.world.pods:
            return None
        spec = {"priority": choice(priorities)}
        if self.random.random() < 0.5:
            self.world.create_claim(named := choice(SHARED), namespace)
            body = claiming(name, named=named, spec=spec)
        else:
            spec |= choice([{}, {}, FOREIGN, {"nodeName": choice(["small", "mixed", "large"])}])
            body = claiming(name, template=f"own-{choice([1000, 7000, 12000])}", spec=spec)
        return self.world.create_claiming(body, namespace)

    def deliver_event(self):
        if self.random.random() < 0.2:
            self.world.control_claims()
        super().deliver_event()

    def judge_end(self):
        super().judge_end()
        for name in list(self.world.claims):
            self.world.api.remove(kinds.CLAIMS, name)
        self.calm_down()
        assert self.world.claims == {}


@pytest.fixture
def game(seed, no_error_logged):
    yield (game := ClaimGame(seed, LiveClaimWorld if seed % 2 else ClaimWorld))
    game.world.close()


@pytest.mark.parametrize("seed", range(SEEDS))
def test_no_claim_is_overbooked_leaked_moved_or_left_waiting(game):
    game.play_out(moves=900, calm_moves=4)


@pytest.mark.parametrize("seed", range(SEEDS // 4))
def test_among_claims_in_a_crowded_cluster_each_wait_and_each_victim_is_needed(game):
    game.crowd()
    game.play_out(moves=0, calm_moves=25)


def sharing(name, priority, **options):
    return claiming(name, named="shared-7000", spec={"priority": priority}, **options)


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("payer", ["a", "z"])
def test_the_pods_of_a_claim_are_evicted_in_one_go(game, payer):
    world = game.world
    world.create_claim("shared-7000")
    for name in (payer, "guest"):
        world.create_claiming(sharing(name, 0, on="small"))
        game.calm_down()

    world.create(pod("urgent", on="small", mem=7000, spec={"priority": 1}))
    world.run_until_quiet(game.check)

    assert world.leaving() == sorted([payer, "guest"])


@pytest.mark.parametrize("seed", [0, 1])
def test_a_pod_evicts_for_its_claim_though_room_is_kept_for_a_lowlier_pod_of_that(game):
    world = game.world
    world.create_claim("shared-7000")
    world.create(pod("early", on="small", mem=3000, spec={"priority": 0}))
    game.calm_down()
    world.create_claiming(sharing("patient", 0, on="small"))
    world.create(pod("later", on="small", mem=3000, spec={"priority": 0}))
    game.calm_down()
    world.api.remove(kinds.PODS, "early")
    world.create(pod("filler", on="small", mem=1000, spec={"priority": 0}))
    game.calm_down()
    assert [each["name"] for each in world.gpu_nodes["small"]["status"]["earmarked"]] == ["patient"]

    world.create_claiming(sharing("urgent", 1, on="small"))
    game.calm_down()

    assert ("later" in world.pods, world.node_of("urgent"), world.node_of("patient")) == (False, "small", "small")


@pytest.mark.parametrize("seed", [0, 1])
def test_a_pod_that_its_own_scheduler_never_binds_evicts_only_once(game):
    world = game.world
    for number in range(4):
        world.create(pod(f"low{number}", mem=12000, spec={"priority": 0}))
    game.calm_down()
    world.create_claiming(claiming("urgent", template="own-12000", spec=FOREIGN | {"priority": 1}))
    schedulable = world.schedulable
    world.schedulable = lambda: [each for each in schedulable() if each["metadata"]["name"] != "urgent"]

    for _ in range(30):
        world.run_until_quiet(game.check)
        for name in world.leaving():
            world.api.remove(kinds.PODS, name)
        world.tick(10)

    assert len(world.api.evicted) == 1


@pytest.mark.parametrize("seed", [0, 1])
def test_kubelet_is_nudged_three_times_unless_it_has_prepared_the_claim(game):
    world, changes = game.world, {"lost": set(), "fine": set()}
    for name in changes:
        world.create_claiming(claiming(name, template="own-1000"))
    world.run_until_quiet()
    ready = {"type": "PodReadyToStartContainers", "status": "True"}
    world.api.edit(kinds.PODS, "fine", {"status": {"conditions": [ready]}})

    for _ in range(120):
        world.run_until_quiet()
        for name, seen in changes.items():
            seen.add(world.pods[name]["metadata"]["resourceVersion"])
        world.tick(1)

    assert {name: len(seen) - 1 for name, seen in changes.items()} == {"lost": 3, "fine": 0}

"""No sequence of requests, releases and restarts overbooks a device, leaks a slice or treats a pod against the rules.

Each seed plays a few hundred random moves, with late, repeated and lost events and with calls that time out before or
after taking effect. A referee that shares no code with the operator judges each wait, earmark and victim.
Odd seeds run the operator's own Controller and Extender. GPUSLICE_SEEDS=5000 plays more seeds.
"""

import os

import pytest

from gpuslice_kube import kinds
from tests.support.game import Game
from tests.support.live_world import LiveWorld
from tests.support.manifests import allocation, pod
from tests.support.world import World

SEEDS = int(os.environ.get("GPUSLICE_SEEDS", 120))


@pytest.fixture
def game(seed, no_error_logged):
    yield (game := Game(seed, LiveWorld if seed % 2 else World))
    game.world.close()


@pytest.mark.parametrize("seed", range(SEEDS))
def test_nothing_is_overbooked_leaked_or_left_waiting(game):
    game.play_out(moves=900, calm_moves=4)


@pytest.mark.parametrize("seed", range(SEEDS // 5))
def test_in_a_crowded_cluster_each_wait_and_each_victim_is_needed(game):
    game.crowd()
    game.play_out(moves=0, calm_moves=25)


def arrive(game, *bodies):
    game.calm_down()
    for body in bodies:
        game.judge_move(lambda body=body: game.world.create(body))


@pytest.mark.parametrize("seed", [0, 1])
def test_a_pod_preempts_behind_its_like_that_may_not(game):
    arrive(game, pod("low", on="small", mem=5000, spec={"priority": 0}))
    for name, policy in {"polite": "Never", "urgent": "PreemptLowerPriority"}.items():
        game.world.create(pod(name, on="small", mem=5000, spec={"priority": 1, "preemptionPolicy": policy}))
    game.calm_down()
    game.judge_rest()


@pytest.mark.parametrize("seed", [0, 1])
def test_a_preemptor_evicts_once_though_its_scheduler_is_away(game):
    world, low = game.world, {"priority": 0, "nodeName": "small"}
    arrive(game, pod("first", mem=5000, spec=low), pod("second", mem=5000, spec=low))
    world.create(pod("urgent", on="small", mem=5000, spec={"priority": 1}))
    world.run_until_quiet(game.check)
    world.api.remove(kinds.PODS, "first")
    for _ in range(3):
        world.run_until_quiet(game.check, schedule=False)
        world.tick(10)
    world.run_until_quiet(game.check, schedule=False)
    game.calm_down()
    assert [each["metadata"]["name"] for each in world.api.evicted] == ["first"]


@pytest.mark.parametrize("seed", [0, 1])
def test_a_reservation_gets_the_priority_of_a_class_that_comes_later(game):
    world, wanted = game.world, {"on": "small", "memory": "5Gi"}
    late = allocation("urgent", priorityClassName="late", **wanted)
    arrive(game, pod("tenant", on="small", mem=5000), allocation("plain", **wanted), late)
    game.judge_move(lambda: world.api.put(kinds.PRIORITY_CLASSES, {"metadata": {"name": "late"}, "value": 9}))
    game.judge_move(lambda: world.api.remove(kinds.PODS, "tenant"))
    assert list(game.bound_slices()) == ["urgent"]

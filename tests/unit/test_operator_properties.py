"""No sequence of requests, releases and restarts overbooks a device, leaks a slice or treats a pod against the rules.

Each seed plays a few hundred random moves, with late, repeated and lost events and with calls that time out before or
after taking effect. A referee that shares no code with the operator judges each wait, earmark and victim.
Odd seeds run the operator's own Controller and Extender. GPUSLICE_SEEDS=5000 plays more seeds.
"""

import logging
import os

import pytest

from tests.support.game import Game
from tests.support.live_world import LiveWorld
from tests.support.world import World

SEEDS = int(os.environ.get("GPUSLICE_SEEDS", 120))


@pytest.fixture
def game(seed, caplog):
    yield Game(seed, LiveWorld if seed % 2 else World)
    errors = [each for each in caplog.get_records("call") if each.levelno >= logging.ERROR]
    assert not errors, logging.Formatter().format(errors[0])


@pytest.mark.parametrize("seed", range(SEEDS))
def test_nothing_is_overbooked_leaked_or_left_waiting(game):
    game.play_out(moves=900, calm_moves=4)


@pytest.mark.parametrize("seed", range(SEEDS // 5))
def test_in_a_crowded_cluster_each_wait_and_each_victim_is_needed(game):
    game.crowd()
    game.play_out(moves=0, calm_moves=25)

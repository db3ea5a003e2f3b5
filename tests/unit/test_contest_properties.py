"""However teams compete, no eviction is futile, no guarantee is broken, no gang is split, and every run settles.

Odd seeds run the operator's own Controller and Extender. GPUSLICE_SEEDS=3000 plays more seeds.
"""

import os
from collections import Counter

import pytest

from gpuslice_operator.scheduling import entitlement, gang_planner
from tests.support.busy_world import BusyLiveWorld, BusyWorld
from tests.support.contest import Contest

SEEDS = int(os.environ.get("GPUSLICE_SEEDS", 120)) // 4


@pytest.fixture
def contest(seed, no_error_logged):
    yield (contest := Contest(seed, BusyLiveWorld if seed % 2 else BusyWorld))
    contest.world.close()


@pytest.mark.parametrize("seed", range(SEEDS))
def test_each_eviction_has_a_ground_and_lets_its_taker_in(contest):
    contest.play_calmly(25)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_scramble_with_restarts_settles_with_whole_gangs_and_kept_guarantees(contest):
    contest.play_wildly(1200)


def played(seeds):
    counts = Counter()
    for seed in seeds:
        (contest := Contest(seed, BusyWorld)).play_calmly(25)
        counts += contest.counts
    return counts


PLANTED = [
    (entitlement.Entitlement, "with_their_gangs", lambda self, keys: keys, "is left with|too few members"),
    (entitlement.Entitlement, "_reclaims", lambda self, key, keys: False, "on loan"),
    (entitlement.Entitlement, "_share_without", lambda self, *arguments: 9, "is left with|never settles"),
    (entitlement.Entitlement, "_outranks", lambda self, key: True, "was evicted|never settles"),
    (gang_planner.Planner, "_evicting", lambda self, verdicts: self._promising(verdicts[:1]), "in vain|never"),
]


@pytest.mark.parametrize(("owner", "name", "fault", "complaint"), PLANTED, ids=[each[1] for each in PLANTED])
def test_the_judge_catches_a_planted_fault(monkeypatch, owner, name, fault, complaint):
    monkeypatch.setattr(owner, name, fault)
    with pytest.raises(AssertionError, match=complaint):
        played(range(20))

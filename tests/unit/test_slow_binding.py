"""Between `filter` and `bind` the scheduler waits for a pod's volumes, for up to ten minutes."""

import pytest

from gpuslice_kube import kinds
from gpuslice_operator.claims.broker import HOLD_SECONDS
from tests.support.manifests import claim, pod
from tests.support.model_api import HOME
from tests.support.world import World

CLAIMS = [
    {"volumes": [{"name": "cache", "persistentVolumeClaim": {"claimName": "cache"}}]},
    {"volumes": [{"name": "cache", "ephemeral": {"volumeClaimTemplate": {}}}]},
    {"resourceClaims": [{"name": "network", "resourceClaimName": "network"}]},
]


def being_bound(spec=CLAIMS[0]):
    world = World(n1=[8000])
    network = claim("network", of="nic.example.com")
    world.api.put(kinds.CLAIMS, network | {"metadata": {"name": "network", "namespace": HOME}})
    world.run_until_quiet()
    world.create(pod("slow", mem=8000, spec=spec), pod("next", mem=8000))
    world.filter(world.pods["slow"])
    world.run_until_quiet(schedule=False)
    world.filter(world.pods["next"])
    return world


def report(world, reason, message):
    scheduled = {"type": "PodScheduled", "status": "False", "reason": reason, "message": message}
    world.api.edit(kinds.PODS, "slow", {"status": {"conditions": [scheduled]}})
    world.run_until_quiet(schedule=False)


def winner_after(world, seconds):
    world.tick(seconds)
    world.run_until_quiet()
    (winner,) = filter(world.node_of, world.pods)
    return winner


@pytest.mark.parametrize("spec", CLAIMS)
def test_a_pod_keeps_its_room_while_its_claims_are_made_ready(spec):
    assert winner_after(being_bound(spec), 590) == "slow"


def test_the_room_goes_to_the_next_once_the_scheduler_must_have_given_up():
    assert winner_after(being_bound(), 600 + HOLD_SECONDS + 1) == "next"


def test_the_room_goes_to_the_next_once_the_scheduler_says_that_it_has_given_up():
    world = being_bound()
    report(world, "SchedulerError", "binding volumes: provisioning failed")
    report(world, "Unschedulable", "1 node(s) did not have enough free storage")

    assert winner_after(world, HOLD_SECONDS + 1) == "next"


def test_late_news_of_an_earlier_refusal_takes_no_room_away():
    world = being_bound()
    report(world, "Unschedulable", 'persistentvolumeclaim "cache" not found')

    assert winner_after(world, 590) == "slow"


def test_a_binding_that_fails_ends_the_long_wait():
    world = being_bound()
    _, node = world.to_bind[0]
    assert world.broker.confirm(next(iter(world.ledger.holds)), node, world.now) is None

    assert winner_after(world, HOLD_SECONDS + 1) == "next"

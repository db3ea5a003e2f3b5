"""A game that cannot fail proves nothing, so the operator is given faults that a restart would not mend."""

import copy

import pytest

from gpuslice_operator.ledger.versions import Versions
from gpuslice_operator.service import calls
from gpuslice_operator.service.controller import Controller
from tests.support.game import Game
from tests.support.live_world import LiveWorld
from tests.support.manifests import pod, quota
from tests.support.world import World

SMALL = {"on": "small"}


def overrates_a_pod(body):
    if body["metadata"]["name"] == "second":
        body["spec"]["priority"] += 1


def overlooks_the_policy(body):
    body.get("spec", {}).pop("preemptionPolicy", None)


def overlooks_kueue(body):
    body["metadata"].get("labels", {}).pop("kueue.x-k8s.io/queue-name", None)


def never_preempts(body):
    if body.get("kind") == "Pod":
        body["spec"]["preemptionPolicy"] = "Never"


def underrates_gpus(body):
    for device in body.get("status", {}).get("devices", []):
        if "allocatableMiB" in device:
            device["allocatableMiB"] -= 1000


def overlooks_npus(body):
    for device in body.get("status", {}).get("devices", []):
        if device.get("vendor") == "ascend":
            device |= {"healthy": False, "reason": "planted"}


def confuses_namespaces(body):
    if body.get("kind") == "ResourceQuota":
        body["metadata"]["namespace"] = "other"


def pair(first, second, mib=(5000, 5000), **more):
    return [pod("first", mem=mib[0], spec=first, **SMALL, **more), pod("second", mem=mib[1], spec=second, **SMALL)]


LOW, HIGH = {"priority": 0}, {"priority": 1}
MISREADINGS = [
    (overrates_a_pod, pair(HIGH, HIGH), "its priority is no lower"),
    (overlooks_the_policy, pair(LOW, HIGH | {"preemptionPolicy": "Never"}), "may not preempt"),
    (overlooks_kueue, pair(LOW, HIGH, labels={"kueue.x-k8s.io/queue-name": "q"}), "Kueue's"),
    (never_preempts, pair(LOW, HIGH), "may evict pods on small"),
    (underrates_gpus, pair(LOW, HIGH, mib=(4000, 4000)), "fits beside it"),
    (underrates_gpus, pair(LOW, LOW, mib=(4000, 4000)), "second waits, and small has room"),
    (overlooks_npus, [pod("first", npu=1, npu_mem=8192)], "first waits, and npus has room"),
    (confuses_namespaces, [quota("tight", mem=1000), pod("first", mem=2000)], "its quota is 1000"),
]


def play(bodies, world=World):
    game = Game(0, world)
    try:
        game.calm_down()
        for body in copy.deepcopy(bodies):
            game.judge_move(lambda body=body: game.world.create(body))
    finally:
        game.world.close()


@pytest.mark.parametrize(("misread", "bodies", "complaint"), MISREADINGS, ids=[each[2] for each in MISREADINGS])
def test_an_operator_that_misreads_the_cluster(misread, bodies, complaint, monkeypatch):
    def observe(self, body, sound=Versions.observe):
        misread(body := copy.deepcopy(body))
        sound(self, body)

    play(bodies)
    monkeypatch.setattr(Versions, "observe", observe)
    with pytest.raises(AssertionError, match=complaint):
        play(bodies)


def test_a_controller_that_hears_no_news(monkeypatch):
    play([pod("first", mem=1000)], LiveWorld)
    monkeypatch.setattr(Controller, "poke", lambda self: None)
    with pytest.raises(AssertionError):
        play([pod("first", mem=1000)], LiveWorld)


def test_an_extender_that_reads_only_the_first_node(monkeypatch):
    async def read(model, request, sound=calls.read):
        call = await sound(model, request)
        return call.model_copy(update={"node_names": call.node_names[:1]}) if model is calls.Filter else call

    play([pod("first", mem=12000)], LiveWorld)
    monkeypatch.setattr(calls, "read", read)
    with pytest.raises(AssertionError, match="first waits"):
        play([pod("first", mem=12000)], LiveWorld)

"""Room that a workload's pod frees goes to its replacement. An edited template lists its old pods."""

import pytest

from gpuslice_kube import kinds
from gpuslice_operator.scheduling import vacancies
from tests.support.cluster import condition
from tests.support.gitops import argo_health
from tests.support.manifests import allocation, pod, quota
from tests.support.model_api import TERMINATING


def full(make_world, kind="Deployment", queued=None):
    world = make_world(a=[8000])
    world.deploy(pod("web", gpu=1), kind=kind)
    world.run()
    world.run(pod("queued", gpu=1, spec=queued or {}))
    return world


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_a_replacement_that_is_made_only_afterwards_gets_the_room(make_world, kind):
    world = full(make_world, kind)
    world.end("web-0")
    world.step()
    assert world.gpu_nodes["a"]["status"]["earmarked"][0]["replacementIn"] == kind
    world.run()
    assert (world.running(), world.ledger.vacancies_of.groups()) == ({"web-1"}, [])


def test_a_replacement_that_already_waits_gets_it(make_world):
    world = full(make_world)
    world.api.edit(kinds.PODS, "web-0", {"metadata": TERMINATING})
    world.run()
    assert world.running() == {"web-1"}


def test_each_replacement_gets_it_though_room_is_by_then_kept_for_a_pod_that_starves(make_world):
    world = make_world(a=[8000, 8000])
    world.deploy(pod("web", gpu=1), replicas=2)
    world.run()
    world.run(pod("queued", gpu=1))
    for name in ("web-0", "web-1"):
        world.api.edit(kinds.PODS, name, {"metadata": TERMINATING, "status": {"phase": "Succeeded"}})
        world.run()
    assert world.running() == {"web-2", "web-3"}


def test_a_surge_gets_it_though_the_deployment_has_all_its_replicas(make_world):
    world = make_world(a=[8000, 8000])
    world.deploy(pod("web", gpu=1), replicas=2)
    world.run()
    world.run(pod("queued", gpu=1))
    world.api.edit(kinds.DEPLOYMENTS, "web", {"spec": {"replicas": 1}})
    world.api.edit(kinds.PODS, "web-0", {"metadata": TERMINATING})
    world.run()
    assert world.running() == {"web-1", "web-2"}


def test_the_quota_that_it_frees_is_kept_too(make_world):
    world = make_world(a=[8000], b=[8000])
    world.create(quota(mem=8000))
    world.deploy(pod("web", gpu=1))
    world.run()
    world.run(pod("queued", gpu=1))
    world.end("web-0")
    world.step()
    world.run()
    assert world.running() == {"web-1"}


@pytest.mark.parametrize("how", ["scaled down", "scaled down a moment later", "deleted", "a Job"])
def test_it_is_free_at_once_if_no_replacement_will_come(make_world, how):
    world = full(make_world, "Job" if how == "a Job" else "Deployment")
    if how == "scaled down":
        world.scale("web", 0)
    elif how == "deleted":
        world.api.remove(kinds.DEPLOYMENTS, "web")
    world.end("web-0")
    if how == "scaled down a moment later":
        world.step()
        world.scale("web", 0)
    world.step()
    assert world.running() == {"queued"}


def test_a_higher_priority_goes_first(make_world):
    world = full(make_world, queued={"priority": 1, "preemptionPolicy": "Never"})
    world.end("web-0")
    world.step()
    assert (world.running(), dict(world.ledger.earmarks)) == ({"queued"}, {})


def test_it_is_kept_only_for_a_short_time(make_world):
    world = full(make_world)
    world.end("web-0")
    world.step()
    world.tick(vacancies.SECONDS - 5)
    world.step()
    assert world.running() == set()
    world.tick(5)
    world.step()
    assert world.running() == {"queued"}


def test_a_template_lists_the_pods_that_have_its_old_shape(make_world):
    def edit(memory):
        generation = world.allocations["shape"]["metadata"]["generation"] + 1
        world.api.edit(kinds.ALLOCATIONS, "shape", {"metadata": {"generation": generation}, "spec": {"memory": memory}})
        world.run()
        return world.allocations["shape"]

    world = make_world(a=[8000])
    world.run(allocation("shape", memory="1Gi", sharing="PerPod"), pod("one", uses="shape"), pod("two", uses="shape"))
    assert "outdatedPods" not in edit("1024Mi")["status"]

    edited = edit("2Gi")
    assert condition(edited, "UpToDate")["message"] == "2 of its pods still have the old shape: one, two"
    assert argo_health(edited) == "Healthy"
    world.end("one")
    world.run(pod("three", uses="shape"))
    assert [each["name"] for each in world.allocations["shape"]["status"]["outdatedPods"]] == ["two"]
    world.end("two")
    world.run()
    assert [each["type"] for each in world.allocations["shape"]["status"]["conditions"]] == ["Ready"]

"""A ResourceQuota's `status.used` shows what is held under our keys, and is written seldom."""

from contextlib import closing

import pytest

from gpuslice_kube import kinds
from gpuslice_operator.dialects.request import Options
from gpuslice_operator.ledger.quota_status import quota_status
from tests.support.busy_world import BusyLiveWorld, BusyWorld
from tests.support.manifests import pod, quota
from tests.support.world import NPU

MEMORY = "limits.nvidia.com/gpumem"


def with_quota(world, hard):
    """As Kubernetes' controller leaves it."""
    world.create(quota() | {"spec": {"hard": hard}})
    world.api.edit(kinds.QUOTAS, "gpus", {"status": {"hard": hard}})
    return world


def status_writes(world):
    patch, made = world.api.patch, []

    async def counting(path, body):
        made.extend([body["status"]["used"]] if "resourcequotas" in path else [])
        return await patch(path, body)

    world.api.patch = counting
    return made


def shown(world):
    for _ in range(3):
        world.step()
    return world.api.objects[kinds.QUOTAS]["gpus"]["status"].get("used", {})


@pytest.mark.parametrize(
    ("written", "limit", "factor", "reading"),
    [
        (MEMORY, "8k", 1, "3000"),
        (MEMORY, "8Gi", 1, "3000Mi"),
        (MEMORY, "8G", 1024, "3000Mi"),
        (MEMORY, "8", 1024, "3"),
        ("limits.nvidia.com/gpucores", "200", 1024, "3000"),
        ("limits.huawei.com/Ascend910B-memory", "8000", 1024, "3000"),
    ],
)
def test_the_figure_is_in_the_unit_of_its_limit(written, limit, factor, reading):
    hard = {"hard": {written: limit}}
    body = {"metadata": {"resourceVersion": "1"}, "spec": hard, "status": hard}
    assert quota_status(body, Options(hami_memory_factor=factor)).gauges[written].reading(3000) == reading


def test_each_vendors_keys_are_shown_and_none_that_kubernetes_counts_or_that_caps_nothing(make_world):
    npu = "limits.huawei.com/Ascend910B4-memory"
    others = {"requests.nvidia.com/gpumem": "8Gi", "limits.nvidia.com/gpu": "1", "limits.cpu": "4"}
    world = with_quota(make_world(a=[8000], b=[NPU]), {MEMORY: "8000", npu: "64Gi"} | others)
    world.run(pod("gpu", mem=3000), pod("npu", npu=1))
    assert shown(world) == {MEMORY: "3000", npu: "32768Mi"}
    world.end("gpu")
    assert shown(world) == {MEMORY: "0", npu: "32768Mi"}


def test_nothing_is_written_before_kubernetes_has_taken_the_quota_up(make_world):
    world = make_world(a=[8000])
    world.run(quota(mem=8000), pod("p", mem=3000))
    assert shown(world) == {}


def test_room_that_is_only_promised_is_not_shown():
    world = with_quota(BusyWorld(a=[8000]), {MEMORY: "8000"})
    world.create(pod("p", mem=3000))
    world.filter(world.pods["p"])
    world.run_until_quiet(schedule=False)
    assert world.ledger.quota_use("team")[MEMORY] == 3000
    assert world.api.objects[kinds.QUOTAS]["gpus"]["status"]["used"] == {MEMORY: "0"}


@pytest.mark.parametrize("wrong", ["1", "1e300"])
def test_a_figure_is_mended_after_a_restart_and_goes_once_the_quota_is_ignored(make_world, wrong):
    world = with_quota(make_world(a=[8000]), {MEMORY: "8000"})
    world.run(pod("p", mem=3000))
    world.api.edit(kinds.QUOTAS, "gpus", {"status": {"used": {MEMORY: wrong}}})
    world.restart()
    assert shown(world) == {MEMORY: "3000"}
    world.api.edit(kinds.QUOTAS, "gpus", {"spec": {"scopeSelector": {"matchExpressions": [{}]}}})
    assert shown(world) == {}


def test_a_burst_costs_a_write_every_two_seconds(no_error_logged):
    with closing(with_quota(BusyLiveWorld(a=[8000] * 4), {MEMORY: "32000"})) as world:
        shown(world)
        writes = status_writes(world)
        for at in range(32):
            world.create(pod(f"p{at}", mem=100))
            world.run_until_quiet()
            world.tick(0.25)
        assert (shown(world), len(writes)) == ({MEMORY: "3200"}, 4)


def test_it_keeps_out_of_the_way_of_kubernetes_own_writes_for_half_a_minute(no_error_logged):
    with closing(with_quota(BusyLiveWorld(a=[8000]), {MEMORY: "8000", "pods": "99"})) as world:
        shown(world)
        writes, counts = status_writes(world), []
        world.create(pod("p", mem=100))
        for second in range(35):
            world.api.edit(kinds.QUOTAS, "gpus", {"status": {"used": {"pods": str(second)}}})
            world.run_until_quiet()
            counts.append(len(writes))
            world.tick(1)
        assert (counts[29], counts[-1]) == (0, 1)
        assert shown(world) == {MEMORY: "100", "pods": "34"}

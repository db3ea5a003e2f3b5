import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.cluster import Refused, condition, eventually, throughout
from tests.support.commands import metric
from tests.support.manifests import FOREIGN, allocation, guarantee, pod, quota
from tests.support.parts import paused

MEMORY, COMPUTE = "limits.nvidia.com/gpumem", "limits.nvidia.com/gpucores"


def bound_mib(cluster):
    held = cluster.list("GPUAllocation", fieldSelector="status.phase=Bound")
    return sum(device["memoryMiB"] for each in held for device in each["status"]["devices"])


def limit(cluster, name="gpus", **limits):
    """Returns once the operator has seen it, as a probe's refusal shows."""
    assert cluster.apply(quota(name, **limits)).returncode == 0
    cluster.create(allocation("probe", count=2))
    eventually(lambda: f"ResourceQuota {name}" in condition(cluster.get("GPUAllocation", "probe"))["message"])
    cluster.delete("GPUAllocation", "probe")


def test_the_charge_is_what_is_really_reserved_however_it_was_asked_for(cluster):
    cluster.create(
        pod("twice", on="a100", gpu=2, mem=1000),
        pod("percent", on="a100", vgpu=1, vpercent=10, spec=FOREIGN),
        pod("gpushare", share=2, spec={"nodeName": "a10"}),
        pod("whole", on="t4", gpu=1),
        allocation("common", on="a10", memory="1Gi", sharing="Shared"),
        *(pod(f"sharer-{n}", uses="common") for n in range(2)),
    )
    used = 2000 + 8192 + 2048 + 14910 + 1024
    eventually(
        lambda: bound_mib(cluster) == used and len(cluster.get("GPUAllocation", "common")["status"]["pods"]) == 2
    )
    limit(cluster, "loose", mem="100Gi")
    limit(cluster, "tight", mem=used + 999)

    cluster.create(pod("over", on="a100", mem=1000))
    message = cluster.unschedulable("over", "ResourceQuota tight")
    assert (
        f"limits.nvidia.com/gpumem of ResourceQuota tight: {used} MiB used, 1000 MiB asked, limit {used + 999}"
        in message
    )

    cluster.delete("Pod", "gpushare")  # On another node than the one that it waits for.
    assert cluster.bound("over")["nodeName"] == "a100"


def test_requests_made_at_once_never_exceed_a_quota_together(cluster):
    limit(cluster, mem=10000)
    routes = [{}, FOREIGN, {"nodeName": "a100"}]
    wanted = [pod(f"p{n}", mem=3000, spec=routes[n % 3]) for n in range(9)] + [allocation("r", memory="3000Mi")]
    with ThreadPoolExecutor(5) as pool:
        list(pool.map(cluster.create, wanted))

    eventually(lambda: bound_mib(cluster) >= 9000)
    throughout(1.5, lambda: bound_mib(cluster) == 9000)
    cluster.apply(quota(mem=15000))
    eventually(lambda: bound_mib(cluster) == 15000)

    cluster.apply(quota(mem=1))
    throughout(1.5, lambda: bound_mib(cluster) == 15000 and not cluster.terminating())


def test_compute_is_capped_too_and_a_whole_card_counts_as_all_of_it(cluster):
    limit(cluster, cores=120)
    cluster.create(allocation("whole", on="t4"))
    cluster.in_phase("GPUAllocation", "whole", "Bound")
    cluster.create(pod("fits", mem=1000, cores=20), pod("over", mem=1000, cores=1))
    cluster.bound("fits")
    told = "gpucores of ResourceQuota gpus: 120 percent used, 1 percent asked, limit 120 percent"
    cluster.unschedulable("over", told)
    cluster.event("over", f"refused by gpuslice: would exceed limits.nvidia.com/{told}")
    cluster.delete("ResourceQuota", "gpus")
    cluster.bound("over")


def test_a_whole_card_is_one_that_the_quota_can_pay_for(cluster):
    limit(cluster, mem=30000)
    cluster.create(pod("small", gpu=1, annotations={"nvidia.com/nouse-gputype": "T4", "gpuslice.dev/policy": "spread"}))
    assert cluster.bound("small")["nodeName"] == "a10"


def test_a_scoped_quota_is_ignored_with_a_warning(cluster):
    cluster.create(quota("scoped", scopes=["NotTerminating"], mem=1))
    assert "ignores limits.nvidia.com/gpumem" in cluster.event("scoped", "has scopes")
    cluster.create(pod("free", mem=1000))
    cluster.bound("free")


def with_hard(name, hard):
    return quota(name) | {"spec": {"hard": hard}}


def shows(cluster, name, used):
    def check():
        assert cluster.get("ResourceQuota", name)["status"]["used"] == used
        return True

    eventually(check)


def status_writes(cluster):
    return metric(cluster.sandbox, "operator", "gpuslice_operator_write_seconds_count", step="ShowQuotaUse")


def test_the_status_shows_what_is_held_and_kubernetes_keeps_those_figures(cluster):
    cluster.create(with_hard("gpus", {MEMORY: "40Gi", COMPUTE: "200", "pods": "9"}), guarantee(mem=2000))
    shows(cluster, "gpus", {MEMORY: "0", COMPUTE: "0", "pods": "0"})
    cluster.create(allocation("kept", memory="1000Mi"))
    cluster.in_phase("GPUAllocation", "kept", "Bound")
    cluster.create(pod("twice", on="a100", gpu=2, mem=1000, cores=10), pod("over", mem=50000))
    cluster.unschedulable("over", "ResourceQuota gpus")
    shows(cluster, "gpus", {MEMORY: "3000Mi", COMPUTE: "20", "pods": "2"})
    shows(cluster, "guarantee", {MEMORY: "3k"})
    assert f"{MEMORY}: 3000Mi/40Gi" in cluster.kubectl("get", "quota").stdout

    with paused(cluster, "operator"):  # So it is not we who put the figures back.
        cluster.create(pod("plain"))  # The API server writes the status, and then the controller.
        shows(cluster, "gpus", {MEMORY: "3000Mi", COMPUTE: "20", "pods": "3"})
        cluster.delete("Pod", "plain")
        cluster.patch("ResourceQuota", "gpus", {"spec": {"hard": {MEMORY: "40960", COMPUTE: None}}})
        shows(cluster, "gpus", {MEMORY: "3000Mi", "pods": "2"})
    shows(cluster, "gpus", {MEMORY: "3k", "pods": "2"})

    cluster.create(pod("borrows", mem=1000))  # Though the guarantee's status is beyond its limit.
    cluster.delete("Pod", "twice")
    shows(cluster, "gpus", {MEMORY: "2k", "pods": "2"})
    shows(cluster, "guarantee", {MEMORY: "2k"})
    quiet = cluster.list("ResourceQuota"), status_writes(cluster)
    throughout(5, lambda: (cluster.list("ResourceQuota"), status_writes(cluster)) == quiet)


def test_a_requests_key_stays_kubernetes_own(cluster):
    theirs = "requests.nvidia.com/gpumem"
    cluster.create(with_hard("size", {theirs: "8Gi", MEMORY: "8Gi"}), with_hard("plain", {theirs: "2500"}))
    shows(cluster, "plain", {theirs: "0"}), shows(cluster, "size", {theirs: "0", MEMORY: "0"})
    cluster.create(pod("twice", on="a100", gpu=2, mem=1000))
    shows(cluster, "size", {theirs: "1k", MEMORY: "2000Mi"})

    cluster.create(pod("fits", mem=1500))
    with pytest.raises(Refused, match="exceeded quota: plain"):
        cluster.create(pod("refused", mem=100))


def test_a_burst_is_admitted_whole_and_costs_the_status_few_writes(cluster):
    cluster.create(with_hard("gpus", {MEMORY: "3000", "pods": "40"}))
    shows(cluster, "gpus", {MEMORY: "0", "pods": "0"})
    began, before = time.monotonic(), status_writes(cluster)
    with ThreadPoolExecutor(5) as pool:
        list(pool.map(cluster.create, [pod(f"p{n}", mem=100) for n in range(40)]))
    shows(cluster, "gpus", {MEMORY: "3k", "pods": "40"})
    writes = eventually(lambda: status_writes(cluster) - before)
    assert writes <= (time.monotonic() - began) / 2 + 2  # One may be for the quota of the test before.

from concurrent.futures import ThreadPoolExecutor

from tests.support.cluster import condition, eventually, throughout
from tests.support.manifests import FOREIGN, allocation, pod, quota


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

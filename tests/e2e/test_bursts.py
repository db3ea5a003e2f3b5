from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.support.cluster import eventually
from tests.support.manifests import job, pod

NODES = ["eight-24g"]


def test_forty_pods_created_at_once_each_get_their_own_slice(cluster):
    sizes = {f"pod-{n}": (1000 + 97 * n, n % 4 * 5) for n in range(40)}
    pods = [pod(name, on="eight-24g", gpu=1, mem=mem, cores=cores) for name, (mem, cores) in sizes.items()]
    with ThreadPoolExecutor(10) as pool:
        list(pool.map(cluster.create, pods))

    for name, (mem, cores) in sizes.items():
        variables = cluster.received(name)
        assert (variables["GPUSLICE_MEMORY_MIB"], variables["GPUSLICE_COMPUTE"]) == (str(mem), str(cores))
    eventually(lambda: {each["status"]["phase"] for each in cluster.list("Pod")} == {"Running"})
    cluster.allocated("eight-24g", sum(mem for mem, _ in sizes.values()))


def test_a_parallel_job_fills_a_node_exactly_and_one_more_waits(cluster):
    cluster.create(job(pod("burst", on="eight-24g", gpu=1, mem=4096), parallelism=48))
    eventually(lambda: len(cluster.list("GPUAllocation", fieldSelector="status.phase=Bound")) == 48)
    per_card = Counter(each["status"]["devices"][0]["index"] for each in cluster.list("GPUAllocation"))
    assert per_card == dict.fromkeys(range(8), 6)
    assert cluster.list("Event", fieldSelector="reason=FailedScheduling") == []

    assert {cluster.memory_of(each["metadata"]["name"]) for each in cluster.list("Pod")} == {4096}
    cluster.create(pod("extra", on="eight-24g", gpu=1, mem=4096))
    assert "has 0 MiB free" in cluster.unschedulable("extra")

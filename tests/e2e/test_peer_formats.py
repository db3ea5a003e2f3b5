"""The manifests of gpushare, Volcano and HAMi, under our scheduler, a foreign one and none."""

from tests.support.cluster import condition, eventually
from tests.support.manifests import FOREIGN, allocation, container, deployment, pod

NODES = ["two-12g", "one-16g", "other-16g"]


def test_a_gpushare_pod_gets_its_own_card_however_it_reaches_the_node(cluster):
    cluster.create(pod("plain", on="two-12g", share=10), pod("foreign", on="two-12g", share=10, spec=FOREIGN))
    seen = [cluster.received(name) for name in ("plain", "foreign")]
    assert {each["ALIYUN_COM_GPU_MEM_IDX"] for each in seen} == {"0", "1"}
    for variables in seen:
        assert variables["GPUSLICE_MEMORY_MIB"] == "10240"
        assert [variables[f"ALIYUN_COM_GPU_MEM_{name}"] for name in ("CONTAINER", "POD", "DEV")] == ["10", "10", "11"]

    greedy = container(share=10) | {"env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]}
    cluster.create(pod("pinned", greedy, spec={"nodeName": "two-12g"}))
    assert "1796 MiB free" in cluster.event("pinned", "needs a GPU with 10240 MiB")

    cluster.delete("Pod", "plain")
    cluster.delete("Pod", "foreign")
    cluster.create(pod("counted", on="two-12g", cards=1))
    assert (cluster.memory_of("pinned"), cluster.memory_of("counted")) == (10240, 12036)


def test_all_three_formats_and_a_reservation_add_up_on_one_card(cluster):
    cluster.create(
        allocation("kept", on="one-16g", memory="1Gi", compute=10),
        pod("declared", uses="kept"),
        pod("hami", on="one-16g", gpu=1, mem=3000, cores=30),
        pod("volcano", on="one-16g", vgpu=1, vpercent=25, vcores=20, spec=FOREIGN),
        pod("gpushare", container(share=2), container("second", share=3), on="one-16g"),
    )

    for name, mib, compute in [("declared", 1024, 10), ("hami", 3000, 30), ("volcano", 4096, 20)]:
        variables = cluster.received(name)
        assert (variables["CUDA_DEVICE_MEMORY_LIMIT_0"], variables["CUDA_DEVICE_SM_LIMIT"]) == (f"{mib}m", str(compute))
    second = cluster.received("gpushare", "second")
    assert (second["ALIYUN_COM_GPU_MEM_CONTAINER"], second["ALIYUN_COM_GPU_MEM_POD"]) == ("3", "5")
    cluster.allocated("one-16g", 1024 + 3000 + 4096 + 5120)
    (usage,) = cluster.get("GPUNode", "one-16g")["status"]["usage"]
    assert (usage["compute"], usage["slices"], usage["freeMiB"]) == (60, 5, 3144)


def test_a_scheduler_that_only_adds_integers_sees_a_full_node_and_then_a_new_one(cluster):
    def add_to_pool(node, pool):
        cluster.patch("Node", node, {"metadata": {"labels": {"pool": pool}}})

    for pool, amounts in {"slices": {"mem": 12000}, "whole": {"gpu": 1}}.items():
        first, second = (pod(f"{pool}-{n}", spec=FOREIGN | {"nodeSelector": {"pool": pool}}, **amounts) for n in (1, 2))
        add_to_pool("one-16g", pool)
        cluster.create(first)
        cluster.received(f"{pool}-1")
        cluster.create(second)
        cluster.unschedulable(f"{pool}-2", "Insufficient gpuslice.dev/")

        add_to_pool("other-16g", pool)
        cluster.received(f"{pool}-2")
        assert cluster.get("Pod", f"{pool}-2")["spec"]["nodeName"] == "other-16g"
        cluster.delete("Pod")


def test_under_a_foreign_scheduler_pods_reach_their_reservation_in_turn(cluster):
    elsewhere = {"key": "kubernetes.io/hostname", "operator": "NotIn", "values": ["two-12g"]}
    terms = {"nodeSelectorTerms": [{"matchExpressions": [elsewhere]}]}
    affinity = {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}}
    cluster.create(pod("first", uses="kept", spec=FOREIGN | affinity))

    def waits(name, saying):
        body = cluster.get("Pod", name)
        assert condition(body, "PodScheduled")["reason"] == "SchedulingGated"
        return saying in body["metadata"]["annotations"]["gpuslice.dev/waiting"]

    eventually(lambda: waits("first", "there is no declared GPUAllocation kept"))
    cluster.create(allocation("kept", on="other-16g", memory="3Gi"))
    assert cluster.memory_of("first") == 3072

    cluster.create(pod("second", uses="kept", spec=FOREIGN))
    eventually(lambda: waits("second", "in use by pod first"))
    cluster.delete("Pod", "first")
    assert cluster.memory_of("second") == 3072
    assert cluster.get("Pod", "second")["spec"]["nodeName"] == "other-16g"


def test_under_a_foreign_scheduler_a_templates_pods_are_counted(cluster):
    cluster.create(allocation("shape", on="two-12g", sharing="PerPod"))
    cluster.in_phase("GPUAllocation", "shape", "Template")
    cluster.create(deployment(pod("web", uses="shape", spec=FOREIGN), replicas=3))

    eventually(lambda: sorted(each["status"]["phase"] for each in cluster.list("Pod")) == ["Pending", *["Running"] * 2])
    (extra,) = cluster.list("Pod", fieldSelector="status.phase=Pending")
    cluster.unschedulable(extra["metadata"]["name"], "Insufficient gpuslice.dev/share")

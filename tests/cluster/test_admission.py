import json

import pytest

from tests.support.manifests import allocation, container, cron_job, deployment, job, pod

BAD_ALLOCATIONS = [
    ({"memory": "0Gi"}, "spec.memory", "write 4Gi"),
    ({"memory": 0}, "spec.memory", "write 3000Mi"),
    ({"memory": "-1Gi"}, "spec.memory", "write 4Gi"),
    ({"memory": "5Ti"}, "spec.memory", "at most 4Ti"),
    ({"memory": "8GB"}, "spec.memory", "8Gi, not 8GB"),
    ({"memory": "3000m"}, "spec.memory", "write 3000Mi"),
    ({"memory": 3000}, "spec.memory", "write 3000Mi"),
    ({"memory": "3000"}, "spec.memory", "write 3000Mi"),
    ({"memoryPercent": 0}, "spec.memoryPercent", "write memoryPercent: 50"),
    ({"compute": 101}, "spec.compute", "write compute: 30"),
    ({"compute": -1}, "spec.compute", "write compute: 30"),
    ({"count": 0}, "spec.count", "write count: 2"),
    ({"count": 65}, "spec.count", "from 1 to 64"),
    ({"memory": "8Gi", "memoryPercent": 50}, "spec.memoryPercent", "write either memory: 8Gi or"),
    ({"sharing": "shared"}, "spec.sharing", '"Shared"'),
]
BAD_AMOUNTS = [
    ({"mem": 0}, "nvidia.com/gpumem", "write 3000"),
    ({"mem": -1}, "nvidia.com/gpumem", "write 3000"),
    ({"mem": "3000m"}, "nvidia.com/gpumem", "write 3000 for 3000 MiB"),
    ({"mem": "5Ti"}, "nvidia.com/gpumem", "above the limit of 4Ti"),
    ({"cores": 101}, "nvidia.com/gpucores", "write 30"),
    ({"percent": 150}, "nvidia.com/gpumem-percentage", "write 50"),
    ({"gpu": "500m"}, "nvidia.com/gpu", "for part of a GPU"),
]
WORKLOADS = {
    "spec": lambda pod: pod,
    "spec.template.spec": deployment,
    "spec.jobTemplate.spec.template.spec": cron_job,
}


@pytest.mark.parametrize(("spec", "field", "remedy"), BAD_ALLOCATIONS, ids=str)
def test_a_bad_allocation_is_refused_with_its_field_and_a_remedy(cluster, spec, field, remedy):
    refused = cluster.apply(allocation("bad", **spec))

    assert refused.returncode == 1
    assert f"{field}: " in refused.stderr
    assert remedy in refused.stderr


@pytest.mark.parametrize(("amounts", "resource", "remedy"), BAD_AMOUNTS, ids=str)
def test_a_bad_amount_is_refused_in_pods_and_workloads(cluster, amounts, resource, remedy):
    for path, wrap in [*WORKLOADS.items(), ("spec.template.spec", job)]:
        refused = cluster.apply(wrap(pod("bad", **amounts)))

        assert refused.returncode == 1
        assert f"{path}.containers[0].resources.limits[{resource}]: " in refused.stderr
        assert remedy in refused.stderr


def test_what_is_no_quantity_at_all_is_refused_by_kubernetes_before_any_webhook(cluster):
    for wrap in WORKLOADS.values():
        refused = cluster.apply(wrap(pod("bad", mem="8GB")))

        assert refused.returncode == 1
        assert "quantities must match" in refused.stderr


@pytest.mark.parametrize(
    "manifest", [pod("huge", mem="200Gi"), job(pod("huge", mem="200Gi")), allocation("huge", memory="200Gi")]
)
def test_what_is_only_too_large_for_this_fleet_gets_a_warning_and_waits(cluster, manifest):
    applied = cluster.apply(manifest)
    explanation = "needs a GPU with 204800 MiB, but the largest has 81920 MiB allocatable"

    assert applied.returncode == 0
    assert "Warning: " in applied.stderr
    assert explanation in applied.stderr
    if manifest["kind"] == "Pod":
        cluster.unschedulable("huge", explanation)
    elif manifest["kind"] == "GPUAllocation":
        summary = cluster.in_phase("GPUAllocation", "huge", "Pending")["status"]["summary"]
        assert summary["reason"] == f"{explanation} [would fit with memoryMiB=81920]"


def test_good_input_gets_no_warning_and_templates_are_left_as_written(cluster):
    wanted = deployment(pod("web", gpu=1, mem="4Gi", cores=0))
    applied = cluster.apply(wanted, dry_run=True)

    assert (applied.returncode, applied.stderr) == (0, "")
    template = json.loads(applied.stdout)["spec"]["template"]["spec"]
    assert template["schedulerName"] == "default-scheduler"
    assert template["containers"][0]["resources"] == {
        "limits": {"nvidia.com/gpu": "1", "nvidia.com/gpumem": "4Gi", "nvidia.com/gpucores": "0"}
    }


def test_a_deployment_that_would_deadlock_on_an_exclusive_reservation_is_warned(cluster):
    cluster.create(allocation("one", memory="1Gi"))
    cluster.in_phase("GPUAllocation", "one", "Bound")
    user = pod("web", uses="one")

    assert "set spec.strategy.type: Recreate" in cluster.apply(deployment(user), dry_run=True).stderr
    assert "only 1 of 3 replicas can run" in cluster.apply(deployment(user, replicas=3), dry_run=True).stderr
    assert cluster.apply(deployment(user, strategy={"type": "Recreate"}), dry_run=True).stderr == ""


def test_a_privileged_container_is_warned_about(cluster):
    privileged = container(mem=1000) | {"securityContext": {"privileged": True}}

    assert "sees all the node's devices" in cluster.apply(pod("root", privileged), dry_run=True).stderr


@pytest.mark.parametrize(
    ("namespace", "own", "ours"),
    [(None, None, True), (None, "false", False), ("false", None, False), ("false", "true", True)],
)
def test_a_pods_label_beats_its_namespaces(cluster, namespace, own, ours):
    cluster.patch("Namespace", cluster.namespace, {"metadata": {"labels": {"gpuslice.dev/managed": namespace}}})
    manifest = pod("scoped", gpu=1, labels={"gpuslice.dev/managed": own} if own else None)

    scheduler = json.loads(cluster.apply(manifest, dry_run=True).stdout)["spec"]["schedulerName"]
    assert scheduler == ("gpuslice-scheduler" if ours else "default-scheduler")


def test_while_the_operator_is_down_only_gpu_pods_are_held_up(cluster):
    cluster.sandbox.kill("operator")
    try:
        assert cluster.apply(pod("plain"), pod("zero", gpu=0), deployment(pod("later", mem=1000))).returncode == 0
        assert "failed calling webhook" in cluster.apply(pod("gpu", gpu=1)).stderr
        assert "write 3000Mi" in cluster.apply(allocation("bad", memory=3000)).stderr
    finally:
        cluster.sandbox.start("operator")

"""What Argo CD and Flux do to a cluster, done with kubectl."""

import json
import shutil

import pytest
import yaml
from lupa.lua51 import LuaError

from gpuslice_sandbox import chart
from gpuslice_sandbox.layout import MANIFESTS
from tests.support.cluster import Cluster, condition, eventually, throughout
from tests.support.commands import fetch, kubectl, render
from tests.support.gitops import argo_health, flux_status, run_as_argo
from tests.support.manifests import allocation, deployment, pod

WEBHOOKS = "mutatingwebhookconfiguration/gpuslice"
EITHER_SIDE = pytest.mark.parametrize("side", ["--server-side=false", "--server-side"])


def succeeds(done):
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module", autouse=True)
def without_the_charts_pods_afterwards(sandbox):
    """Applying the chart makes them, and these nodes have no kubelet that would ever end them."""
    yield
    cluster, home = Cluster(sandbox, has_kubelets=False), "--namespace=gpuslice-system"
    succeeds(kubectl(cluster, "delete", "deployments,daemonsets", "--all", home))

    def none_is_left():
        succeeds(kubectl(cluster, "delete", "replicasets,pods", "--all", "--force", home))
        return not kubectl(cluster, "get", "replicasets,pods", "--output=name", home).stdout

    eventually(none_is_left)


def judged(cluster, kind, name, argo, flux):
    def check():
        body = cluster.get(kind, name)
        assert body["status"]["observedGeneration"] == body["metadata"]["generation"]
        assert (argo_health(body), flux_status(body)) == (argo, flux), body["status"]
        return True

    eventually(check)


def test_a_platforms_addition_to_the_namespace_selector_causes_no_conflict_and_no_fight(cluster):
    theirs = {"key": "control-plane", "operator": "DoesNotExist"}
    edited = fetch(cluster, WEBHOOKS)
    for webhook in edited["webhooks"]:
        webhook["namespaceSelector"].setdefault("matchExpressions", []).append(theirs)
    succeeds(kubectl(cluster, "replace", "--field-manager=platform", "--filename=-", stdin=json.dumps(edited)))

    succeeds(kubectl(cluster, "apply", "--server-side", "--filename=-", stdin=render(cluster)))

    settled = fetch(cluster, WEBHOOKS)
    assert settled["webhooks"] == edited["webhooks"]
    cluster.sandbox.kill("operator")
    cluster.sandbox.start("operator")
    cluster.create(pod("after", mem=2000))
    assert cluster.bound("after")["devices"][0]["memoryMiB"] == 2000
    throughout(1, lambda: fetch(cluster, WEBHOOKS) == settled)


@EITHER_SIDE
def test_the_install_has_no_drift(cluster, side):
    succeeds(kubectl(cluster, "apply", side, "--filename=-", stdin=render(cluster)))
    live = fetch(cluster, WEBHOOKS)["webhooks"]
    assert all(webhook["clientConfig"]["caBundle"] for webhook in live)
    assert any(webhook["namespaceSelector"] for webhook in live)

    succeeds(kubectl(cluster, "diff", side, "--filename=-", stdin=render(cluster)))
    assert kubectl(cluster, "diff", side, "--filename=-", stdin=render(cluster, "operator.replicas=3")).returncode == 1


@EITHER_SIDE
@pytest.mark.parametrize("example", sorted((MANIFESTS / "examples").glob("*.yaml")), ids=lambda path: path.stem)
def test_no_example_drifts_once_the_operator_has_acted(cluster, example, side):
    succeeds(cluster.kubectl("apply", side, f"--filename={example}"))

    def has_acted():
        pods, allocations = cluster.list("Pod"), cluster.list("GPUAllocation")
        assert all(each["status"]["phase"] for each in allocations)
        return pods and all(cluster.allocations_of(each["metadata"]["name"]) for each in pods)

    eventually(has_acted)
    succeeds(cluster.kubectl("diff", side, f"--filename={example}"))


def test_an_upgrade_with_pruning_keeps_slices_and_needs_no_hook(cluster, tmp_path):
    cluster.create(pod("before", on="t4", mem=4000))
    held = cluster.bound("before")
    following = shutil.copytree(chart.CHART, tmp_path / "chart")
    metadata = yaml.safe_load((following / "Chart.yaml").read_text())
    (following / "Chart.yaml").write_text(yaml.safe_dump(metadata | {"version": "9.0.0", "appVersion": "9.0.0"}))
    (following / "templates/user-roles.yaml").unlink()

    manifests = render(cluster, source=following)
    assert manifests == render(cluster, source=following)
    prune = ["--prune", "--selector=app.kubernetes.io/name=gpuslice", "--prune-allowlist=core/v1/Secret"]
    for _ in range(2):
        roles = "--prune-allowlist=rbac.authorization.k8s.io/v1/ClusterRole"
        succeeds(kubectl(cluster, "apply", *prune, roles, "--filename=-", stdin=manifests))

    assert cluster.get("ClusterRole", "gpuslice-view") is None
    cluster.create(pod("after", on="t4", mem=4000))
    cluster.allocated("t4", 8000)
    assert cluster.bound("before") == held


def test_a_deployment_applied_before_its_allocation_waits_for_it(cluster):
    succeeds(cluster.apply(deployment(pod("server", uses="slice", gpu=1), strategy={"type": "Recreate"})))
    name = eventually(lambda: cluster.list("Pod"))[0]["metadata"]["name"]
    cluster.unschedulable(name, "there is no declared GPUAllocation slice")

    succeeds(cluster.apply(allocation("slice", memory="4Gi")))

    assert cluster.bound(name)["pods"][0]["name"] == name


def test_self_heal_restores_the_slice_and_then_writes_nothing(cluster):
    manifest = yaml.safe_dump(allocation("slice", on="t4", memory="4Gi"))

    def sync():
        return cluster.kubectl("apply", "--server-side", "--force-conflicts", "--filename=-", stdin=manifest)

    succeeds(sync())
    cluster.patch("GPUAllocation", "slice", {"spec": {"memory": "8Gi"}})
    cluster.allocated("t4", 8192)

    succeeds(sync())

    cluster.allocated("t4", 4096)
    healed = cluster.get("GPUAllocation", "slice")
    throughout(1, lambda: sync().returncode == 0 and cluster.get("GPUAllocation", "slice") == healed)


def test_a_foreground_prune_in_any_order_keeps_the_slice_until_its_pod_has_gone(cluster):
    tracked = allocation("slice", on="t4", memory="4Gi")
    cluster.create(tracked, deployment(pod("server", uses="slice", gpu=1), strategy={"type": "Recreate"}))
    eventually(lambda: cluster.get("GPUAllocation", "slice")["status"]["pods"])

    for pruned in ("gpuallocation/slice", "deployment/server"):
        succeeds(cluster.kubectl("delete", pruned, "--cascade=foreground", "--wait=false"))
    eventually(lambda: cluster.list("Pod")[0]["metadata"]["deletionTimestamp"])
    assert cluster.get("GPUAllocation", "slice")["status"]["phase"] == "Bound"
    cluster.delete("Pod")

    eventually(lambda: not cluster.get("GPUAllocation", "slice") and not cluster.get("Deployment", "server"))
    cluster.allocated("t4", 0)


def test_a_pods_own_allocation_is_a_child_that_argo_does_not_track(cluster):
    marks = {"labels": {"app.kubernetes.io/instance": "app"}, "annotations": {"argocd.argoproj.io/tracking-id": "app"}}
    cluster.create(pod("tracked", mem=2000, **marks))
    cluster.bound("tracked")

    metadata = cluster.allocations_of("tracked")["main"]["metadata"]
    assert metadata["ownerReferences"][0]["name"] == "tracked"
    assert {key.partition("/")[0] for key in (*metadata["labels"], *metadata["annotations"])} == {"gpuslice.dev"}


def test_argo_and_flux_read_an_allocations_health(cluster):
    new = cluster.create(allocation("held", on="t4", memory="10Gi"))
    assert (argo_health(new), flux_status(new)) == ("Progressing", "InProgress")
    judged(cluster, "GPUAllocation", "held", "Healthy", "Current")

    cluster.create(allocation("waits", on="t4", memory="10Gi"), allocation("huge", memory="1Ti"))
    cluster.create(allocation("shape", memory="1Gi", sharing="PerPod"), pod("user", uses="held", gpu=1))
    judged(cluster, "GPUAllocation", "waits", "Progressing", "InProgress")
    judged(cluster, "GPUAllocation", "huge", "Degraded", "InProgress")
    judged(cluster, "GPUAllocation", "shape", "Healthy", "Current")

    cluster.bound("user")
    stale = cluster.patch("GPUAllocation", "held", {"spec": {"memory": "9Gi"}})
    assert condition(stale)["status"] == "True"
    assert (argo_health(stale), flux_status(stale)) == ("Progressing", "InProgress")
    judged(cluster, "GPUAllocation", "held", "Healthy", "Current")  # Or no later wave could replace the pod.
    assert condition(cluster.get("GPUAllocation", "held"), "UpToDate")["reason"] == "InUse"

    cluster.sandbox.fault("t4", 0, "lost")
    judged(cluster, "GPUAllocation", "held", "Degraded", "InProgress")
    cluster.sandbox.fault("t4", 0, "clear")


def test_argo_and_flux_read_a_nodes_health(cluster):
    judged(cluster, "GPUNode", "a10", "Healthy", "Current")
    cluster.patch("GPUNode", "a10", {"spec": {"unschedulable": True}})
    judged(cluster, "GPUNode", "a10", "Healthy", "InProgress")
    cluster.patch("GPUNode", "a10", {"spec": {"unschedulable": None}})
    cluster.sandbox.fault("a10", 0, "lost")
    judged(cluster, "GPUNode", "a10", "Degraded", "InProgress")
    cluster.sandbox.fault("a10", 0, "clear")

    early = cluster.create({"apiVersion": "gpuslice.dev/v1alpha1", "kind": "GPUNode", "metadata": {"name": "ordered"}})
    assert (argo_health(early), flux_status(early)) == ("Progressing", "InProgress")
    judged(cluster, "GPUNode", "ordered", "Progressing", "InProgress")
    cluster.delete("GPUNode", "ordered")


@pytest.mark.parametrize("script", ['return {string.len("x")}', 'return {("x"):len()}', "while true do end"])
def test_the_lua_of_these_tests_has_argos_restrictions(script):
    with pytest.raises(LuaError):
        run_as_argo(script, {})


def test_the_example_application_renders_the_chart(cluster):
    source = yaml.safe_load((MANIFESTS / "argocd/application.yaml").read_text())["spec"]["source"]

    helm = cluster.sandbox.layout.bin / "helm"
    manifests = chart.render(helm, source["helm"]["valuesObject"], chart=MANIFESTS.parent / source["path"])

    assert "image: images.example.com/gpuslice:" in manifests

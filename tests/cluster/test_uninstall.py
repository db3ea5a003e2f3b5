"""A cluster's way out of gpuslice, and then its way in. The tests follow on from each other."""

import json

import pytest

from tests.support.cluster import Cluster, eventually
from tests.support.commands import as_json, findings, gpuslice, kubectl, user_with
from tests.support.manifests import allocation, claim, claiming, deployment, pod
from tests.support.sandboxes import HAS_CLAIMS


@pytest.fixture
def cluster(sandbox):
    """Without the usual audit, which needs the CRDs."""
    return Cluster(sandbox, has_kubelets=False)


def traces(cluster, node):
    body = cluster.get("Node", node)
    names = [*body["metadata"]["labels"], *body["status"]["capacity"], *body["status"]["allocatable"]]
    names += [taint["key"] for taint in body["spec"].get("taints", [])]
    return [name for name in names if "/" in name and "kubernetes.io" not in name]


def test_one_node_is_handed_back_once_its_pods_have_gone(cluster):
    cluster.patch("Node", "t4", {"spec": {"taints": [{"key": "gpuslice.dev/managed", "effect": "NoSchedule"}]}})
    cluster.create(pod("here", on="t4", mem=4096), pod("elsewhere", on="a10", mem=4096))
    cluster.bound("here"), cluster.bound("elsewhere")
    before = traces(cluster, "t4"), cluster.get("GPUNode", "t4")["spec"]

    refusal = gpuslice(cluster, "uninstall", "--node=t4")

    assert refusal.exit_code == 1
    assert refusal.stderr.splitlines()[1:] == [f"  {cluster.namespace}/here on t4"]
    assert (traces(cluster, "t4"), cluster.get("GPUNode", "t4")["spec"]) == before

    cluster.delete("Pod", "here")
    assert as_json(cluster, "uninstall", "--node=t4") == {"dryRun": False, "nodes": ["t4"], "removed": [], "left": []}
    assert (traces(cluster, "t4"), cluster.get("GPUNode", "t4")) == ([], None)
    assert cluster.bound("elsewhere")
    cluster.delete("Pod")


def test_uninstall_refuses_while_a_slice_is_in_use_and_then_leaves_nothing(cluster):
    cluster.create(allocation("kept", memory="1Gi"), pod("user", uses="kept"))
    cluster.bound("user")
    if HAS_CLAIMS:
        assert cluster.apply(claim("shared", memory="999Gi"), claiming("waiter", named="shared")).returncode == 0
        cluster.unschedulable("waiter")
        assert cluster.get("ResourceClaim", "shared")["metadata"]["finalizers"]
    assert f"{cluster.namespace}/user" in gpuslice(cluster, "uninstall").stderr
    cluster.sandbox.kill("operator")  # So that its finalizer stays behind.
    cluster.delete("Pod")
    assert f"gpuallocations {cluster.namespace}/kept" in as_json(cluster, "uninstall", "--dry-run")["removed"]
    assert cluster.get("GPUNode", "a10")

    outcome = as_json(cluster, "uninstall")

    assert (outcome["nodes"], outcome["left"]) == (["a10", "a100"], [])
    assert [traces(cluster, node) for node in outcome["nodes"]] == [[], []]
    kinds = kubectl(cluster, "api-resources", "--verbs=list", "--output=name").stdout.split()
    everything = kubectl(cluster, "get", ",".join(set(kinds) - {"events", "events.events.k8s.io"}), "-A", "-oname")
    assert "node/t4" in everything.stdout
    assert [name for name in everything.stdout.split() if "gpuslice" in name] == []
    for each in cluster.list("ResourceClaim") if HAS_CLAIMS else ():
        assert (each["status"], each["metadata"].get("finalizers")) == ({}, None)
    assert gpuslice(cluster, "uninstall").stdout == "gpuslice is not installed here.\n"


def test_with_nothing_installed_the_commands_say_so(cluster):
    status, found = findings(cluster)

    assert (status, {each["check"] for each in found if each["level"] == "fault"}) == (1, {"crds", "webhook"})
    assert "gpuslice is not installed in this cluster" in gpuslice(cluster, "top").stderr


def test_before_an_install_doctor_lists_what_would_be_refused_or_not_fit(cluster, tmp_path):
    # HAMi with twofold overcommit, beside NVIDIA's labels.
    card = {"id": "GPU-0", "count": 10, "devmem": 30720, "devcore": 100, "type": "NVIDIA-Tesla T4", "health": True}
    labels = {"nvidia.com/gpu.count": "1", "nvidia.com/gpu.memory": "15360"}
    cluster.patch(
        "Node",
        "t4",
        {"metadata": {"labels": labels, "annotations": {"hami.io/node-nvidia-register": json.dumps([card])}}},
    )
    on_t4 = {"nodeName": "t4"}
    cluster.create(
        pod("large", gpu=1, mem=12000, spec=on_t4),
        pod("squeezed", gpu=1, mem=8000, spec=on_t4),
        pod("opted-out", gpu=1, mem=3, labels={"hami.io/webhook": "ignore"}),
        deployment(pod("tiny", gpu=1, mem=3)),
        deployment(pod("huge", gpu=1, mem=20000)),
        deployment(pod("tight", gpu=1, mem=15000)),
        deployment(pod("fine", gpu=1, mem=2000)),
    )
    eventually(lambda: len(cluster.list("Pod")) == 7)
    rules = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]}]
    cluster.create({"kind": "ClusterRole", "metadata": {"name": "reader"}, "rules": rules})
    reader = user_with(cluster, "reader", everywhere=True, may="list nodes")

    status, found = findings(cluster, "--before-install", kubeconfig=reader)

    told = {each["message"].split()[1].partition("/")[2]: (each["level"], each["message"]) for each in found}
    assert status == 1
    assert {name: level for name, (level, _) in told.items()} == {
        "tiny": "fault", "huge": "fault", "squeezed": "fault", "tight": "warning",
    }  # fmt: skip
    assert "would be refused: spec.template.spec.containers[0].resources.limits[nvidia.com/gpumem]" in told["tiny"][1]
    assert "the largest has 15360 MiB" in told["huge"][1]
    assert "GPU 0 has 3360 MiB free" in told["squeezed"][1]
    (tmp_path / "values.yaml").write_text("placement: {memoryOvercommit: 2}")
    _, found = findings(cluster, "--before-install", f"--values={tmp_path}/values.yaml")
    assert {each["message"].split()[1].partition("/")[2] for each in found} == {"tiny", "huge", "tight"}
    (tmp_path / "values.yaml").write_text("scope: {default: out}")
    assert findings(cluster, "--before-install", f"--values={tmp_path}/values.yaml") == (0, [])

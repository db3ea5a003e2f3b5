"""What `doctor` says of Karpenter's NodePools, here under a CRD of the same name that takes any fields."""

from gpuslice_crds import names
from tests.support.cluster import eventually
from tests.support.commands import as_json, findings, kubectl, user_with

ANY_FIELDS = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "nodepools.karpenter.sh"},
    "spec": {
        "group": "karpenter.sh",
        "scope": "Cluster",
        "names": {"kind": "NodePool", "plural": "nodepools"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": ANY_FIELDS}],
    },
}
LABELLED = {"metadata": {"labels": {names.MANAGED: "true"}}}
REQUIRED = {"spec": {"requirements": [{"key": names.MANAGED, "operator": "In", "values": ["true"]}]}}
NOT_OURS = {"metadata": {"labels": {names.MANAGED: "false"}}}


def pool(name, template, limits=None):
    spec = {"template": template} | ({"limits": limits} if limits else {})
    return {"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": name}, "spec": spec}


def test_doctor_warns_of_a_limit_on_a_handle_and_gives_the_one_that_works(cluster):
    def levels():
        return [each["level"] for each in as_json(cluster, "doctor")["findings"] if each["check"] == "karpenter"]

    def told(**login):
        found = findings(cluster, **login)[1]
        return [f"{each['message']}; {each['remedy']}" for each in found if each["check"] == "karpenter"]

    assert levels() == []
    assert cluster.apply(CRD).returncode == 0
    eventually(lambda: kubectl(cluster, "wait", "--for=condition=Established", "crd", "--all").returncode == 0)
    cluster.create(pool("theirs", NOT_OURS, {names.NVIDIA_GPU: 16}), pool("plain", {}, {names.NVIDIA_GPU: 16}))
    assert levels() == []

    cluster.create(
        pool("unlimited", LABELLED),
        pool("stopped", LABELLED, {names.NVIDIA_GPU: 0}),
        pool("unreadable", LABELLED, {names.NVIDIA_GPU: "1e1.5"}),
        pool("right", LABELLED, {names.TOTAL_SHARE: "16k", "cpu": 100}),
    )
    assert levels() == ["ok"]

    cluster.create(
        pool("a", LABELLED, {names.NVIDIA_GPU: 16}),
        pool("b", REQUIRED, {"huawei.com/Ascend910B4": "1k"}),
        pool("c", LABELLED, {names.NVIDIA_GPU: "8", names.TOTAL_SHARE: 4000}),
    )
    assert levels() == ["warning"] * 3
    a, b, c = told()
    assert a.startswith("the NodePool a limits nvidia.com/gpu to 16, which allows no node:")
    assert a.endswith("write gpuslice.dev/share: 16000")
    assert b.startswith("the NodePool b limits huawei.com/Ascend910B4 to 1000, which allows 3 nodes:")
    assert c.endswith("remove nvidia.com/gpu from its spec.limits")

    groups = ["", "apps", names.GROUP, *(f"{each}.k8s.io" for each in ("apiextensions", "admissionregistration"))]
    rules = [{"apiGroups": [*groups, "coordination.k8s.io"], "resources": ["*"], "verbs": ["get", "list"]}]
    cluster.create({"kind": "ClusterRole", "metadata": {"name": "no-pools"}, "rules": rules})
    assert told(kubeconfig=user_with(cluster, "no-pools", everywhere=True, may="list nodes")) == []

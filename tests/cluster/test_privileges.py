import json
import socket

import pytest
import requests
import yaml

from tests.support.commands import flag, kubectl, user_with
from tests.support.manifests import allocation, pod

OPERATOR = "system:serviceaccount:gpuslice-system:gpuslice-operator"


@pytest.fixture
def tenant(cluster):
    """Runs kubectl as one who has Kubernetes' role `edit` in the test's namespace."""
    login = f"--kubeconfig={user_with(cluster, 'edit')}"
    return lambda *arguments, body=None: cluster.kubectl(login, *arguments, stdin=body and json.dumps(body))


def refused(done, saying):
    assert done.returncode != 0
    assert saying in done.stderr


def test_a_tenant_cannot_forge_a_status(cluster, tenant):
    uuid = cluster.devices("t4")[0]["uuid"]
    forged = {"phase": "Bound", "nodeName": "t4", "devices": [{"uuid": uuid, "index": 0, "memoryMiB": 9, "compute": 0}]}
    patch = ["patch", "gpuallocation/mine", "--type=merge", f"--patch={json.dumps({'status': forged})}"]

    assert tenant("create", "--filename=-", body=allocation("mine", memory="1Ti") | {"status": forged}).returncode == 0
    assert tenant(*patch).returncode == 0
    refused(tenant(*patch, "--subresource=status"), "forbidden")

    assert not cluster.in_phase("GPUAllocation", "mine", "Pending")["status"].get("devices")


def test_a_tenant_cannot_edit_or_fake_a_pods_own_allocation(cluster, tenant):
    cluster.create(pod("job", mem=1000))
    cluster.bound("job")
    own = cluster.allocations_of("job")["main"]
    assert tenant("create", "--filename=-", body=allocation("declared", memory="1Gi")).returncode == 0
    fake = allocation("fake", memory="20Gi")
    fake["metadata"]["labels"] = own["metadata"]["labels"]

    def patch(name, body):
        return tenant("patch", "gpuallocation", name, "--type=merge", f"--patch={json.dumps(body)}")

    refused(tenant("create", "--filename=-", body=fake), "only the operator writes it")
    refused(patch("declared", {"metadata": {"labels": own["metadata"]["labels"]}}), "only the operator writes it")
    for edit in (
        {"spec": {"memory": "20Gi"}},
        {"metadata": {"labels": {"gpuslice.dev/pod-uid": None}}},
        {"metadata": {"annotations": {"gpuslice.dev/role": "init"}}},
        {"metadata": {"finalizers": None}},
    ):
        refused(patch(own["metadata"]["name"], edit), "only the operator writes it")
    assert cluster.allocations_of("job")["main"] == own


def test_a_tenant_cannot_free_a_slice_that_a_pod_still_uses(cluster, tenant):
    cluster.create(
        allocation("kept", on="t4", memory="1000Mi"), pod("user", uses="kept"), pod("job", on="t4", mem=2000)
    )
    cluster.bound("user"), cluster.bound("job")

    assert tenant("delete", "gpuallocations", "--all", "--wait=false").returncode == 0
    refused(
        tenant("patch", "gpuallocation/kept", "--type=merge", '--patch={"metadata":{"finalizers":null}}'), "stays while"
    )

    cluster.allocated("t4", 3000)
    assert [each["status"]["phase"] for each in cluster.list("GPUAllocation")] == ["Bound", "Bound"]


def test_a_tenant_cannot_use_another_namespaces_allocation(cluster, tenant):
    theirs = json.dumps(allocation("theirs", memory="4Gi", sharing="Shared"))
    assert kubectl(cluster, "create", "--filename=-", stdin=theirs).returncode == 0

    refused(tenant("create", "--filename=-", body=pod("by-path", uses="default/theirs")), "in the pod's own namespace")
    assert tenant("create", "--filename=-", body=pod("by-name", uses="theirs")).returncode == 0
    refused(tenant("get", "gpuallocation/theirs", "--namespace=default"), "forbidden")

    cluster.unschedulable("by-name", f"no declared GPUAllocation theirs in namespace {cluster.namespace}")
    assert kubectl(cluster, "delete", "gpuallocation/theirs").returncode == 0


@pytest.mark.parametrize(("role", "writes"), [("view", False), ("edit", True), ("admin", True)])
def test_the_usual_roles_gain_what_they_should(cluster, role, writes):
    login = f"--kubeconfig={user_with(cluster, role, everywhere=True)}"
    rows = (line.split(maxsplit=3) for line in cluster.kubectl(login, "auth", "can-i", "--list").stdout.splitlines())

    rights = {row[0]: set(row[3].strip("[]").split()) for row in rows if ".gpuslice.dev" in row[0]}

    reads = {"get", "list", "watch"}
    changes = {"create", "update", "patch", "delete", "deletecollection"} if writes else set()
    assert rights == {"gpuallocations.gpuslice.dev": reads | changes, "gpunodes.gpuslice.dev": reads}


def test_an_agent_can_write_only_its_own_nodes_gpunode(cluster):
    layout, home = cluster.sandbox.layout, "--namespace=gpuslice-system"
    server = yaml.safe_load(layout.kubeconfig.read_text())["clusters"][0]["cluster"]["server"]
    its_pod = pod("agent", spec={"nodeName": "t4", "serviceAccountName": "gpuslice-agent"})
    assert kubectl(cluster, "create", home, "--filename=-", stdin=json.dumps(its_pod)).returncode == 0

    def agent(*bound_to):
        token = kubectl(cluster, "create", "token", "gpuslice-agent", home, *bound_to).stdout.strip()

        def write(method, path, **body):
            content = "application/merge-patch+json" if method == "PATCH" else "application/json"
            headers = {"Authorization": f"Bearer {token}", "Content-Type": content}
            url = f"{server}/apis/gpuslice.dev/v1alpha1/gpunodes{path}"
            reply = requests.request(method, url, json=body, headers=headers, verify=layout.config / "ca.crt")
            return reply.status_code, "only the GPUNode of the node that its pod runs on" in reply.text

        return write

    on_t4, nowhere = agent("--bound-object-kind=Pod", "--bound-object-name=agent"), agent()

    assert on_t4("PATCH", "/t4/status", status={"refused": []}) == (200, False)
    assert on_t4("PATCH", "/a10/status", status={"refused": []}) == (403, True)
    assert on_t4("POST", "", apiVersion="gpuslice.dev/v1alpha1", kind="GPUNode", metadata={"name": "cpu"}) == (
        403,
        True,
    )
    assert nowhere("PATCH", "/t4/status", status={"refused": []}) == (403, True)
    assert on_t4("PATCH", "/t4", spec={"memoryOvercommit": 2}) == (403, False)
    assert kubectl(cluster, "delete", "pod/agent", home, "--force").returncode == 0  # It has no kubelet to end it.


@pytest.mark.parametrize(
    "action",
    [
        "get secret/other --namespace=gpuslice-system",
        "list secrets --namespace=gpuslice-system",
        "create secrets --namespace=default",
        "update mutatingwebhookconfiguration/other",
        "create mutatingwebhookconfigurations",
        "create pods",
        "patch nodes",
        "patch gpunodes",
        "patch resourcequotas",
    ],
)
def test_the_operator_has_no_right_that_it_does_not_need(cluster, action):
    assert kubectl(cluster, "auth", "can-i", *action.split(), f"--as={OPERATOR}").stdout.strip() == "no"


def test_the_extender_listens_on_one_loopback_address_only(sandbox):
    port = int(flag(sandbox, "operator", "extender-port"))

    socket.create_connection(("127.0.0.1", port), timeout=10).close()
    with pytest.raises(ConnectionRefusedError):  # A listener on all addresses would take this one too.
        socket.create_connection(("127.0.0.2", port), timeout=10)

"""Something in the cluster refuses the operator's writes in one namespace."""

from contextlib import contextmanager

import pytest

from gpuslice_sandbox.shell import free_port
from tests.support.cluster import Cluster, eventually
from tests.support.commands import as_json
from tests.support.manifests import allocation, pod

RULE = {
    "apiGroups": ["gpuslice.dev"],
    "apiVersions": ["*"],
    "operations": ["UPDATE"],
    "resources": ["gpuallocations/status"],
}
ADMISSION = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": "in-the-way"}}


def webhook_that_is_down(only):
    """The API server answers with a 500, which leaves the outcome of the write unknown."""
    hook = {
        "name": "in-the-way.example.com",
        "clientConfig": {"url": f"https://127.0.0.1:{free_port()}"},
        "rules": [RULE],
        "namespaceSelector": only,
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    return [ADMISSION | {"kind": "ValidatingWebhookConfiguration", "webhooks": [hook]}]


def policy_that_denies(only):
    constraints = {"resourceRules": [RULE], "namespaceSelector": only}
    policy = {"matchConstraints": constraints, "validations": [{"expression": "false"}]}
    binding = {"policyName": "in-the-way", "validationActions": ["Deny"]}
    return [
        ADMISSION | {"kind": "ValidatingAdmissionPolicy", "spec": policy},
        ADMISSION | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
    ]


@contextmanager
def in_force(tenant, obstacle):
    objects = obstacle({"matchLabels": {"kubernetes.io/metadata.name": tenant.namespace}})
    tenant.create(allocation("probe", memory="100Mi", sharing="PerPod"))
    assert tenant.apply(*objects).returncode == 0
    try:
        probe = ("patch", "gpuallocation/probe", "--subresource=status", "--type=merge", "-p{}", "--dry-run=server")
        eventually(lambda: "in-the-way" in tenant.kubectl(*probe).stderr)
        yield
    finally:
        tenant.kubectl("delete", *(f"{each['kind']}/in-the-way" for each in objects))


@pytest.mark.parametrize("obstacle", [webhook_that_is_down, policy_that_denies])
def test_it_holds_up_no_other_namespace_and_why_names_it(cluster, obstacle):
    tenant = Cluster(cluster.sandbox, has_kubelets=False)
    try:
        with in_force(tenant, obstacle):
            tenant.create(*(allocation(f"r{at}", memory="900Gi") for at in range(70)))
            tenant.create(*(allocation(f"s{at}", memory="100Mi", sharing="PerPod") for at in range(70)))
            cluster.create(pod("elsewhere", mem=1000))
            cluster.bound("elsewhere")

            def summary():
                (answer,) = as_json(tenant, "why", "r0", "-n", tenant.namespace)["items"]
                return answer["summary"]

            eventually(lambda: "in-the-way" in summary())
        tenant.in_phase("GPUAllocation", "r0", "Pending")
        tenant.in_phase("GPUAllocation", "s69", "Template")
    finally:
        tenant.close()

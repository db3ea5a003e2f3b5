"""Has the API server refuse a call for some pods, so that work on several is sure to stop halfway."""

from contextlib import contextmanager

from tests.support.cluster import eventually


@contextmanager
def refused(cluster, subresource, *pods):
    """A dry run of an eviction still passes. A ConfigMap of a pod's name shows when the policy is in force."""
    name = f"no-{subresource}-in-{cluster.namespace}"
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": name}}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    policy = {
        "matchConstraints": {
            "resourceRules": [rule | {"resources": [f"pods/{subresource}", "configmaps"]}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": cluster.namespace}},
        },
        "validations": [{"expression": f"!(request.name in {list(pods)}) || object.?deleteOptions.?dryRun.hasValue()"}],
    }
    objects = [
        head | {"kind": "ValidatingAdmissionPolicy", "spec": policy},
        head
        | {"kind": "ValidatingAdmissionPolicyBinding", "spec": {"policyName": name, "validationActions": ["Deny"]}},
    ]

    def probe():
        return cluster.kubectl("create", "configmap", pods[0], "--dry-run=server")

    assert cluster.apply(*objects).returncode == 0
    try:
        eventually(lambda: name in probe().stderr)
        yield name
    finally:
        cluster.kubectl("delete", *(f"{each['kind']}/{name}" for each in objects))
    eventually(lambda: probe().returncode == 0)

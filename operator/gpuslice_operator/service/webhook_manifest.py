"""Generates the static webhook configuration, whose conditions must list exactly what the dialects read.

`python -m gpuslice_operator.service.webhook_manifest FILE` writes it.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from gpuslice_crds import names
from gpuslice_crds.base import VENDORS, Json
from gpuslice_crds.definitions import dump
from gpuslice_kube import kinds
from gpuslice_kube.kinds import Kind
from gpuslice_operator.dialects.pod import amounts_read
from gpuslice_operator.dialects.unsupported import RESOURCE_PREFIXES
from gpuslice_operator.service.webhooks import WORKLOADS

_OPTED_IN = [{"key": names.MANAGED, "operator": "In", "values": ["true"]}]
_UNLABELLED = [
    {"key": names.MANAGED, "operator": "NotIn", "values": ["true", "false"]},
    {"key": names.HAMI_OPT_OUT[0], "operator": "NotIn", "values": [names.HAMI_OPT_OUT[1]]},
]
_WRITES = ["CREATE", "UPDATE"]


def pod_configuration() -> Json:
    # Failing closed is safe because the conditions pass no pod that asks for nothing.
    pods = _scoped(
        "pods",
        "pods",
        [kinds.PODS],
        ["CREATE"],
        "object",
        failurePolicy="Fail",
        reinvocationPolicy="IfNeeded",
    )
    # These change nothing. They run in the mutating phase because the API server's own validation comes before the
    # validating one, and refuses `500m` or `-1` without naming a spelling that works.
    workloads = [
        webhook
        for name, path in {
            "workloads": ("spec", "template"),
            "cronjobs": ("spec", "jobTemplate", "spec", "template"),
        }.items()
        for webhook in _scoped(
            name,
            "workloads",
            [kind for kind in WORKLOADS if WORKLOADS[kind] == path],
            _WRITES,
            ".".join(["object", *path]),
            failurePolicy="Ignore",
        )
    ]
    return _configuration("Mutating", [*pods, *workloads])


def allocation_configuration() -> Json:
    declared = {"matchExpressions": [{"key": names.POD_UID, "operator": "DoesNotExist"}]}
    edited = {"name": "spec-changed", "expression": "oldObject == null || oldObject.spec != object.spec"}
    webhook = _webhook("allocations", "allocations", [kinds.ALLOCATIONS], _WRITES)
    settings = {"failurePolicy": "Ignore", "objectSelector": declared, "matchConditions": [edited]}
    return _configuration("Validating", [webhook | settings])


def _scoped(name: str, path: str, of: list[Kind], operations: list[str], pod: str, **settings: str) -> list[Json]:
    """A pod's labels beat its namespace's, and on either ours beats HAMi's. It takes three webhooks to say that."""
    ours, hamis = (f"{pod}.?metadata.?labels[?'{key}'].orValue('')" for key in (names.MANAGED, names.HAMI_OPT_OUT[0]))
    silent = f"!({ours} in ['true', 'false']) && {hamis} != '{names.HAMI_OPT_OUT[1]}'"
    return [
        _webhook(prefix + name, path, of, operations)
        | settings
        | ({"namespaceSelector": {"matchExpressions": namespaces}} if namespaces else {})
        | {
            "matchConditions": [
                {"name": "in-scope", "expression": in_scope},
                {"name": "asks-for-a-device", "expression": _asks_for_a_device(pod)},
            ],
        }
        for prefix, namespaces, in_scope in (
            ("", _UNLABELLED, silent),  # Without this one, the default is to be out of scope.
            ("namespace-", _OPTED_IN, silent),
            ("opted-in-", [], f"{ours} == 'true'"),
        )
    ]


def _asks_for_a_device(pod: str, vendors: Sequence[str] = VENDORS) -> str:
    handles = [names.SLOT, *(handle for vendor in vendors for handle in names.VENDOR_HANDLES[vendor])]
    refused = "".join(f" || name.startsWith('{prefix}')" for prefix in RESOURCE_PREFIXES if "nvidia" in vendors)
    return (
        f"'{names.ALLOCATION}' in {pod}.?metadata.?annotations.orValue({{}}) || "
        f"({pod}.?spec.?containers.orValue([]) + {pod}.?spec.?initContainers.orValue([])).exists(c, "
        "[c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(r, r.exists(name, "
        f"name in {amounts_read(vendors)} || ((name in {handles}{refused}) && r[name] != '0'))))"
    )


def _webhook(name: str, path: str, of: list[Kind], operations: list[str]) -> Json:
    service = {"namespace": names.NAMESPACE, "name": "gpuslice-webhook", "path": f"/{path}"}
    return {
        "name": f"{name}.{names.GROUP}",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "timeoutSeconds": 15,
        "clientConfig": {"service": service},
        "rules": [
            {
                "apiGroups": [kind.group],
                "apiVersions": [kind.version],
                "resources": [kind.plural],
                "operations": operations,
            }
            for kind in of
        ],
    }


def _configuration(phase: str, webhooks: list[Json]) -> Json:
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": f"{phase}WebhookConfiguration",
        "metadata": {"name": "gpuslice"},
        "webhooks": webhooks,
    }


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(dump([pod_configuration(), allocation_configuration()]))

"""What `kubectl apply` says of ResourceClaims, their templates, their classes and their pods."""

import json
from copy import deepcopy

import pytest

from gpuslice_sandbox.layout import MANIFESTS
from tests.support import parts, sandboxes
from tests.support.cluster import Refused, eventually
from tests.support.commands import gpuslice
from tests.support.manifests import claim, claiming, container, device_class, with_claim

pytestmark = sandboxes.needs_claims
CEL = [{"cel": {"expression": 'device.attributes["gpuslice.dev"].model == "A100"'}}]


def changed(devices=None, request=None, **exactly):
    body = claim("c")
    body["spec"]["devices"] |= devices or {}
    first = body["spec"]["devices"]["requests"][0]
    first["exactly"] |= exactly
    if request:
        body["spec"]["devices"]["requests"][0] = {"name": "gpu"} | request
    return body


def as_template(body):
    return body | {"kind": "ResourceClaimTemplate", "spec": {"spec": body["spec"]}}


@pytest.mark.parametrize(
    ("body", "field", "remedy"),
    [
        (changed(selectors=CEL), "exactly.selectors", "models: [A100]"),
        (changed({"constraints": [{"matchAttribute": "a.b/numa"}]}), "devices.constraints", "sameNuma: true"),
        (changed(adminAccess=True), "exactly.adminAccess", "leave it out"),
        (changed(allocationMode="All", count=None), "exactly.allocationMode", "count: 8"),
        (changed(count=65), "exactly.count", "count: 2"),
        (
            changed(request={"firstAvailable": [{"name": "a", "deviceClassName": "gpuslice.dev"}]}),
            "firstAvailable",
            "write exactly",
        ),
        (changed(capacity={"requests": {"memory": "10Gi"}}), "exactly.capacity", "parameters: {memory: 10Gi}"),
        (claim("c", memory=3000), "parameters.memory", "3000Mi"),
        (claim("c", memory="8GB"), "parameters.memory", "8Gi"),
        (claim("c", memory="1Mi"), "parameters.memory", "10Gi"),
        (claim("c", memroy="1Gi"), "parameters.memroy", "write memory"),
        (claim("c", memory="1Gi", memoryPercent=5), "parameters.memoryPercent", "only one"),
        (claim("c", compute="30"), "parameters.compute", "no quotes"),
        (claim("c", compute=101), "parameters.compute", "30 for"),
        (claim("c", models="A100"), "parameters.models", "kubectl explain"),
        (claim("c", models=["a\nb"]), "parameters.models", "control character"),
        (claim("c", sharing="Shared"), "parameters.sharing", "leave it out"),
    ],
)
def test_what_we_would_not_evaluate_is_refused_with_a_spelling_that_works(cluster, body, field, remedy):
    cluster.patch(
        "Namespace", cluster.namespace, {"metadata": {"labels": {"resource.kubernetes.io/admin-access": "true"}}}
    )
    for each in (body, as_template(body)):
        done = cluster.apply(each)
        assert done.returncode == 1 and f"{field}: " in done.stderr and remedy in done.stderr, done.stderr


def test_a_size_with_no_value_does_not_pass_in_silence(cluster):
    with pytest.raises(Refused, match="memory: has no value"):
        cluster.create(claim("c", memory=None))
    assert "with no memory it asks for whole devices" in cluster.apply(claim("c", memory=None)).stderr


def test_a_class_is_checked_too_and_another_drivers_claim_is_not(cluster):
    ours, theirs = device_class(f"{cluster.namespace}-a", memory="8GB"), device_class(f"{cluster.namespace}-b", "a.b")
    assert "spec.config[0].opaque.parameters.memory: needs one of the units" in cluster.apply(ours).stderr
    ours = device_class(f"{cluster.namespace}-a", memory="8Gi")
    assert "evaluates no CEL" in cluster.apply(ours | {"spec": ours["spec"] | {"selectors": CEL}}).stderr
    assert (
        "Warning: add spec.selectors"
        in cluster.apply(ours | {"spec": ours["spec"] | {"selectors": []}}, dry_run=True).stderr
    )

    cluster.create(theirs)
    foreign = changed(
        deviceClassName=theirs["metadata"]["name"], selectors=CEL, capacity={"requests": {"memory": "1Gi"}}
    )
    done = cluster.apply(foreign, dry_run=True)
    assert (done.returncode, done.stderr, "had-capacity" in done.stdout) == (0, "", False)
    mixed = claim("mixed", requests={"a": {}, "b": {}})
    mixed["spec"]["devices"]["requests"][1]["exactly"]["deviceClassName"] = theirs["metadata"]["name"]
    assert "give that request a claim of its own" in cluster.apply(mixed).stderr
    misnamed = json.loads(
        json.dumps(claim("c", memory="1Gi")).replace('"driver": "gpuslice.dev"', '"driver": "gpuslice.io"')
    )
    assert "config for the driver gpuslice.io has no effect" in cluster.apply(misnamed).stderr


@pytest.mark.parametrize(
    ("containers", "options", "saying"),
    [
        ([with_claim(container(mem=1000))], {}, "cannot stand beside its resource request"),
        ([with_claim(container(), request="c")], {}, "has no request c; choose from a, b"),
        ([with_claim(container("x")), with_claim(container("z"), request="a")], {}, "or give each all of them"),
        ([with_claim(container())], {"uses": "notebook"}, "cannot stand beside a claim"),
    ],
)
def test_a_pod_whose_container_would_get_two_deliveries_is_refused(cluster, containers, options, saying):
    cluster.create(claim("pair", template=True, requests={"a": {"memory": "1Gi"}, "b": {"memory": "1Gi"}}))

    assert saying in cluster.apply(claiming("p", *deepcopy(containers), template="pair", **options)).stderr


def test_a_pod_that_claims_more_slices_than_a_node_has_slots_is_refused(cluster):
    cluster.create(claim("many", count=64, requests={name: {"memory": "1Gi"} for name in "abcde"}))

    assert "5 requests for 320 slices" in cluster.apply(claiming("p", named="many")).stderr


@pytest.mark.parametrize("side", ["--server-side=true", "--server-side=false"])
def test_the_example_does_not_drift(cluster, side):
    example = f"--filename={MANIFESTS / 'examples/dra'}"
    assert cluster.kubectl("apply", side, example).returncode == 0
    cluster.bound("embedder", "gpu")

    assert [cluster.kubectl(verb, side, example).returncode for verb in ("diff", "apply")] == [0, 0]


def test_a_capacity_never_becomes_a_whole_device_also_while_the_operator_is_down(cluster):
    with parts.killed(cluster, "operator"):
        assert "our-capacities" in cluster.apply(changed(capacity={"requests": {"memory": "10Gi"}})).stderr
        cluster.create(claim("unchecked", memory="8GB"), claiming("p", named="unchecked"))

    told = eventually(lambda: cluster.get("Pod", "p")["metadata"]["annotations"]["gpuslice.dev/waiting"])
    assert "ResourceClaim unchecked: spec.devices.config[0].opaque.parameters.memory: needs one of" in told
    assert told in gpuslice(cluster, "why", "p", "-n", cluster.namespace).stdout
    assert cluster.list("GPUAllocation") == []


def test_a_capacity_is_the_amount_where_its_gate_is_on(cluster):
    with parts.restarted(
        cluster.sandbox, "apiserver", lambda argv: [*argv, "--feature-gates=DRAConsumableCapacity=true"]
    ):
        sized = changed(capacity={"requests": {"memory": "10Gi", "gpuslice.dev/compute": "30"}})
        eventually(lambda: cluster.apply(sized, claiming("p", named="c")).returncode == 0)

        (device,) = cluster.bound("p", "gpu")["devices"]
        assert (device["memoryMiB"], device["compute"]) == (10240, 30)
        assert "no such capacity" in cluster.apply(as_template(changed(capacity={"requests": {"vram": "1Gi"}}))).stderr
        cluster.empty()
        cluster.delete("ResourceClaim")
        eventually(lambda: not cluster.list("ResourceClaim"))

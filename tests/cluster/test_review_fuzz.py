"""Whatever is sent to the webhooks that kopf serves, only a bad request for a device is denied, and by its field."""

import base64
import re

import pytest
import urllib3

from gpuslice_operator.service.calls import OUR_FAULT
from tests.support import commands
from tests.support.fuzz import ODD, paths, with_value
from tests.support.manifests import allocation, container, cron_job, deployment, init, pod

TEMPLATE = pod("web", container(mem=4000, cores=10), inits=[init("i", gpu=1)], on="a10", annotations={"a": "b"})
ROLLING = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": "25%"}}
LIMITS = [{"type": "Container", "max": {"nvidia.com/gpumem": "8000"}, "min": {"cpu": "1"}}]
LIMIT_RANGE = {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "l"}, "spec": {"limits": LIMITS}}
CALLS = {
    "deployments": ("workloads", deployment(TEMPLATE, strategy=ROLLING)),
    "cronjobs": ("workloads", cron_job(TEMPLATE)),
    "gpuallocations": ("allocations", allocation("a", on="a10", memory="1Gi", count=1, models=["A10"])),
    "limitranges": ("limitranges", LIMIT_RANGE),
}


@pytest.fixture
def post(cluster):
    config = commands.fetch(cluster, "validatingwebhookconfiguration", "gpuslice")["webhooks"][0]["clientConfig"]
    with urllib3.HTTPSConnectionPool(
        commands.flag(cluster.sandbox, "operator", "webhook-address"),
        int(commands.flag(cluster.sandbox, "operator", "webhook-port")),
        ca_cert_data=base64.b64decode(config["caBundle"]).decode(),
        server_hostname="{name}.{namespace}.svc".format(**config["service"]),
        timeout=30,
    ) as server:
        yield lambda path, body: server.request("POST", f"/{path}", json=body)


def review(plural, body):
    group, _, version = body["apiVersion"].rpartition("/")
    resource = {"group": group, "version": version, "resource": plural}
    request = {"uid": "u", "resource": resource, "operation": "UPDATE", "userInfo": {}, "oldObject": {"spec": {}}}
    body = body | {"metadata": body["metadata"] | {"namespace": "team", "uid": "1"}}
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request | {"object": body}}


@pytest.mark.parametrize("plural", CALLS)
def test_any_value_in_any_place(cluster, post, plural):
    path, body = CALLS[plural]
    sound, statuses = review(plural, body), set()

    for place in paths(sound):
        for value in ODD:
            answer = post(path, with_value(sound, place, value))
            statuses.add(answer.status)
            assert answer.status in (200, 400), (place, value, answer.data)
            assert OUR_FAULT.encode() not in answer.data, (place, value)
            # An error is not a denial: the API server then lets the object in, by `failurePolicy: Ignore`.
            if answer.status == 200 and not (verdict := answer.json()["response"])["allowed"]:
                assert re.match(r"spec\.\S+: ", verdict["status"]["message"]), (place, value, verdict)
                assert len(verdict["status"]["message"]) < 1000, (place, value)

    assert statuses == {200, 400}
    assert "Traceback" not in (cluster.sandbox.layout.logs / "operator.log").read_text()
    assert post(path, sound).json()["response"] == {"uid": "u", "allowed": True}


def test_a_workload_that_cannot_be_read_is_let_in_with_a_warning(post):
    unreadable = with_value(CALLS["deployments"][1], ("spec", "template", "spec", "containers"), [None])
    verdict = post("workloads", review("deployments", unreadable)).json()["response"]

    assert verdict["allowed"]
    assert "has not checked it" in verdict["warnings"][0]

"""The CRD refuses control characters, and an allocation that was stored with some lives on."""

import asyncio
import time

import pytest

from gpuslice_kube import kinds
from gpuslice_kube.client import ApiError, connect
from tests.cluster import api_server
from tests.support.manifests import allocation

FORGED = "T4\x1b[2J\nforged"
SPECS = [
    *({field: ["A10", FORGED]} for field in ("models", "excludeModels", "uuids", "excludeUUIDs")),
    {"models": ["T4\x9b2J"]},
    {"nodeSelector": {"zone": FORGED}},
    {"nodeSelector": {FORGED: "a"}},
    {"priorityClassName": FORGED},
]
CRD = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/gpuallocations.gpuslice.dev"


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with api_server.running(tmp_path_factory.mktemp("characters")) as plane:
        yield plane


def call(plane, method, *arguments):
    async def called():
        async with connect("test", plane.layout.kubeconfig) as client:
            return await getattr(client, method)(*arguments)

    return asyncio.run(called())


def refusal(plane, name, spec):
    try:
        call(plane, "create", kinds.ALLOCATIONS.path("default"), allocation(name, **spec))
    except ApiError as error:
        return str(error)
    return None


def soon(holds):
    """The API server takes up a changed CRD a moment after it has stored it."""
    for attempt in range(100):
        if holds(attempt):
            return
        time.sleep(0.1)
    pytest.fail("the CRD's change did not take effect")


@pytest.mark.parametrize("spec", SPECS, ids=ascii)
def test_a_control_character_is_refused_with_its_field_and_a_remedy(plane, spec):
    message = refusal(plane, "bad", spec)
    assert message and f"spec.{next(iter(spec))}: " in message
    assert "remove" in message and message.isprintable()


def test_other_text_is_accepted(plane):
    assert refusal(plane, "good", {"models": ["Tesla T4", "\u6607\u817e %s \\n"], "nodeSelector": {"a/b": ""}}) is None


def test_an_allocation_that_has_some_can_still_be_edited_and_given_a_status(plane):
    spec = {"models": [FORGED], "nodeSelector": {FORGED: FORGED}, "priorityClassName": FORGED}
    strict, lax = (call(plane, "get", CRD)["spec"]["versions"] for _ in range(2))
    for field in spec:
        lax[0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"][field].pop("x-kubernetes-validations")
    call(plane, "patch", CRD, {"spec": {"versions": lax}})
    soon(lambda _: refusal(plane, "old", spec) is None)
    call(plane, "patch", CRD, {"spec": {"versions": strict}})
    soon(lambda attempt: refusal(plane, f"new-{attempt}", spec))

    path = kinds.ALLOCATIONS.path("default", "old")
    call(plane, "patch", f"{path}/status", {"status": {"phase": "Pending"}})
    assert call(plane, "patch", path, {"spec": {"compute": 10}})["status"]["phase"] == "Pending"
    with pytest.raises(ApiError, match="control character"):
        call(plane, "patch", path, {"spec": {"models": [FORGED, "A10"]}})

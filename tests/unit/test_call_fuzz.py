"""Whatever is sent to the extender or the pod webhook gets an answer or a refusal, and harms no later pod."""

import asyncio
import copy
import io
import json
import logging
from unittest.mock import Mock

import pytest
from aiohttp.test_utils import TestClient, TestServer
from hypothesis import given
from hypothesis import strategies as st

from gpuslice_crds import quantity
from gpuslice_kube import kinds
from gpuslice_kube.client import ApiError
from gpuslice_operator.admission.mutation import TOLERATION
from gpuslice_operator.dialects.pod import read
from gpuslice_operator.dialects.request import BadRequest
from gpuslice_operator.service import calls, webhook_server
from gpuslice_operator.service.extender import Extender
from gpuslice_operator.service.webhooks import Webhooks
from tests.support.fuzz import ODD, paths, with_value
from tests.support.manifests import container, init, pod
from tests.support.world import World

ANNOTATIONS = [
    *(f"gpuslice.dev/{name}" for name in ("allocation", "containers", "colocate", "policy")),
    *(f"nvidia.com/{use}-{what}" for use in ("use", "nouse") for what in ("gputype", "gpuuuid")),
    *("nvidia.com/numa-bind", "nvidia.com/vgpu-mode", "hami.io/gpu-scheduler-policy", "hami.io/node-scheduler-policy"),
]
PATHS = ["filter", "prioritize", "preempt", "bind", "pods", "other-pods"]


class Unreachable:
    async def create(self, path, body):
        raise ApiError(None, "there is no API server")


def fixture(path):
    """A world in which one pod waits, and a sound call about another."""
    world = World(n1=[8000])
    world.create(pod("holder", mem=5000), pod("waiter", mem=7000))
    world.run_until_quiet()
    main = container(mem=4000, limits={"cpu": "1"}) | {"env": [{"name": "A", "value": "b"}], "args": ["a"]}
    more = {
        "priority": 0,
        "affinity": {"podAffinity": {}},
        "schedulingGates": [],
        "topologySpreadConstraints": [{"whenUnsatisfiable": "ScheduleAnyway"}],
        "volumes": [{"name": "v"}],
    }
    main["securityContext"] = {"privileged": False}
    marks = {"annotations": {"a": "b"}, "labels": {"a": "b"}}
    world.create(pod("p", main, inits=[init("i", gpu=1)], on="n1", spec=more, **marks))
    body = copy.deepcopy(world.pods["p"])
    body["metadata"]["ownerReferences"] = [{"controller": True}]
    failed = {"reason": "SchedulerError", "message": "m"}
    body["status"] = {"phase": "Pending", "conditions": [failed], "containerStatuses": [{"name": "main"}]}
    old = {"metadata": {}, "spec": {"containers": [container(gpu=1, mem=4000)], "tolerations": [TOLERATION]}}
    new = {"metadata": {}, "spec": {"containers": [container(mem="4k")], "ephemeralContainers": [{"name": "e"}]}}
    update = {"uid": "u", "operation": "UPDATE", "object": new, "oldObject": old}
    victims = {"n1": {"Pods": [{"UID": world.pods["holder"]["metadata"]["uid"]}], "NumPDBViolations": 0}}
    return world, {
        "filter": {"Pod": body, "NodeNames": ["n1"]},
        "prioritize": {"Pod": body, "NodeNames": ["n1"]},
        "preempt": {"Pod": body, "NodeNameToMetaVictims": victims},
        "bind": {"PodName": "p", "PodNamespace": "team", "PodUID": body["metadata"]["uid"], "Node": "n1"},
        "pods": {"apiVersion": "admission.k8s.io/v1", "request": {"uid": "u", "namespace": "team", "object": body}},
        "other-pods": {"apiVersion": "admission.k8s.io/v1", "request": update},
    }[path]


def post_all(world, path, bodies, after_each=lambda: None):
    async def run():
        if path.endswith("pods"):
            application = webhook_server.application({path: Webhooks(world.ledger, ["default-scheduler"]).review_pod})
        else:
            application = Extender(Unreachable(), world.broker, lambda: None).application()
        answers = []
        async with TestClient(TestServer(application, host="127.0.0.1")) as client:
            for body in bodies:
                response = await client.post(f"/{path}", data=io.BytesIO(body))
                answers.append((response.status, await response.text()))
                after_each()
        return answers

    return asyncio.run(run())


def assert_no_fault_of_ours(answers, caplog):
    errors = [each for each in caplog.records if each.exc_info or each.levelno >= logging.ERROR]
    assert not errors, logging.Formatter().format(errors[0])
    assert {status for status, _ in answers} <= {200, 400, 413}


@pytest.mark.parametrize("path", PATHS)
def test_any_value_in_any_place(path, caplog):
    world, sound = fixture(path)

    def bodies():
        for place in paths(sound):
            for value in ODD:
                if "Pod" in sound:  # Each must be news to the ledger.
                    sound["Pod"]["metadata"]["resourceVersion"] = str(
                        int(sound["Pod"]["metadata"]["resourceVersion"]) + 1
                    )
                if place[-1] != "resourceVersion" or not isinstance(value, str) or not value.isdigit():
                    yield json.dumps(with_value(sound, place, value)).encode()

    answers = post_all(world, path, bodies(), after_each=lambda: world.tick(0.001))
    assert_no_fault_of_ours(answers, caplog)
    assert {status for status, _ in answers} == {200, 400}
    assert all(len(text) < 500 for status, text in answers if status == 400)

    world.api.version += 10**6
    for name in ("holder", "p"):
        world.api.remove(kinds.PODS, name)
    world.relist()  # It forgets the pods that the calls made up.
    world.run_until_quiet()
    assert world.held_by("waiter")[0]["status"]["phase"] == "Bound"


@pytest.mark.parametrize("path", PATHS)
def test_absurd_bodies_are_refused(path, caplog):
    world, sound = fixture(path)
    absurd = [
        b"",
        b"[" * 10**5,
        b"\xff\xfe",
        b"null",
        json.dumps(sound).encode()[:-9],
        b" " * (calls.LARGEST_BYTES + 1),
    ]
    answers = post_all(world, path, [*absurd, json.dumps(sound).encode()])
    assert [status for status, _ in answers] == [400] * 5 + [413, 200]
    assert_no_fault_of_ours(answers, caplog)


@pytest.mark.parametrize("error", [AttributeError, KeyError, TypeError, ValueError, RuntimeError])
@pytest.mark.parametrize(
    ("path", "owner", "method"),
    [("filter", "broker", "consider"), ("preempt", "broker", "after_evictions"), ("pods", "ledger", "fleet")],
)
def test_an_error_of_ours_is_a_500_with_a_traceback(path, owner, method, error, caplog, monkeypatch):
    world, sound = fixture(path)
    monkeypatch.setattr(type(getattr(world, owner)), method, Mock(side_effect=error("planted")))
    answers = post_all(world, path, [json.dumps(sound).encode()])

    assert [status for status, _ in answers] == [500]
    assert "Traceback" in caplog.text
    with pytest.raises(AssertionError, match="planted"):
        assert_no_fault_of_ours(answers, caplog)


def test_the_scheduler_is_told_no_percent_sign():
    world, sound = fixture("filter")
    world.create(pod("q", percent=50, cores=30), pod("r", mem=1000, annotations={"nvidia.com/use-gputype": "%s"}))
    asked = [json.dumps(sound | {"Pod": world.pods[name]}).encode() for name in "qr"]
    amounts, model = (
        json.loads(text)["FailedAndUnresolvableNodes"]["n1"] for _, text in post_all(world, "filter", asked)
    )

    assert "50 percent of the memory and 30 percent compute" in amounts
    assert "\N{FULLWIDTH PERCENT SIGN}s" in model
    assert "%" not in amounts + model


@given(st.text(max_size=12) | st.from_regex(r"[-+.0-9eEinumkKMGTP]{1,90}", fullmatch=True))
def test_any_text_is_a_quantity_or_is_said_not_to_be(text):
    try:
        assert abs(quantity.parse(text)) < 10**140
    except ValueError as error:
        assert "is not a Kubernetes quantity" in str(error)


@given(st.dictionaries(st.sampled_from(ANNOTATIONS), st.text() | st.text(",a /", min_size=600), max_size=3))
def test_any_annotations_are_read_or_refused_by_name(annotations):
    try:
        assert read(pod("p", gpu=1, annotations=annotations)).request
    except BadRequest as error:
        assert any(str(error).startswith(f"metadata.annotations[{key}]: ") for key in annotations)
        assert len(str(error)) < 1000


@pytest.mark.parametrize(
    ("containers", "count", "refusal"), [(32, 8, None), (33, 1, "at most 32"), (5, 64, "320 slices in all")]
)
def test_a_pod_has_a_limited_number_of_device_containers_and_slices(containers, count, refusal):
    manifest = pod("p", *(container(f"c{at}", gpu=count, mem=1000) for at in range(containers)))
    if refusal is None:
        assert len(read(manifest).request.asks) == containers
    else:
        with pytest.raises(BadRequest, match=f"spec.containers: .*{refusal}"):
            read(manifest)

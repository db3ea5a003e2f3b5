"""Whatever is sent to the extender or the pod webhook gets an answer or a refusal, and harms no later pod."""

import asyncio
import copy
import io
import json

import pytest
from aiohttp.test_utils import TestClient, TestServer
from hypothesis import given
from hypothesis import strategies as st

from gpuslice_crds import quantity
from gpuslice_kube import kinds
from gpuslice_kube.client import ApiError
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


class Unreachable:
    async def create(self, path, body):
        raise ApiError(None, "there is no API server")


def fixture(path):
    """A world in which one pod waits, and a sound call about another."""
    world = World(n1=[8000])
    world.create(pod("holder", mem=5000), pod("waiter", mem=7000))
    world.run_until_quiet()
    main = container(mem=4000) | {"env": [{"name": "A", "value": "b"}]}
    more = {"priority": 0, "affinity": {"podAffinity": {}}, "schedulingGates": []}
    world.create(pod("p", main, inits=[init("i", gpu=1)], on="n1", annotations={"a": "b"}, spec=more))
    body = copy.deepcopy(world.pods["p"])
    victims = {"n1": {"Pods": [{"UID": world.pods["holder"]["metadata"]["uid"]}], "NumPDBViolations": 0}}
    return world, {
        "filter": {"Pod": body, "NodeNames": ["n1"]},
        "prioritize": {"Pod": body, "NodeNames": ["n1"]},
        "preempt": {"Pod": body, "NodeNameToMetaVictims": victims},
        "bind": {"PodName": "p", "PodNamespace": "team", "PodUID": body["metadata"]["uid"], "Node": "n1"},
        "pods": {"apiVersion": "admission.k8s.io/v1", "request": {"uid": "u", "namespace": "team", "object": body}},
    }[path]


def post_all(world, path, bodies, after_each=lambda: None):
    async def run():
        if path == "pods":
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


@pytest.mark.parametrize("path", ["filter", "preempt", "bind", "pods"])
def test_any_value_in_any_place(path, caplog):
    caplog.set_level("CRITICAL")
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
    assert {status for status, _ in answers} == {200, 400}
    assert all(len(text) < 500 for status, text in answers if status == 400)

    world.api.version += 10**6
    for name in ("holder", "p"):
        world.api.remove(kinds.PODS, name)
    world.relist()  # It forgets the pods that the calls made up.
    world.run_until_quiet()
    assert world.held_by("waiter")[0]["status"]["phase"] == "Bound"


@pytest.mark.parametrize("path", ["filter", "prioritize", "preempt", "bind", "pods"])
def test_absurd_bodies_are_refused(path):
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

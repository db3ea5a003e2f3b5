"""The agents' mirrors and the operator's watches, while the API server is busy or the connection breaks."""

import asyncio
import json
import uuid
from contextlib import asynccontextmanager, suppress
from itertools import pairwise

import pytest
from aiohttp import web

from gpuslice_crds import names
from gpuslice_kube import kinds
from gpuslice_kube.client import connect
from gpuslice_kube.mirror import Mirror
from gpuslice_operator.ledger.ledger import Ledger
from gpuslice_operator.service.watches import Watches
from gpuslice_sandbox.sandbox import Sandbox
from tests.cluster import api_server
from tests.cluster.api_server import until

KIND = kinds.ALLOCATIONS
TOO_LARGE = {"causes": [{"reason": "ResourceVersionTooLarge"}], "retryAfterSeconds": 1}


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with api_server.running(tmp_path_factory.mktemp("watches")) as plane:
        yield plane


def mirror(client):
    copy = Mirror(KIND, "", lambda body: body["metadata"]["name"], lambda: None)
    return copy.run(client), lambda name: name in copy.by_uid.values()


def operator(client):
    ledger = Ledger()
    watches = Watches(client, ledger, lambda: None)

    async def run():
        await watches.load()
        await watches.run()

    return run(), lambda name: ledger.versions[KIND].current("default", name) is not None


@pytest.fixture(params=[mirror, operator])
def outage(request, plane, tmp_path):
    """Cuts the watch and has `answer` meet the next ones, while one object comes and one goes. Both must be seen."""

    @asynccontextmanager
    async def during(answer):
        async with (
            api_server.fronted(plane, tmp_path, KIND.path()) as (front, client),
            connect("test", plane.layout.kubeconfig) as direct,
        ):

            async def create():
                body = {"apiVersion": names.API_VERSION, "kind": "GPUAllocation", "spec": {"memory": "1Gi"}}
                made = await direct.create(KIND.path("default"), body | {"metadata": {"name": f"a{uuid.uuid4()}"}})
                return made["metadata"]

            follow, knows = request.param(client)
            task = asyncio.create_task(follow)
            try:
                await front.streaming()
                old = await create()
                await until(lambda: knows(old["name"]))
                front.answer, front.lists, front.watches = answer, 0, []
                front.cut()
                new = await create()
                await direct.delete(KIND.path("default", old["name"]), uid=old["uid"])
                yield front, old["resourceVersion"]
                front.answer = None
                await until(lambda: knows(new["name"]) and not knows(old["name"]))
            finally:
                task.cancel()
                with suppress(asyncio.CancelledError):
                    await task

    def run(answer, tries):
        async def scenario():
            async with during(answer) as (front, version):
                await until(lambda: len(front.watches) >= tries)
            return front, version

        return asyncio.run(scenario())

    return run


def refusal(code, headers=None, **details):
    status = {"kind": "Status", "code": code, "message": "no", "details": details}
    return lambda _: web.json_response(status, status=code, headers=headers)


def error_event(code, **details):
    event = {"type": "ERROR", "object": {"kind": "Status", "code": code, "message": "no", "details": details}}
    return lambda _: web.Response(text=json.dumps(event) + "\n")


def half_an_event(_):
    return web.Response(text='{"type": "ADDED", "obj')


def pauses(front):
    return [later - earlier for (earlier, _), (later, _) in pairwise(front.watches)]


@pytest.mark.parametrize(
    "answer",
    [None, half_an_event, refusal(429), refusal(504), error_event(429)],
    ids=["cut", "cut short", "429", "504", "429 as an event"],
)
def test_a_watch_resumes_from_its_version_without_a_listing(outage, answer):
    front, version = outage(answer, tries=1)

    assert front.lists == 0
    assert {since for _, since in front.watches} == {version}


@pytest.mark.parametrize(
    "answer",
    [refusal(410), error_event(410), refusal(504, **TOO_LARGE), error_event(504, **TOO_LARGE)],
    ids=["410", "410 as an event", "too large", "too large as an event"],
)
def test_a_version_that_the_server_does_not_have_leads_to_one_listing(outage, answer):
    front, _ = outage(answer, tries=1)

    assert front.lists == 1


@pytest.mark.parametrize(
    "answer", [refusal(429, {"Retry-After": "3"}), error_event(429, retryAfterSeconds=3)], ids=["header", "event"]
)
def test_retry_after_is_heeded(outage, answer):
    front, _ = outage(answer, tries=1)

    assert pauses(front)[0] >= 3


def test_pauses_grow_while_the_server_refuses(outage):
    front, _ = outage(refusal(429), tries=3)

    assert pauses(front)[2] >= 2


def test_watches_that_end_at_once_are_not_repeated_at_once(outage):
    front, _ = outage(lambda _: web.Response(), tries=2)

    assert min(pauses(front)) >= 0.5
    assert front.lists == 0


@pytest.mark.parametrize("follower", [mirror, operator])
def test_changes_arrive_after_the_api_server_has_restarted(plane, follower):
    sandbox, name = Sandbox(plane.layout.root), follower.__name__

    async def scenario():
        async with connect("test", plane.layout.kubeconfig) as client:
            follow, knows = follower(client)
            task = asyncio.create_task(follow)
            body = {"apiVersion": names.API_VERSION, "kind": "GPUAllocation", "metadata": {"name": name}}
            made = await client.create(KIND.path("default"), body | {"spec": {"memory": "1Gi"}})
            await until(lambda: knows(name))
            await asyncio.to_thread(sandbox.kill, "apiserver")
            await asyncio.to_thread(sandbox.start, "apiserver")
            await client.delete(KIND.path("default", name), uid=made["metadata"]["uid"])
            await until(lambda: not knows(name))
            task.cancel()

    asyncio.run(scenario())

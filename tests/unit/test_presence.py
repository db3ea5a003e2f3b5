"""The operator's connection to an agent, over real sockets, and the pace of bindings."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from gpuslice_agent import presence as agents
from gpuslice_agent.news import News
from gpuslice_crds import names
from gpuslice_kube import kinds
from gpuslice_operator.ledger.keys import PodKey
from gpuslice_operator.service import metrics, pace, presence
from gpuslice_operator.service.presence import Presence
from tests.cluster.api_server import until
from tests.support.manifests import pod
from tests.support.world import World


class Agent:
    def __init__(self, node):
        self.calls, self.is_connected, self.inputs = 0, True, News()
        self.presence = agents.Presence(node)

    def connect(self, is_connected):
        self.is_connected = is_connected
        self.inputs.announce()

    async def answer(self, request):
        self.calls += 1
        return await self.presence.answer(request)


@asynccontextmanager
async def calling(agent, ip="127.0.0.1", **options):
    """Yields a function that says why node n1 is closed, the agent's server, and the operator's side."""
    world, application = World(n1=[8000]), web.Application()
    application.router.add_get(names.PRESENCE_PATH, agent.answer)
    async with TestServer(application, host=ip) as server, asyncio.TaskGroup() as group:
        world.api.edit(kinds.GPU_NODES, "n1", {"status": {"agentEndpoint": {"ip": ip, "port": server.port}}})
        world.run_until_quiet()
        operator = Presence(world.ledger, lambda: None, **options)
        loops = (
            agent.presence.follow(lambda: agent.is_connected, agent.inputs),
            operator.run(),
        )
        tasks = [group.create_task(each) for each in loops]
        yield lambda: (why := world.ledger.view("n1").closed) and why.reason, server, operator
        for task in tasks:
            task.cancel()


def present():
    return metrics.AGENTS_PRESENT.collect()[0].samples[0].value


@pytest.mark.parametrize("ip", ["127.0.0.1", "::1"])
def test_a_node_is_closed_while_its_agent_has_lost_kubelet(ip, monkeypatch):
    monkeypatch.setattr(presence, "_PING_SECONDS", 600)  # So that only an answer ends a ping.

    async def play():
        agent = Agent("n1")
        async with calling(agent, ip) as (closed, _, operator):
            await until(present)
            await asyncio.gather(operator.ping("n1"), operator.ping("n1"))
            assert (closed(), agent.calls) == (None, 1)
            agent.connect(False)
            await until(lambda: agent.calls > 2)
            assert (closed(), present()) == ("AgentNotConnected", 0)
            agent.connect(True)
            await until(lambda: not closed())
            assert present()

    asyncio.run(play())


def test_an_agent_that_stays_out_of_reach_leaves_the_word_to_its_node():
    async def play():
        agent = Agent("n1")
        async with calling(agent, doubt_seconds=1) as (closed, server, _):
            await until(present)
            agent.connect(False)
            await server.close()
            await until(closed)
            await until(lambda: not closed())
            assert not present()

    asyncio.run(play())


def test_a_ping_waits_for_a_dying_agents_socket_to_close(monkeypatch):
    monkeypatch.setattr(presence, "_PING_SECONDS", 600)

    class Dying(Agent):
        async def answer(self, request):
            socket = web.WebSocketResponse(autoping=False)
            await socket.prepare(request)
            await socket.receive()
            request.transport.abort()
            return socket

    async def play():
        async with calling(Dying("n1")) as (closed, _, operator):
            await until(present)
            await operator.ping("n1")
            assert closed() == "AgentNotConnected"

    asyncio.run(play())


def test_a_redirect_is_not_followed():
    class Redirecting(Agent):
        async def answer(self, request):
            asked.append(request.match_info["node"])
            raise web.HTTPFound("/presence/elsewhere")

    async def play():
        async with calling(Redirecting("n1")):
            await until(lambda: len(asked) > 2)

    asked = []
    asyncio.run(play())
    assert set(asked) == {"n1"}


def test_another_nodes_agent_at_the_address_neither_closes_a_node_nor_vouches_for_it():
    async def play():
        agent = Agent("n2")
        async with calling(agent) as (closed, *_):
            await until(lambda: agent.calls > 2)
            assert (closed(), present()) == (None, 0)

    asyncio.run(play())


def test_an_endpoint_that_is_no_ip_address_is_not_called(caplog):
    async def play():
        agent = Agent("n1")
        async with calling(agent, "localhost") as (closed, *_):
            await until(lambda: "status.agentEndpoint.ip" in caplog.text)
            assert (closed(), agent.calls) == (None, 0)

    asyncio.run(play())


@pytest.mark.parametrize(
    ("age", "change", "lag"),
    [
        (pace.LATE_SECONDS / 2, {}, 0),
        (5, {}, 5),
        (5, {"status": {"startTime": "2026-01-01T00:00:00Z"}}, 0),
        (5, {"status": {"phase": "Failed"}}, 0),
        (5, {"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}, 0),
        (pace.FORGOTTEN_SECONDS, {}, 0),
    ],
)
def test_a_kubelet_is_behind_while_it_is_late_with_a_live_pod(age, change, lag):
    world = World(n1=[8000], n2=[100])
    for node in ("n1", "n2"):
        world.api.edit(kinds.NODES, node, {"status": {"nodeInfo": {"kubeletVersion": "v1.34.0"}}})
    world.create(pod("p", mem=1000))
    world.run_until_quiet()
    bindings = pace.Pace(world.ledger)
    bindings.note_binding(PodKey("team", world.pods["p"]["metadata"]["uid"]), 100)

    world.api.edit(kinds.PODS, "p", change)
    world.run_until_quiet()

    assert [bindings.lag_seconds(node, 100 + age) for node in ("n1", "n2")] == [lag, 0]


def test_a_caller_that_has_hung_up_before_it_is_answered_leaves_no_traceback(caplog):
    class Late(Agent):
        async def answer(self, request):
            request.transport.close()
            return await super().answer(request)

    async def play():
        async with calling(agent := Late("n1")):
            await until(lambda: agent.calls > 1)

    asyncio.run(play())
    assert "Traceback" not in caplog.text

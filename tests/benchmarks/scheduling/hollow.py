"""`gpuslice operator` with its decisions taken out: the least that its calls, watches and libraries cost.

It serves the same three calls for each pod, makes the same three writes, and receives the same watch events, those of
allocations through kopf. It checks nothing, keeps no ledger, and gives each pod the first node that is offered.
"""

from aiohttp import web
from pydantic_core import from_json

from gpuslice_cli.main import app
from gpuslice_kube import kinds
from gpuslice_operator.service.extender import Extender
from gpuslice_operator.service.feed import Feed
from gpuslice_operator.service.webhooks import Webhooks
from tests.benchmarks.scheduling.load import write_allocation

_answers = {}
_admit_pod = Webhooks.review_pod


async def review_pod(self, review):
    """The real answer, worked out once for each size, so that the scheduler and the API server get the same pods."""
    request = review["request"]
    size = str(request["object"]["spec"]["containers"][0]["resources"])
    if size not in _answers:
        _answers[size] = await _admit_pod(self, review)
    return _answers[size] | {"response": _answers[size]["response"] | {"uid": request["uid"]}}


async def filter_nodes(self, request):
    return web.json_response({"NodeNames": from_json(await request.read())["NodeNames"][:1]})


async def bind(self, request):
    call = from_json(await request.read())
    namespace, metadata = call["PodNamespace"], {"name": call["PodName"], "uid": call["PodUID"]}
    binding = {"metadata": metadata, "target": {"kind": "Node", "name": call["Node"]}}
    await self._client.create(kinds.PODS.path(namespace, call["PodName"], "binding"), binding)
    await write_allocation(self._client, namespace, metadata, call["Node"])
    return web.json_response({})


if __name__ == "__main__":
    Webhooks.review_pod, Extender._filter, Extender._bind = review_pod, filter_nodes, bind
    Feed.apply = lambda self, event: None
    app()

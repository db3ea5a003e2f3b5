"""The HTTP extender that an unmodified kube-scheduler consults."""

import logging
import time
from collections.abc import Callable

from aiohttp import web

from gpuslice_crds.base import Json
from gpuslice_kube import evictions, kinds
from gpuslice_kube.client import ApiError, Client
from gpuslice_operator.ledger.keys import PodKey
from gpuslice_operator.placement import wording
from gpuslice_operator.placement.fleet import Why
from gpuslice_operator.scheduling.broker import Broker
from gpuslice_operator.service import calls, refusals
from gpuslice_operator.service.barrier import Barrier
from gpuslice_operator.service.pace import Pace
from gpuslice_operator.service.presence import Presence

log = logging.getLogger(__name__)

_TOP_SCORE = 10
_NODES_NAMED = 32
_BIND_SECONDS = 20
"""The scheduler gives up after 30."""
_HINT = "the scheduler must send kube-scheduler's extender calls, with nodeCacheCapable: true"


class Extender:
    def __init__(
        self, client: Client, broker: Broker, on_change: Callable[[], None], presence: Presence | None = None
    ) -> None:
        self._client = client
        self._broker = broker
        self._ledger = broker.ledger
        self._on_change = on_change
        self._presence = presence
        self._pace = Pace(self._ledger)
        self._barrier = Barrier(broker)

    def application(self) -> web.Application:
        application = web.Application(middlewares=[calls.answering_errors(_HINT)], client_max_size=calls.LARGEST_BYTES)
        application.add_routes(
            [
                web.post("/filter", self._filter),
                web.post("/prioritize", self._prioritize),
                web.post("/bind", self._bind),
                web.post("/preempt", self._preempt),
            ]
        )
        return application

    async def _filter(self, request: web.Request) -> web.Response:
        call = await calls.read(calls.Filter, request)
        # The scheduler's copy of the pod may be newer than the one that our watch has brought.
        self._ledger.versions[kinds.PODS].observe(call.pod)
        answer = self._broker.consider(_key(call.pod), call.node_names, time.time())
        self._on_change()
        if not isinstance(answer, Why):
            return web.json_response({"NodeNames": answer})
        # The scheduler counts equal messages together, so all nodes get the one about the closest. Unresolvable,
        # because its preemption cannot see cards.
        # A node that the reply leaves out counts as that too, and a thousand copies would cost more than the decision.
        failed = dict.fromkeys(call.node_names[:_NODES_NAMED], refusals.quote(answer))
        return web.json_response({"NodeNames": [], "FailedAndUnresolvableNodes": failed})

    async def _prioritize(self, request: web.Request) -> web.Response:
        hold = self._ledger.holds.get(_key((await calls.read(calls.AboutPod, request)).pod))
        return web.json_response([{"Host": hold.node, "Score": _TOP_SCORE}] if hold else [])

    async def _preempt(self, request: web.Request) -> web.Response:
        """The scheduler means to evict for CPUs or the like. It may, only where the pod would then get its devices."""
        call = await calls.read(calls.Preempt, request)
        self._ledger.versions[kinds.PODS].observe(call.pod)
        proposed = call.node_name_to_meta_victims or {}
        uids = {node: {each.uid for each in victims.pods or ()} for node, victims in proposed.items()}
        victims = {node: [p.key for p in self._ledger.pods_on[node] if p.key.uid in uids[node]] for node in uids}
        plans = self._broker.after_evictions(_key(call.pod), victims, time.time())
        self._on_change()
        allowed = [plan.node for plan in plans if not plan.victims]
        ours = {
            plan.node: [
                evictions.Pod(p.key.namespace, p.name, p.key.uid) for p in map(self._ledger.pod_of, plan.victims) if p
            ]
            for plan in ([] if allowed else plans[:_NODES_NAMED])
            if plan.victims
        }
        try:
            allowed += [node for node, pods in ours.items() if not await evictions.shielded(self._client, pods)]
        except ApiError as error:
            log.warning("cannot tell whether pods may be evicted: %s", error)
        kept = {node: proposed[node].model_dump(by_alias=True) for node in allowed}
        return web.json_response({"NodeNameToMetaVictims": kept})

    async def _bind(self, request: web.Request) -> web.Response:
        call = await calls.read(calls.Bind, request)
        key, name, node = PodKey(call.pod_namespace, call.pod_uid), call.pod_name, call.node
        until = time.time() + _BIND_SECONDS
        if why := await self._clear_to_bind(key, node) or await self._barrier.wait(key, node, until):
            return web.json_response({"Error": refusals.quotable(f"gpuslice: {why.message}")})
        binding = {"metadata": {"name": name, "uid": key.uid}, "target": {"kind": "Node", "name": node}}
        try:
            async with self._barrier.turn(key):
                await self._client.create(kinds.PODS.path(key.namespace, name, "binding"), binding)
        except ApiError as error:
            # The hold stays: the binding may have taken effect.
            return web.json_response({"Error": refusals.quotable(str(error))})
        self._pace.note_binding(key, time.time())
        self._ledger.assume_bound(key, node)
        self._on_change()
        return web.json_response({})

    async def _clear_to_bind(self, key: PodKey, node: str) -> Why | None:
        # The next pod is filtered while this binding is in flight, so the room is held before the first await.
        why = self._broker.confirm(key, node, time.time())
        self._on_change()
        if why or ((pod := self._ledger.pods.get(key)) and not pod.wants_devices):  # It needs no agent.
            return why
        if lag := await self._pace.wait_for_kubelet(node):
            return wording.kubelet_behind(node, lag)
        if self._presence:
            await self._presence.ping(node)
        why = self._broker.confirm(key, node, time.time())
        self._on_change()
        return why


def _key(pod: Json) -> PodKey:
    return PodKey(pod["metadata"]["namespace"], pod["metadata"]["uid"])

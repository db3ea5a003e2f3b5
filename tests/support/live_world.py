"""A World in which the operator's own Controller and Extender run, on an event loop that the test steps and times."""

import asyncio
import json
import selectors
from types import SimpleNamespace
from unittest.mock import patch

from gpuslice_operator.placement.fleet import Why
from gpuslice_operator.service.controller import Controller
from gpuslice_operator.service.extender import Extender
from gpuslice_operator.service.writer import Writer
from tests.support.world import World


class _Loop(asyncio.SelectorEventLoop):
    """It stops where another would wait."""

    def __init__(self, clock):
        class Selector(selectors.SelectSelector):
            def select(_, timeout=None):
                if timeout != 0:
                    self.stop()
                return []

        super().__init__(Selector())
        self.time = clock


class LiveWorld(World):
    """What the test advances is not a key, but a call to the API server that is in flight."""

    def __init__(self, **cards_by_node):
        self._loop = _Loop(lambda: self.now)
        self._in_flight = {}
        self._running = []
        self._binding = {}
        super().__init__(**cards_by_node)
        self.api.pause = self._pause

    def restart(self):
        self._stop()
        super().restart()
        self._controller = Controller(self.broker, Writer(self.api, self.ledger, self._pause, self.told.append))
        routes = Extender(self.api, self.broker, self._controller.poke).application().router.routes()
        self._handlers = {route.resource.canonical: route.handler for route in routes}
        self._running = [self._loop.create_task(self._controller.run())]

    def close(self):
        self._stop()
        self._loop.close()

    def relist(self):
        super().relist()
        if self._running:
            self._controller.poke()

    def deliver(self, event):
        super().deliver(event)
        self._controller.poke()

    def tick(self, seconds):
        self.now += seconds
        self._spin()

    def consider(self, body, nodes):
        task = self._call("/filter", {"Pod": body, "NodeNames": nodes})
        assert task.done(), "the scheduler's filter call waits for something"
        answer = task.result()
        return answer["NodeNames"] or Why("Refused", answer["FailedAndUnresolvableNodes"][nodes[0]])

    def schedulable(self):
        return [body for body in super().schedulable() if body["metadata"]["uid"] not in self._binding]

    def bind(self, body, node):
        self.to_bind.remove((body, node))
        name, namespace, uid = (body["metadata"][field] for field in ("name", "namespace", "uid"))
        call = {"PodName": name, "PodNamespace": namespace, "PodUID": uid, "Node": node}
        self._binding[uid] = self._call("/bind", call)
        self._spin()

    def busy_keys(self):
        self._spin()
        # By path, since the order of the Controller's tasks differs from process to process.
        return sorted((each for each in self._in_flight if not each.done()), key=self._in_flight.get)

    def advance(self, call):
        if not call.done():
            call.set_result(None)
        self._spin()

    async def _pause(self, path=""):
        call = self._loop.create_future()
        self._in_flight[call] = path
        try:
            await call
        finally:
            del self._in_flight[call]

    def _call(self, path, body):
        async def read():
            return json.dumps(body).encode()

        async def answer():
            return json.loads((await self._handlers[path](SimpleNamespace(read=read, path=path))).body)

        task = self._loop.create_task(answer())
        self._spin()
        return task

    def _spin(self):
        with patch("time.time", self._loop.time):
            self._loop.run_forever()
        for task in (*self._running, *self._binding.values()):
            if task.done():
                task.result()  # It raises what ended it.
        self._binding = {uid: task for uid, task in self._binding.items() if not task.done()}

    def _stop(self):
        self._running, self._binding = [], {}
        for task in asyncio.all_tasks(self._loop):
            task.cancel()
        self._spin()

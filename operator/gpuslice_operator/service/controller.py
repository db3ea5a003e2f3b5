"""Runs the reconcilers: one task per key that has work, one step at a time."""

import asyncio
import logging
import time

from gpuslice_kube.client import ApiError
from gpuslice_operator.ledger.keys import Key, NodeKey, QuotaKey
from gpuslice_operator.reconcilers import plan
from gpuslice_operator.reconcilers.steps import SetNodeStatus, Step
from gpuslice_operator.scheduling.broker import Broker
from gpuslice_operator.service.lanes import Lanes
from gpuslice_operator.service.writer import Writer

log = logging.getLogger(__name__)

_BREATH_SECONDS = 0.02
"""Between two turns at a backlog. A call takes several turns of the event loop, and gets them meanwhile."""
_NODE_WRITE_SECONDS = (0.25, 2.0)
"""Before a write to a GPUNode, and between two. A burst then costs it a few writes, not one a pod."""
_BURST = 4
"""With more keys than this in work, the first write waits the longer time too."""
_QUOTA_LULL_SECONDS = 2.0
"""Before a write to a ResourceQuota's status, in which nobody else may have written it."""
_MOST_LULLS_AWAITED = 15
_FIRST_RETRY_SECONDS = 0.1
_LONGEST_RETRY_SECONDS = 5.0


class Controller:
    def __init__(self, broker: Broker, writer: Writer) -> None:
        self._broker = broker
        self._writer = writer
        self._running: dict[Key, asyncio.Task[None]] = {}
        self._lanes = Lanes()
        self._in_slow_lane: set[Key] = set()
        self._news = asyncio.Event()
        self._stirred = asyncio.Event()

    def poke(self) -> None:
        """Says that the ledger or the broker has news."""
        self._news.set()
        self._stirred.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._tick())
            tasks.create_task(self._catch_up())
            while True:
                await self._news.wait()
                self._news.clear()
                self._broker.settle(time.time())
                for key in self._broker.take_work():
                    if key in self._in_slow_lane and not self._broker.only_waits(key):
                        self._in_slow_lane.remove(key)
                        self._running.pop(key).cancel()
                    if key not in self._running:
                        self._running[key] = tasks.create_task(self._reconcile(key))

    async def _catch_up(self) -> None:
        while True:
            await self._stirred.wait()
            await asyncio.sleep(_BREATH_SECONDS)
            if not self._broker.catch_up(time.time()):
                self._stirred.clear()
            self._news.set()

    async def _tick(self) -> None:
        while True:
            self._broker.tick(time.time())
            self.poke()
            await asyncio.sleep(1)

    async def _reconcile(self, key: Key) -> None:
        delay, done = _FIRST_RETRY_SECONDS, None
        while True:
            if isinstance(key, NodeKey):
                is_busy = isinstance(done, SetNodeStatus) or len(self._running) > _BURST
                await asyncio.sleep(_NODE_WRITE_SECONDS[is_busy])
            elif isinstance(key, QuotaKey):
                await self._lull(key)
            try:
                if only_explains := self._broker.only_waits(key):
                    self._in_slow_lane.add(key)
                async with self._lanes.turn("" if isinstance(key, NodeKey) else key.namespace, only_explains):
                    self._in_slow_lane.discard(key)
                    step = self._plan(key)
                    if step is None:
                        # With no await since planning, no news for this key can have slipped by.
                        del self._running[key]
                        return
                    await self._writer.perform(step)
                if step != done:
                    delay, done = _FIRST_RETRY_SECONDS, step
                    continue
                log.warning("%s: a step had no effect: %s", key, step)
            except ApiError as error:
                log.warning("%s: %s", key, error)
            except Exception:
                log.exception("%s: cannot be reconciled", key)  # One odd object must not stop all the others.
            finally:
                self.poke()
            await asyncio.sleep(delay)
            delay = min(2 * delay, _LONGEST_RETRY_SECONDS)

    async def _lull(self, key: QuotaKey) -> None:
        """If the quota also counts CPUs or pods, the API server writes its status for each new pod.

        It refuses that pod after four conflicts in a row, so we keep out of the way of a burst.
        """
        statuses = self._broker.ledger.quota_statuses
        for _ in range(_MOST_LULLS_AWAITED):
            if (before := statuses.get(key)) is None:
                return
            await asyncio.sleep(_QUOTA_LULL_SECONDS)
            if statuses.get(key) == before:
                return

    def _plan(self, key: Key) -> Step | None:
        now = time.time()
        self._broker.settle(now)
        return plan.next_step(self._broker, key, now)

"""Runs the reconcilers: one task per key that has work, one step at a time."""

import asyncio
import logging
import time

from gpuslice_kube.client import ApiError
from gpuslice_operator.claims.broker import Broker
from gpuslice_operator.ledger.keys import Key, NodeKey
from gpuslice_operator.reconcilers import plan
from gpuslice_operator.reconcilers.steps import SetNodeStatus, Step
from gpuslice_operator.service.writer import Writer

log = logging.getLogger(__name__)

_CONCURRENT_WRITES = 32
_NODE_WRITE_SECONDS = (0.25, 2.0)
"""Before a write to a GPUNode, and between two. A burst then costs it a few writes, not one a pod."""
_BURST = 4
"""With more keys than this in work, the first write waits the longer time too."""
_FIRST_RETRY_SECONDS = 0.1
_LONGEST_RETRY_SECONDS = 5.0


class Controller:
    def __init__(self, broker: Broker, writer: Writer) -> None:
        self._broker = broker
        self._writer = writer
        self._running: dict[Key, asyncio.Task[None]] = {}
        self._write_slots = asyncio.Semaphore(_CONCURRENT_WRITES)
        self._news = asyncio.Event()

    def poke(self) -> None:
        """Says that the ledger or the broker has news."""
        self._news.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._tick())
            while True:
                await self._news.wait()
                self._news.clear()
                self._broker.settle(time.time())
                for key in self._broker.take_work() - self._running.keys():
                    self._running[key] = tasks.create_task(self._reconcile(key))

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
            try:
                async with self._write_slots:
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

    def _plan(self, key: Key) -> Step | None:
        now = time.time()
        self._broker.settle(now)
        return plan.next_step(self._broker, key, now)

"""The writer as the running operator has it: it writes only while it leads, and tells of what it wrote."""

import asyncio
import time
from datetime import datetime
from functools import partial

from gpuslice_crds.allocation import GPUAllocation
from gpuslice_kube.client import ApiError, Client
from gpuslice_kube.events import Recorder
from gpuslice_operator.ledger.keys import PodKey, key_of
from gpuslice_operator.ledger.ledger import Ledger
from gpuslice_operator.reconcilers import steps
from gpuslice_operator.service import events, metrics
from gpuslice_operator.service.leadership import Leadership
from gpuslice_operator.service.writer import Writer


class LeaderWriter(Writer):
    def __init__(self, client: Client, ledger: Ledger, leadership: Leadership, recorder: Recorder) -> None:
        super().__init__(client, ledger, pause=partial(asyncio.sleep, 1), record=recorder.record)
        self._leadership = leadership
        self._recorder = recorder

    async def perform(self, step: steps.Step) -> None:
        if not self._leadership.leads:
            await self._leadership.assured()
        node = self._ledger.gpu_nodes.get(step.node) if isinstance(step, steps.SetNodeStatus) else None
        try:
            with metrics.WRITE_SECONDS.labels(type(step).__name__).time():
                await super().perform(step)
        except ApiError:
            metrics.WRITE_ERRORS.inc()
            raise
        if isinstance(step, steps.SetStatus):
            after = self._ledger.allocations.get(key_of(step.allocation))
            if after and after.status == step.status:  # Otherwise the write met a conflict.
                self._tell(step.allocation, after)
        elif node and (node_after := self._ledger.gpu_nodes.get(node.metadata.name)):
            for event in events.about_node(node, node_after):
                self._recorder.record(event)

    def _tell(self, before: GPUAllocation, after: GPUAllocation) -> None:
        left_behind = events.about_pods_left_behind(before, after, self._ledger.gpu_nodes)
        for event in (*events.about_allocation(before, after), *left_behind):
            self._recorder.record(event)
        if after.bound and not before.bound:
            pod = self._ledger.pods.get(PodKey(after.metadata.namespace, after.pod_uid or ""))
            asked = datetime.fromisoformat(pod.created if pod else after.metadata.creation_timestamp)
            metrics.WAIT_SECONDS.observe(max(0, time.time() - asked.timestamp()))

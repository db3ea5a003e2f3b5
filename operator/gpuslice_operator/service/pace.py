"""Holds bindings back from a node whose kubelet has yet to take up the earlier ones.

A pod that waits here can still go elsewhere. One that waits for kubelet fails for good if the agent dies meanwhile.
"""

import asyncio
import time
from collections import OrderedDict
from contextlib import suppress

from gpuslice_operator.ledger.keys import PodKey
from gpuslice_operator.ledger.ledger import Ledger

LATE_SECONDS = 0.5
FORGOTTEN_SECONDS = 60.0
"""So that one pod whose status is never written does not block its node."""
_LONGEST_WAIT_SECONDS = 10.0
"""Less than a hold lasts."""
_POLL_SECONDS = 0.05


class Pace:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._bound_at: OrderedDict[PodKey, float] = OrderedDict()

    def note_binding(self, key: PodKey, now: float) -> None:
        self._bound_at[key] = now
        while next(iter(self._bound_at.values())) < now - FORGOTTEN_SECONDS:
            self._bound_at.popitem(last=False)

    def lag_seconds(self, node: str, now: float) -> float:
        """How long the node's kubelet has been late with a pod of ours; 0 if it is not."""
        record = self._ledger.nodes.get(node)
        pods = self._ledger.device_pods_on[node] if record and record.has_kubelet else ()
        ages = (now - self._bound_at.get(pod.key, now) for pod in pods if not (pod.taken_up or pod.deleting))
        return max((age for age in ages if LATE_SECONDS < age < FORGOTTEN_SECONDS), default=0)

    async def wait_for_kubelet(self, node: str) -> float:
        """Returns the lag that remains."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_LONGEST_WAIT_SECONDS):
                while self.lag_seconds(node, time.time()):
                    await asyncio.sleep(_POLL_SECONDS)
                return 0
        return self.lag_seconds(node, time.time())

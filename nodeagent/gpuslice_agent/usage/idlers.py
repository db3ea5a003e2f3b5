"""Finds the pods that have reached the idle timeout which the operator has put into their allocations."""

import asyncio
import time
from collections.abc import Callable, Mapping

from gpuslice_agent.cluster import Cluster
from gpuslice_agent.usage.quiet import Quiet
from gpuslice_crds.base import timestamp
from gpuslice_crds.node import IdlePod

_LOOK_SECONDS = 2.0


class Idlers:
    def __init__(self, cluster: Cluster, quiet: Quiet, on_change: Callable[[], None]) -> None:
        self.pods: tuple[IdlePod, ...] = ()
        self._cluster = cluster
        self._quiet = quiet
        self._on_change = on_change

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            timeouts = {
                each.pod_uid: seconds
                for each in self._cluster.allocations.by_uid.values()
                if (seconds := each.status.idle_timeout_seconds) and each.pod_uid
            }
            if (found := self._past(timeouts) if timeouts else ()) != self.pods:
                self.pods = found
                self._on_change()

    def _past(self, timeouts: Mapping[str, int]) -> tuple[IdlePod, ...]:
        quiet, known = self._quiet.seconds_by_pod(time.monotonic()), {each.pod_uid: each.since for each in self.pods}
        return tuple(
            IdlePod(pod_uid=uid, seconds=seconds, since=known.get(uid) or timestamp(time.time() - quiet[uid]))
            for uid, seconds in sorted(timeouts.items())
            if quiet.get(uid, 0) >= seconds
        )

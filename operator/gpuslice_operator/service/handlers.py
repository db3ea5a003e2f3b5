"""The kopf handlers that reconcile our two resources, and those that follow what decisions about them depend on.

Each records the object and wakes the leader's controller, which runs the reconciler of every key that the change
concerns, with retries: one event can free room for many other objects. They are all `on.event`, because kopf's other
handlers write annotations and finalizers into what they watch.

Pods have a direct watch, since every change of every pod in the cluster would otherwise cost a kopf task.
"""

from collections.abc import Callable
from typing import Any

import kopf

from gpuslice_crds import names
from gpuslice_crds.base import Json
from gpuslice_kube import kinds
from gpuslice_kube.kinds import Kind


def register(registry: kopf.OperatorRegistry, record: Callable[[Kind, Json], None]) -> None:
    @kopf.on.event(names.GROUP, names.VERSION, kinds.GPU_NODES.plural, registry=registry)
    async def reconcile_gpu_node(**call: Any) -> None:
        """Leads to `reconcilers.nodes`: what the Node advertises, and the sums in the status."""
        record(kinds.GPU_NODES, call["event"])

    @kopf.on.event(names.GROUP, names.VERSION, kinds.ALLOCATIONS.plural, registry=registry)
    async def reconcile_gpu_allocation(**call: Any) -> None:
        """Leads to `reconcilers.reservations` for a declared one, and to `reconcilers.pods` for a pod's own."""
        record(kinds.ALLOCATIONS, call["event"])

    async def follow(**call: Any) -> None:
        record(call["param"], call["event"])

    for kind in (kinds.NODES, kinds.NAMESPACES, kinds.QUOTAS, kinds.PRIORITY_CLASSES):
        kopf.on.event(kind.group, kind.version, kind.plural, id=kind.plural, param=kind, registry=registry)(follow)


class NoDiffs(kopf.DiffBaseStorage):
    """No handler here asks what has changed, and kopf would copy the whole object at each event to find out."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        pass

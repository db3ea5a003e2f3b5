"""An API server's storage rules in memory, so that a property test can choose the order of every event and reply.

The same writes meet the real API server in tests/cluster and tests/e2e.
"""

import copy
import itertools
import types

from gpuslice_kube import kinds
from gpuslice_kube.client import ApiError

_KINDS = {kind.plural: kind for kind in (kinds.PODS, kinds.NODES, kinds.ALLOCATIONS, kinds.GPU_NODES, kinds.QUOTAS)}


TERMINATING = {"deletionTimestamp": "now", "finalizers": ["kubelet"]}


@types.coroutine
def pause():
    """Hands control back to the test."""
    yield


class ModelApi:
    def __init__(self):
        self.objects = {kind: {} for kind in _KINDS.values()}
        self.events = []
        """Not yet delivered: (kind, deleted, object)."""
        self.version = 0
        self.writes = 0
        self.evicted = []
        self.trouble = lambda: None
        """Decides whether a call is lost on its way "there", or its reply on the way "back"."""
        self._uids = itertools.count()

    def put(self, kind, body):
        metadata = body["metadata"]
        if self.objects[kind].get(metadata["name"]) == body:
            return copy.deepcopy(body)
        self.version += 1
        metadata.setdefault("uid", f"{next(self._uids):08x}")
        metadata.setdefault("creationTimestamp", f"{self.version:08}")
        metadata.setdefault("generation", 1)
        metadata["resourceVersion"] = str(self.version)
        gone = "deletionTimestamp" in metadata and not metadata.get("finalizers")
        self.objects[kind][metadata["name"]] = copy.deepcopy(body)
        if gone:
            del self.objects[kind][metadata["name"]]
        self.events.append((kind, gone, copy.deepcopy(body)))
        return copy.deepcopy(body)

    def edit(self, kind, name, patch):
        return self.put(kind, _merged(self.objects[kind][name], patch))

    def remove(self, kind, name):
        gone = {"deletionTimestamp": "now"} | ({"finalizers": None} if kind == kinds.PODS else {})
        return self.edit(kind, name, {"metadata": gone})

    # What the operator's writer calls.

    async def get(self, path):
        kind, name = _locate(path)
        return await self._call(lambda: copy.deepcopy(self.objects[kind].get(name)))

    async def pages(self, path):
        yield {"items": []}  # Only disruption budgets are listed, and there are none.

    async def create(self, path, body):
        def evict():
            found = self.objects[kinds.PODS].get(body["metadata"]["name"])
            if found is None or found["metadata"]["uid"] != body["deleteOptions"]["preconditions"]["uid"]:
                raise ApiError(404, "not found")
            if "dryRun" not in body["deleteOptions"]:
                self.evicted.append(copy.deepcopy(found))
                self.edit(kinds.PODS, found["metadata"]["name"], {"metadata": TERMINATING})

        def create():
            if body["metadata"]["name"] in self.objects[kinds.ALLOCATIONS]:
                raise ApiError(409, "already exists")
            return self.put(kinds.ALLOCATIONS, copy.deepcopy(body) | {"status": {}})

        return await self._call(evict if path.endswith("/eviction") else create)

    async def replace(self, path, body):
        return await self._change(path, body["metadata"], lambda old: old | {"status": body["status"]})

    async def patch(self, path, body):
        return await self._change(path, body.get("metadata", {}), lambda old: _merged(old, body))

    async def delete(self, path, *, uid):
        return await self._change(
            path, {"uid": uid}, lambda old: _merged(old, {"metadata": {"deletionTimestamp": "now"}})
        )

    async def apply(self, path, body, *, manager):
        def applied(old):
            conditions = {each["type"]: each for each in old["status"]["conditions"] + body["status"]["conditions"]}
            return _merged(old, {"status": body["status"] | {"conditions": list(conditions.values())}})

        return await self._change(path, {}, applied)

    async def _change(self, path, preconditions, change):
        kind, name = _locate(path)

        def write():
            old = copy.deepcopy(self.objects[kind].get(name))
            if old is None:
                raise ApiError(404, "not found")
            if any(
                preconditions.get(key, old["metadata"][key]) != old["metadata"][key]
                for key in ("uid", "resourceVersion")
            ):
                raise ApiError(409, "conflict")
            self.writes += 1
            new = self.put(kind, change(old))
            # As the real one does, it answers the write that ends an object with the version from before.
            return new if name in self.objects[kind] else old

        return await self._call(write)

    async def _call(self, effect):
        await pause()
        trouble = self.trouble()
        if trouble == "there":
            raise ApiError(None, "timed out")
        reply = effect()
        await pause()
        if trouble == "back":
            raise ApiError(None, "timed out")
        return reply


def _locate(path):
    parts = path.split("/")
    at = next(at for at, part in enumerate(parts) if part in _KINDS)
    return _KINDS[parts[at]], parts[at + 1]


def _merged(old, patch):
    new = copy.deepcopy(old)
    for key, value in patch.items():
        if value is None:
            new.pop(key, None)
        else:
            new[key] = _merged(new.get(key, {}), value) if isinstance(value, dict) else value
    return new

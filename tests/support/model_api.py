"""An API server's storage rules in memory, so that a property test can choose the order of every event and reply.

The same writes meet the real API server in tests/cluster and tests/e2e.
"""

import itertools
import pickle
import types

from gpuslice_kube import kinds
from gpuslice_kube.client import ApiError

_SERVED = (kinds.PODS, kinds.NODES, kinds.ALLOCATIONS, kinds.GPU_NODES, kinds.QUOTAS, kinds.PRIORITY_CLASSES)
_ALSO = (kinds.NAMESPACES, kinds.DEPLOYMENTS, kinds.STATEFUL_SETS, kinds.CLAIMS, kinds.DEVICE_CLASSES)
_KINDS = {kind.plural: kind for kind in (*_SERVED, *_ALSO)}
HOME = "team"
TERMINATING = {"deletionTimestamp": "now", "finalizers": ["kubelet"]}


@types.coroutine
def pause(path=""):
    """Hands control back to the test."""
    yield


def name_of(body):
    """What an object is filed under: its name, after its namespace unless that is HOME."""
    return _qualified(body["metadata"].get("namespace", HOME), body["metadata"]["name"])


class ModelApi:
    def __init__(self):
        self.objects = {kind: {} for kind in _KINDS.values()}
        self.events = []
        """Not yet delivered: (kind, deleted, object)."""
        self.version = 0
        self.writes = 0
        self.evicted = []
        self.shielded = set()
        """The pods whose eviction is refused."""
        self.trouble = lambda: None
        """Decides whether a call is lost on its way "there", or its reply on the way "back"."""
        self.pause = pause
        self.on_eviction = lambda uid: None
        """Is told of the pod as the call is made, whatever becomes of it."""
        self._uids = itertools.count()

    def put(self, kind, body):
        metadata, name = body["metadata"], name_of(body)
        if self.objects[kind].get(name) == body:
            return _copy(body)
        self.version += 1
        metadata.setdefault("uid", f"{next(self._uids):08x}")
        metadata.setdefault("creationTimestamp", f"{self.version:08}")
        metadata.setdefault("generation", 1)
        metadata["resourceVersion"] = str(self.version)
        gone = "deletionTimestamp" in metadata and not metadata.get("finalizers")
        self.objects[kind][name] = _copy(body)
        if gone:
            del self.objects[kind][name]
        self.events.append((kind, gone, _copy(body)))
        return _copy(body)

    def edit(self, kind, name, patch):
        return self.put(kind, _merged(self.objects[kind][name], patch))

    def remove(self, kind, name):
        gone = {"deletionTimestamp": "now"} | ({"finalizers": None} if kind == kinds.PODS else {})
        return self.edit(kind, name, {"metadata": gone})

    # What the operator's writer calls.

    async def get(self, path):
        kind, name = _locate(path)
        return await self._call(path, lambda: _copy(self.objects[kind].get(name)))

    async def pages(self, path):
        yield {"items": []}  # Only disruption budgets are listed, and there are none.

    async def create(self, path, body):
        if path.endswith("/eviction"):
            return await self._evict(path, body["deleteOptions"])
        if path.endswith("/binding"):
            return await self._call(path, lambda: self._bind(_locate(path)[1], body))

        def create():
            assert path == kinds.ALLOCATIONS.path(body["metadata"]["namespace"])
            if name_of(body) in self.objects[kinds.ALLOCATIONS]:
                raise ApiError(409, "already exists")
            return self.put(kinds.ALLOCATIONS, _copy(body) | {"status": {}})

        return await self._call(path, create)

    async def _evict(self, path, options):
        _, name = _locate(path)

        def evict():
            found = self._pod(name, uid)
            if name in self.shielded:
                raise ApiError(429, "a disruption budget forbids it")
            if "dryRun" not in options:
                self.evicted.append(_copy(found))
                self.edit(
                    kinds.PODS, name, {"status": {"conditions": [{"type": "DisruptionTarget", "status": "True"}]}}
                )
                self.edit(kinds.PODS, name, {"metadata": TERMINATING})

        uid = options["preconditions"]["uid"]
        if "dryRun" not in options:
            self.on_eviction(uid)
        return await self._call(path, evict)

    def _bind(self, name, binding):
        if self._pod(name, binding["metadata"]["uid"])["spec"].get("nodeName"):
            raise ApiError(409, "already bound")
        return self.edit(kinds.PODS, name, {"spec": {"nodeName": binding["target"]["name"]}})

    def _pod(self, name, uid):
        found = self.objects[kinds.PODS].get(name)
        if found is None or found["metadata"]["uid"] != uid:
            raise ApiError(404, "not found")
        return found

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
            old = _copy(self.objects[kind].get(name))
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

        return await self._call(path, write)

    async def _call(self, path, effect):
        await self.pause(path)
        trouble = self.trouble()
        if trouble == "there":
            raise ApiError(None, "timed out")
        reply = effect()
        await self.pause(path)
        if trouble == "back":
            raise ApiError(None, "timed out")
        return reply


def _copy(body):
    """Several times as fast as deepcopy."""
    return pickle.loads(pickle.dumps(body))


def _locate(path):
    parts = path.split("/")
    at = max(at for at, part in enumerate(parts) if part in _KINDS)
    return _KINDS[parts[at]], _qualified(parts[at - 1] if parts[at - 2] == "namespaces" else HOME, parts[at + 1])


def _qualified(namespace, name):
    return name if namespace == HOME else f"{namespace}/{name}"


def _merged(old, patch):
    new = _copy(old)
    for key, value in patch.items():
        if value is None:
            new.pop(key, None)
        else:
            new[key] = _merged(new.get(key, {}), value) if isinstance(value, dict) else value
    return new

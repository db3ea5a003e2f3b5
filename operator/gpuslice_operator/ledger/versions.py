"""Tells news from old news.

An object reaches the ledger by watch, by listing, in the reply to a write and in the scheduler's calls, in no
fixed order. Only a higher resourceVersion counts, and what was deleted stays deleted.
"""

from collections.abc import Callable, Container
from typing import NamedTuple

from gpuslice_crds.base import Json


class Ref(NamedTuple):
    namespace: str
    name: str
    uid: str


def ref_of(body: Json) -> Ref:
    metadata = body["metadata"]
    return Ref(metadata.get("namespace", ""), metadata["name"], metadata["uid"])


class Versions:
    """The versions of one kind's objects. It passes on what is news."""

    def __init__(self, changed: Callable[[Json], None], removed: Callable[[Ref], None]) -> None:
        self._changed = changed
        self._removed = removed
        self._current: dict[tuple[str, str], tuple[Ref, int]] = {}
        self._gone: set[tuple[str, str]] = set()
        self._gone_earlier: set[tuple[str, str]] = set()

    def observe(self, body: Json) -> None:
        ref, version = ref_of(body), int(body["metadata"]["resourceVersion"])
        known, known_version = self._current.get(ref[:2], (ref, -1))
        if version <= known_version or self.is_gone(ref.namespace, ref.uid):
            return
        if known != ref:
            self.forget(known)  # Its name has a new owner, so it is gone even if we missed the event.
        self._changed(body)  # First, so that a copy which cannot be read does not hide a sound one.
        self._current[ref[:2]] = ref, version

    def forget(self, ref: Ref) -> None:
        self._gone.add((ref.namespace, ref.uid))
        if self.current(ref.namespace, ref.name) == ref:
            del self._current[ref[:2]]
            self._removed(ref)

    def sweep(self, listed_uids: Container[str], listing_version: int) -> None:
        """Forgets what a complete listing no longer has, unless we heard of it after that listing."""
        for ref, version in list(self._current.values()):
            if ref.uid not in listed_uids and version <= listing_version:
                self.forget(ref)

    def age(self) -> None:
        """Keeps the record of deletions from growing for ever. Each survives one call."""
        self._gone_earlier, self._gone = self._gone, set()

    def current(self, namespace: str, name: str) -> Ref | None:
        return self._current[namespace, name][0] if (namespace, name) in self._current else None

    def is_gone(self, namespace: str, uid: str) -> bool:
        return (namespace, uid) in self._gone or (namespace, uid) in self._gone_earlier

"""Reads a pod's annotations as people type them."""

import re

from gpuslice_crds import pods
from gpuslice_crds.allocation import MAX_NAME_LENGTH, MAX_NAMES
from gpuslice_crds.base import Json
from gpuslice_operator.dialects.request import BadRequest

_TRUE = ("true", "t", "1")
_FALSE = ("false", "f", "0", "")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


class Annotations:
    def __init__(self, pod: Json, root: str) -> None:
        self._values = pods.annotations(pod)
        self._root = root
        self._read: set[str] = set()

    def unread(self) -> list[str]:
        """Those that say something, and that no dialect has looked at."""
        return sorted(key for key, value in self._values.items() if value.strip() and key not in self._read)

    def has(self, key: str) -> bool:
        return key in self._values

    def path(self, key: str) -> str:
        return f"{self._root}metadata.annotations[{key}]"

    def text(self, key: str) -> str:
        self._read.add(key)
        return self._values.get(key, "").strip()

    def items(self, key: str) -> tuple[str, ...]:
        items = tuple(filter(None, (item.strip() for item in self.text(key).split(","))))
        if len(items) > MAX_NAMES or any(len(item) > MAX_NAME_LENGTH for item in items):
            limits = f"at most {MAX_NAMES} names of {MAX_NAME_LENGTH} characters, with commas between them"
            raise BadRequest(self.path(key), f"the list is too long; write {limits}")
        if odd := next(filter(_CONTROL.search, items), None):
            problem = f"{odd!r} has a control character; remove it, and put commas between the names"
            raise BadRequest(self.path(key), problem)
        return items

    def flag(self, key: str) -> bool:
        if self.text(key).lower() not in (*_TRUE, *_FALSE):
            raise BadRequest(self.path(key), f'{self.text(key)[:64]!r} is no boolean; write "true" or "false"')
        return self.text(key).lower() in _TRUE

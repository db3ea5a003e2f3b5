"""A dictionary with secondary indexes that cannot drift from it."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")
G = TypeVar("G", bound=Hashable)


class Index(Generic[G, V]):
    def __init__(self, groups_of: Callable[[V], Iterable[G | None]]) -> None:
        self._groups_of = groups_of
        self._groups: dict[G, dict[Hashable, V]] = {}

    def __getitem__(self, group: G) -> list[V]:
        return list(self._groups.get(group, {}).values())

    def __contains__(self, group: G) -> bool:
        return group in self._groups

    def __bool__(self) -> bool:
        return bool(self._groups)

    def count(self, group: G) -> int:
        return len(self._groups.get(group, ()))

    def groups(self) -> list[G]:
        return list(self._groups)

    def move(self, key: Hashable, old: V | None, new: V | None) -> None:
        for group in self._groups_in(old):
            del self._groups[group][key]
            if not self._groups[group]:
                del self._groups[group]
        if new is not None:
            for group in self._groups_in(new):
                self._groups.setdefault(group, {})[key] = new

    def _groups_in(self, value: V | None) -> set[G]:
        return set() if value is None else {group for group in self._groups_of(value) if group is not None}


class Table(Mapping[K, V]):
    def __init__(self) -> None:
        self._rows: dict[K, V] = {}
        self._indexes: list[Index[Any, V]] = []

    def index(self, groups_of: Callable[[V], Iterable[G | None]]) -> Index[G, V]:
        """Call it while the table is empty."""
        self._indexes.append(Index(groups_of))
        return self._indexes[-1]

    def copy(self) -> tuple["Table[K, V]", list[Index[Any, V]]]:
        """With its indexes, in the order in which they were made."""
        table: Table[K, V] = Table()
        table._rows = dict(self._rows)
        for index in self._indexes:
            table.index(index._groups_of)._groups = {group: dict(rows) for group, rows in index._groups.items()}
        return table, table._indexes

    def put(self, key: K, value: V | None) -> V | None:
        """Stores a row, or with None removes it. Returns the one before."""
        old = self._rows.pop(key, None)
        if value is not None:
            self._rows[key] = value
        for index in self._indexes:
            index.move(key, old, value)
        return old

    def __getitem__(self, key: K) -> V:
        return self._rows[key]

    def get(self, key: K, default: Any = None) -> V | None:  # type: ignore[override]
        return self._rows.get(key, default)  # Mapping's own goes through an exception, which is slow.

    def __contains__(self, key: object) -> bool:
        return key in self._rows

    def __iter__(self) -> Iterator[K]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

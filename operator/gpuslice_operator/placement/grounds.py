"""The grounds on which one holder is made to give way to another, with their numbers. See `ground_wording`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Outranked:
    priority: int


@dataclass(frozen=True)
class Unused:
    """A reservation that may be reclaimed."""

    priority: int


@dataclass(frozen=True)
class Idle:
    seconds: int
    since: str


@dataclass(frozen=True)
class Borrowed:
    """Its namespace is beyond its guarantee, and furthest in this key."""

    key: str
    is_memory: bool
    used: int
    guarantee: int


@dataclass(frozen=True)
class Stranded:
    """Its gang has lost members and finds no room for new ones, and neither does a gang that is ahead of it."""

    gang: str
    present: int
    size: int


@dataclass(frozen=True)
class WithItsGang:
    """Others of its gang must go, and the rest would be too few."""

    gang: str
    size: int


@dataclass(frozen=True)
class Moved:
    """Room is kept for its replacement."""

    node: str
    memory_mib: int


Ground = Outranked | Unused | Idle | Borrowed | Stranded | WithItsGang | Moved

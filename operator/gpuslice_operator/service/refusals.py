"""Our reason for refusing a pod, as it goes into the scheduler's message and comes out of it again."""

import re

from gpuslice_operator.placement.fleet import Why

_OPENING = "node(s) refused by gpuslice: "
_QUOTED = re.compile(rf"{re.escape(_OPENING)}(.*?) \[([A-Za-z]+)\](?:[,.]|$)")


def quote(why: Why) -> str:
    """The code also marks where our part ends, among the scheduler's own reasons."""
    return quotable(f"{_OPENING}{why.message} [{why.reason}]")


def found_in(message: str) -> Why | None:
    found = _QUOTED.search(message)
    return Why(found[2], found[1]) if found else None


def quotable(message: str) -> str:
    """The scheduler takes it as a format for its Event, and as it is for the condition, so no escape suits both."""
    return re.sub(r"(?<=\d)%", " percent", message).replace("%", "\N{FULLWIDTH PERCENT SIGN}")

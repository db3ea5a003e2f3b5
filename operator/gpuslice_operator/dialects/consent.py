"""What a pod, or its namespace, allows to be done to it for the sake of others."""

import re

from gpuslice_crds import names
from gpuslice_operator.dialects.annotations import Annotations
from gpuslice_operator.dialects.request import BadRequest

_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_PART = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) *([dhms]) *")
_SHORTEST, _LONGEST = 10, 365 * _SECONDS["d"]
"""The agent needs some readings to tell."""


def idle_timeout(annotations: Annotations) -> int | None:
    """In seconds."""
    if not (text := annotations.text(names.IDLE_TIMEOUT)):
        return None
    seconds = sum(float(amount) * _SECONDS[unit] for amount, unit in _PART.findall(text[:64].lower()))
    if len(text) > 64 or _PART.sub("", text.lower()) or not _SHORTEST <= seconds <= _LONGEST:
        problem = f"{text[:64]!r} is no time from 10s to 365d; write it with one of the units d, h, m or s, such as 2h"
        raise BadRequest(annotations.path(names.IDLE_TIMEOUT), problem)
    return round(seconds)


def is_movable(annotations: Annotations) -> bool:
    return not annotations.text(names.MOVABLE) or annotations.flag(names.MOVABLE)

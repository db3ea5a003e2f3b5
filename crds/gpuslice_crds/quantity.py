"""Kubernetes quantities, read exactly, and the limits on what may be asked for."""

import math
import re
from fractions import Fraction
from functools import lru_cache

MIB = 2**20

MIN_MEMORY_MIB = 100
"""Too small for a CUDA context. It catches `3000m`, which Kubernetes hands to a webhook as `3`."""
MAX_MEMORY_MIB = 4 * 2**20
MAX_COUNT = 64
MAX_DEVICE_CONTAINERS = 32
MAX_COMPUTE = 100

_SUFFIXES = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)},
    **{f"{prefix}i": Fraction(1024) ** power for power, prefix in enumerate("KMGTPE", 1)},
}
_QUANTITY = re.compile(r"([+-]?(?:\d{1,40}\.?\d{0,40}|\.\d{1,40}))(?:[eE]([+-]?\d{1,2})|([a-zA-Z]{0,2}))", re.A)


@lru_cache(maxsize=4096)
def parse(text: str | int) -> Fraction:
    """The value of a quantity such as `3k` or `4Gi`; ValueError if it is not one."""
    match = _QUANTITY.fullmatch(str(text))
    if match is None or (match[3] or "") not in _SUFFIXES:
        raise ValueError(f"{text!r} is not a Kubernetes quantity")
    scale = Fraction(10) ** int(match[2]) if match[2] else _SUFFIXES[match[3]]
    return Fraction(match[1]) * scale


def parse_int(text: str | int) -> int:
    return math.ceil(parse(text))


def bytes_to_mib(size: Fraction) -> int:
    """Rounds up, so that nobody gets less than they asked for."""
    return math.ceil(size / MIB)

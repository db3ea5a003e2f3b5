"""NVIDIA's own headers, from its wheels, and our table of hooks."""

import re
from importlib.metadata import distribution
from pathlib import Path
from typing import NamedTuple

from nodeagent.limiter.hatch_build import SOURCES

INCLUDE = Path(
    next(path for path in distribution("nvidia-cuda-runtime").files if path.name == "cuda.h").locate()
).parent


class Hook(NamedTuple):
    name: str
    base: str
    since: int

    @property
    def per_thread(self):
        return self.name.endswith("_ptsz")


def hooks():
    rows = re.findall(r"X\((cu\w+), (cu\w+), (\d+),", (SOURCES / "driver.h").read_text())
    return [Hook(name, base, int(since)) for name, base, since in rows]


def signatures():
    """Every signature that the driver has: its base name, its version, and whether it is a per-thread twin."""
    rows = re.findall(r"\*PFN_(cu\w+?)_v(\d+)(_ptsz)?\)", (INCLUDE / "cudaTypedefs.h").read_text())
    return {(base, int(since), bool(twin)) for base, since, twin in rows}

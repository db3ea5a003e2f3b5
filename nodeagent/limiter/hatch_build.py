"""Compiles the limiter into the agent's package whenever a wheel is built. `python hatch_build.py` does so by hand.

CC names the compiler. CFLAGS adds to its options.
"""

import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

SOURCES = Path(__file__).parent
LIBRARY = SOURCES.parent / "gpuslice_agent/limits/libgpuslice.so"

_LANGUAGE = ["-std=gnu11", "-D_GNU_SOURCE", "-O2", "-fPIC", "-fvisibility=hidden"]
_WARNINGS = ["-Wall", "-Wextra", "-Wshadow", "-Werror"]
# Symbolic, because our hooks' addresses must be ours, whoever else has the name.
_LINKING = ["-shared", "-Wl,-Bsymbolic,-z,now,-z,relro,-z,defs"]


def compiler() -> list[str]:
    command = shlex.split(os.environ.get("CC") or "cc")
    if not shutil.which(command[0]):
        raise SystemExit(f"gpuslice's limiter needs a C compiler, and {command[0]} is missing; install gcc, or set CC")
    return command


def build(library: Path, options: Sequence[str] = ()) -> None:
    # Under another name first, since a running process may have the old file mapped.
    fresh = library.with_suffix(f".{os.getpid()}.tmp")
    sources = sorted(SOURCES.glob("*.c"))
    subprocess.run([*compiler(), *_LANGUAGE, *_WARNINGS, *options, *sources, *_LINKING, "-o", fresh], check=True)
    fresh.replace(library)


def _build_for_the_package(library: Path) -> None:
    build(library, shlex.split(os.environ.get("CFLAGS", "")))


def get_build_hook() -> type:
    from hatchling.builders.hooks.plugin.interface import BuildHookInterface

    class LimiterHook(BuildHookInterface):  # type: ignore[type-arg]
        def initialize(self, version: str, build_data: dict[str, Any]) -> None:
            # Elsewhere the wheel is still good for the command line and the operator.
            if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"):
                return
            if version == "editable":
                _build_for_the_package(LIBRARY)
                return
            # Outside the checkout, whose own library may be for another machine than this wheel.
            self._scratch = tempfile.TemporaryDirectory()
            library = Path(self._scratch.name, LIBRARY.name)
            _build_for_the_package(library)
            target = subprocess.check_output([*compiler(), "-dumpmachine"], text=True).partition("-")[0]
            build_data["force_include"][str(library)] = str(LIBRARY.relative_to(SOURCES.parent))
            build_data |= {"pure_python": False, "tag": f"py3-none-linux_{target}"}

    return LimiterHook


if __name__ == "__main__":
    _build_for_the_package(LIBRARY)

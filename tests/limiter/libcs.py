"""Other systems' C libraries, fetched once into the user's cache, and a program built against each."""

import asyncio
import platform
import subprocess
from dataclasses import dataclass
from pathlib import Path

from gpuslice_sandbox import binaries
from nodeagent.limiter import hatch_build

_SOURCE = Path(__file__).with_name("hello.c")


@dataclass(frozen=True)
class Libc:
    options: list[str]
    """What makes the compiler build against it, for the program to run where it lies."""
    files: list[Path]
    """What the program then needs."""

    def compile(self, source, output, *options):
        subprocess.run([*hatch_build.compiler(), "-w", source, *self.options, *options, "-o", output], check=True)
        return output

    def hello(self, folder):
        return self.compile(_SOURCE, folder / "hello")


def glibc(version):
    package = {"x86_64": "sysroot_linux-64", "aarch64": "sysroot_linux-aarch64"}[platform.machine()]
    programs = asyncio.run(binaries.from_conda_forge(f"glibc-{version}", [f"{package}={version}"], print))
    root = next(programs.parent.glob("*-conda-linux-gnu/sysroot"))
    loader = next(root.glob("lib64/ld-linux-*"))
    folders = [f"-{option}{root}/{folder}" for option in "BL" for folder in ("usr/lib64", "lib64")]
    linking = f"-Wl,--dynamic-linker={loader},--disable-new-dtags,-rpath={root}/lib64"
    return Libc([f"--sysroot={root}", *folders, linking], [loader, root / "lib64/libc.so.6"])


def musl():
    prefix = binaries.cache() / "musl"
    with binaries.filling(prefix) as empty:
        if empty:
            binaries.unpack_debian_package("musl", prefix)
    library = next(prefix.rglob("libc.so"))  # It is its own loader.
    return Libc(["-nodefaultlibs", str(library), f"-Wl,--dynamic-linker={library}"], [library])


def static():
    return Libc(["-static"], [])

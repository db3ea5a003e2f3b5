"""The limiter and the simulated driver against NVIDIA's headers, and the library that ships against old systems."""

import re
import subprocess
from pathlib import Path

import pytest

from gpuslice_agent.limits.limiter import BUILD
from gpuslice_sandbox import hardware
from nodeagent.limiter import hatch_build
from tests.limiter import headers

SIMULATED = Path(hardware.__file__).with_name("drivers")
SOURCES = [
    *hatch_build.SOURCES.glob("*.c"),
    *SIMULATED.glob("cuda*.c"),
    *SIMULATED.glob("nvml*.c"),
    SIMULATED / "use_gpu.c",
]

NVIDIAS = [
    f"-I{headers.INCLUDE}",
    "-D__CUDA_API_VERSION_INTERNAL",  # Declares every signature under its exported name.
    "-DNVML_NO_UNVERSIONED_FUNC_DEFS",
    "-DCUDA_ENABLE_DEPRECATED",
    "-includecuda.h",
    "-includenvml.h",
    "-DGPUSLICE_CUDA_API_H",  # These two empty our own headers.
    "-DGPUSLICE_NVML_API_H",
]


def machine_code(source, options):
    command = [*hatch_build.compiler(), "-std=gnu11", "-D_GNU_SOURCE", "-O0", "-Werror", *options, "-S", "-o-", source]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return re.sub(r"\.L[A-Z]*\d+|\.\d+\b", "", result.stdout).splitlines()


@pytest.mark.parametrize("source", sorted(SOURCES), ids=lambda path: f"{path.parent.name}/{path.name}")
def test_nvidias_headers_give_the_same_machine_code_as_ours(source):
    """A wrong prototype fails to compile, and a wrong constant, offset or size changes the code."""
    assert machine_code(source, []) == machine_code(source, NVIDIAS)


def test_each_hooked_name_has_a_hook_for_every_signature_since_its_first():
    ours = {(hook.base, hook.since, hook.per_thread) for hook in headers.hooks()}
    first = {base: min(since for name, since, _ in ours if name == base) for base, _, _ in ours}
    # Those before the first take 32-bit sizes, which no 64-bit program uses.
    assert ours == {each for each in headers.signatures() if each[1] >= first.get(each[0], float("inf"))}


def test_every_function_that_launches_or_allocates_is_hooked_or_known_to_need_none():
    on_the_host_or_harmless = {"cuLaunchHostFunc", "cuMemAllocHost", "cuMemFreeHost"}
    named = {base for base, _, _ in headers.signatures() if re.match("cu(Launch|GraphLaunch|MemAlloc|MemFree)", base)}
    assert named - {hook.base for hook in headers.hooks()} == on_the_host_or_harmless


def test_the_shipped_library_needs_only_libc_and_none_newer_than_2_17():
    listing = subprocess.check_output(["objdump", "--private-headers", "--dynamic-syms", BUILD], text=True)
    assert {name for name in re.findall(r"NEEDED +(\S+)", listing) if not name.startswith("ld-")} == {"libc.so.6"}
    assert max(tuple(map(int, each.split("."))) for each in re.findall(r"GLIBC_(\S*\d)", listing)) <= (2, 17)
    assert "GLIBC_PRIVATE" not in listing

    exported = {line.split()[-1] for line in listing.splitlines() if " .text" in line and " g " in line}
    nvml = {"nvmlDeviceGetMemoryInfo", "nvmlDeviceGetMemoryInfo_v2"}
    assert exported == {hook.name for hook in headers.hooks()} | nvml | {"dlsym"}

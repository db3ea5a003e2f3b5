"""The library that ships, in programs of the oldest and newest glibc."""

from pathlib import Path

import pytest

from gpuslice_agent.limits.limiter import BUILD
from gpuslice_sandbox import hardware
from tests.limiter import libcs
from tests.limiter import rig as rigs

VERSIONS = ["2.17", "2.39"]


@pytest.fixture
def build():
    return rigs.Build(BUILD)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_program_with_no_driver_runs_undisturbed(rig, tmp_path, version):
    rig.env.pop("LD_LIBRARY_PATH")
    program = rig.slice(2048).start([libcs.glibc(version).hello(tmp_path), "hold"])

    assert program.line() == "hello"
    maps = Path(f"/proc/{program.process.pid}/maps").read_text()
    assert (f"glibc-{version}" in maps, "libgpuslice.so" in maps, program.errors) == (True, True, "")


@pytest.mark.parametrize("version", VERSIONS)
def test_the_limit_holds(tmp_path, build, version):
    # The kernel has these locks, though the oldest headers do not.
    locks = ["-DF_OFD_GETLK=36", "-DF_OFD_SETLK=37", "-DF_OFD_SETLKW=38"]
    hardware.build_drivers(tmp_path, ["-w", *locks, *libcs.glibc(version).options])
    with rigs.Rig(tmp_path, rigs.simulated(tmp_path, tmp_path), build) as rig:
        program = rig.slice(2048).use_gpu("fill=256", "hold")
        assert (program.line(), program.errors) == ("fill=256: 7 blocks", "")
        assert f"glibc-{version}" in Path(f"/proc/{program.process.pid}/maps").read_text()


def test_a_module_can_use_dlsym_in_an_old_program_that_has_no_libdl(rig, tmp_path):
    old, source = libcs.glibc("2.17"), Path(__file__).with_name("next_probe.c")
    module = old.compile(source, tmp_path / "module.so", "-D_GNU_SOURCE", "-shared", "-fPIC", "-ldl")
    assert rig.slice(2048).start([old.hello(tmp_path), module]).finish() == ["hello"]

"""The limiter on a real NVIDIA GPU, with no cluster and no root: `make test-gpu`.

They use the first card, which should be otherwise idle and have 12 GiB. Run them on the host, or in a container that
shares its PID namespace. GPUSLICE_SIMULATE=1 runs them on the simulated driver instead, which checks only the tests.
"""

import ctypes
import os
import subprocess
from pathlib import Path

import pytest

from gpuslice_agent.limits.limiter import BUILD
from gpuslice_agent.vendors.nvidia import Nvidia
from gpuslice_agent.vendors.nvidia_driver import DriverFiles
from gpuslice_agent.vendors.nvidia_toolkit import Toolkit
from gpuslice_agent.vendors.vendor import DriverUnavailable
from gpuslice_sandbox import hardware
from nodeagent.limiter import hatch_build
from tests.limiter import rig as rigs

SIMULATE = os.environ.get("GPUSLICE_SIMULATE") == "1"


def loaded(library):
    """Its path. The linker looks in fewer folders than the loader, and misses /usr/local/nvidia."""
    ctypes.CDLL(library)
    mapped = (line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines())
    return next(path for path in mapped if Path(path).name.startswith(library.removesuffix(".1")))


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("gpu")


@pytest.fixture(scope="session")
def simulated(folder):
    if not SIMULATE:
        return None
    (folder / "usr/lib").mkdir(parents=True)
    hardware.build_drivers(folder / "usr/lib")
    machine = rigs.simulated(folder, folder / "usr/lib")
    if os.geteuid() == 0:  # Only root can make device nodes.
        hardware.Hardware(folder).write_toolkit_spec(folder / "usr/lib")
    os.environ["SIMULATED_DRIVER"] = machine.env["SIMULATED_DRIVER"]
    return machine


@pytest.fixture(scope="session")
def nvidia(folder, simulated):
    """The agent's own reader."""
    driver = DriverFiles(configured_root=folder if simulated else None)
    vendor = Nvidia(Path("/sys"), driver, Toolkit([], driver))
    try:
        vendor.read()
    except DriverUnavailable as error:
        pytest.exit(f"these tests need an NVIDIA GPU and its driver ({error})", 1)
    return vendor


@pytest.fixture(scope="session")
def machine(folder, simulated, nvidia):
    if simulated:
        return simulated
    source, program = Path(hardware.__file__).with_name("drivers") / "use_gpu.c", folder / "use-gpu"
    subprocess.run([*hatch_build.compiler(), "-O1", source, loaded("libcuda.so.1"), "-o", program], check=True)
    uuid = nvidia.read()[0].device.uuid
    return rigs.Machine([uuid], program, {"CUDA_VISIBLE_DEVICES": uuid})


@pytest.fixture
def rig(tmp_path, machine):
    with rigs.Rig(tmp_path, machine, rigs.Build(BUILD)) as running:
        yield running

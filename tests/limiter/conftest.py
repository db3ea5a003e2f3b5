"""These tests run the limiter under AddressSanitizer and UBSan, against the simulated driver."""

import subprocess
from pathlib import Path

import pytest

from gpuslice_agent.vendors import nvidia
from gpuslice_agent.vendors.nvidia_driver import DriverFiles
from gpuslice_agent.vendors.nvidia_toolkit import Toolkit
from gpuslice_sandbox import hardware
from nodeagent.limiter import hatch_build
from tests.limiter import rig as rigs


@pytest.fixture(scope="session")
def drivers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drivers")
    hardware.build_drivers(folder, ["-Werror", "-DFUTURE_SIGNATURE"])
    return folder


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    library = tmp_path_factory.mktemp("sanitized") / "libgpuslice.so"
    hatch_build.build(library, ["-O1", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"])
    runtime = subprocess.check_output([*hatch_build.compiler(), "-print-file-name=libasan.so"], text=True)
    return rigs.Build(library, (runtime.strip(),))


@pytest.fixture
def rig(tmp_path, drivers, build):
    with rigs.Rig(tmp_path, rigs.simulated(tmp_path, drivers), build) as running:
        yield running


@pytest.fixture
def reader(tmp_path, drivers, monkeypatch):
    """The agent's own."""
    monkeypatch.setattr(nvidia, "_PATIENCE_SECONDS", 1)
    monkeypatch.setenv("SIMULATED_DRIVER", str(hardware.Hardware(tmp_path).driver_state))
    (tmp_path / "usr").mkdir()
    (tmp_path / "usr/lib").symlink_to(drivers)
    driver = DriverFiles(tmp_path)
    vendor = nvidia.Nvidia(Path("/nonexistent"), driver, Toolkit([], driver))
    yield vendor
    vendor.release()

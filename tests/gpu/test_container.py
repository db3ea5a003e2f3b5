"""A container from the CDI edits that the agent would write on this machine. It needs root, and skips without."""

import json
import shutil
import subprocess
from pathlib import Path

import pynvml
import pytest

from gpuslice_agent.runtime import TOOLKIT_CONFIGS, Runtime
from gpuslice_agent.vendors.nvidia_driver import DriverFiles
from gpuslice_agent.vendors.nvidia_toolkit import Toolkit
from gpuslice_sandbox import image
from gpuslice_sandbox.gpu_operator.runtime import apply


@pytest.fixture
def toolkit(nvidia, simulated, folder):
    settings = Runtime(Path("/"), TOOLKIT_CONFIGS)
    folders = [folder / "hardware"] if simulated else [Path("/var/run/cdi"), Path("/etc/cdi")]
    toolkit = Toolkit(folders, DriverFiles(), lambda: settings.nvidias(""))
    toolkit.driver_version = pynvml.nvmlSystemGetDriverVersion()
    return toolkit


def start(runtime, bundle, programs, edits=None):
    for name, source in programs.items():
        (bundle / f"rootfs{name}").parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, bundle / f"rootfs{name}")
    subprocess.run([runtime, "spec"], cwd=bundle, check=True)
    config = json.loads((bundle / "config.json").read_text())
    config["process"] |= {"terminal": False, "args": ["/program", "info"]}
    config["root"]["readonly"] = False
    if edits:
        apply(config, edits.container_edits)
        variables = {**edits.variables, **edits.with_runtime_class}
        apply(config, {"env": [f"{name}={value}" for name, value in variables.items()]})
    (bundle / "config.json").write_text(json.dumps(config))

    # NVIDIA's runtime acts on `create`, and passes `run` straight on.
    runc, name = [runtime, f"--root={bundle}/state"], f"gpuslice-test-{bundle.name}"
    script = '"$@" create --bundle "$PWD" "$0" && "$@" start "$0"'
    try:
        return subprocess.run(["sh", "-c", script, name, *runc], cwd=bundle, capture_output=True, text=True, timeout=60)
    finally:
        subprocess.run([*runc, "delete", "--force", name], capture_output=True)


@pytest.mark.parametrize("runtime", ["runc", "nvidia-container-runtime"])
def test_a_container_from_our_spec_can_use_its_card(runtime, toolkit, nvidia, machine, simulated, tmp_path):
    if simulated and runtime != "runc":
        pytest.skip("NVIDIA's runtime asks more of NVML than the simulated one has")
    if not shutil.which(runtime):
        pytest.skip(f"there is no {runtime}")
    probe = start(runtime, tmp_path / "probe", image.with_libraries({"/program": Path("/bin/true")}))
    if probe.returncode:
        pytest.skip(f"this machine allows no container: {probe.stderr}")
    supply = toolkit.supply()
    print(supply.describe())
    if not supply.specs:
        pytest.skip(supply.describe())
    files = image.with_libraries({"/program": machine.use_gpu})
    without_driver = {name: path for name, path in files.items() if "libcuda" not in name and "libnvidia" not in name}

    done = start(runtime, tmp_path / "real", without_driver, toolkit.edits([nvidia.read()[0].device]))

    assert "MiB free" in done.stdout, done.stderr

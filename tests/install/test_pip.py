"""The demo, from a clean environment outside the checkout. The git URL installs what is committed."""

import os
import subprocess
import sys

import pytest

from tests.install.images import REPOSITORY


def run(*argv, cwd):
    env = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    done = subprocess.run(argv, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.timeout(900)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_pip_install_gives_a_working_demo(tmp_path, source):
    programs = tmp_path / "venv/bin"
    run(sys.executable, "-m", "venv", programs.parent, cwd=tmp_path)
    requirement = f"git+{REPOSITORY.as_uri()}"
    if source == "wheel":
        run(programs / "pip", "wheel", "--no-deps", REPOSITORY, cwd=tmp_path)
        (requirement,) = tmp_path.glob("gpuslice-*.whl")

    run(programs / "pip", "install", requirement, cwd=tmp_path)

    assert "GPUSLICE_MEMORY_MIB=14000" in run(programs / "gpuslice", "demo", cwd=tmp_path)
    assert "uninstall" in run(programs / "kubectl-gpuslice", "--help", cwd=tmp_path)

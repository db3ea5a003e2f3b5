import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import sandboxes


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """Runs the demo from a wheel, outside the checkout. Only the dependencies come from this environment."""
    site = tmp_path_factory.mktemp("wheel")
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", f"--target={site}"]
    subprocess.run([*install, Path(__file__).parents[2]], check=True)
    scratch = tmp_path_factory.mktemp("demo")

    def run(*arguments):
        env = os.environ | {"PYTHONPATH": str(site), "TMPDIR": str(scratch)}
        done = subprocess.run(
            [site / "bin/gpuslice", "demo", *arguments], env=env, cwd=site, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        assert list(scratch.iterdir()) == []
        return done

    return run


def test_the_demo_shows_real_slices_and_a_wait(demo):
    done = demo()
    if "no kubelet" in done.stderr:
        sandboxes.without_kubelet(done.stderr)

    assert "1x NVIDIA A100-SXM4-40GB, 1x Tesla T4" in done.stdout
    assert "GPUSLICE_MEMORY_MIB=20480\n    /dev/nvidia0\n" in done.stdout
    assert "needs a GPU with 14000 MiB; on node n1" in done.stdout
    assert "GPUSLICE_MEMORY_MIB=14000\n    /dev/nvidia1\n" in done.stdout


def test_without_a_kubelet_the_demo_says_so_and_shows_what_would_be_delivered(demo):
    done = demo("--no-kubelet")

    assert "would receive, had the node a kubelet" in done.stdout
    assert "GPUSLICE_MEMORY_MIB=14000" in done.stdout
    assert "/dev/nvidia" not in done.stdout

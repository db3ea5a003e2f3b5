import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import requests

from tests.support import sandboxes


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """Runs the demo from a wheel, outside the checkout. Only the dependencies come from this environment."""
    site = tmp_path_factory.mktemp("wheel")
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", f"--target={site}"]
    subprocess.run([*install, Path(__file__).parents[2]], check=True)
    scratch = tmp_path_factory.mktemp("demo")

    def run(*arguments, at_a_terminal=None):
        """`at_a_terminal` is called with the terminal's other end, and returns what it has read."""
        env = os.environ | {"PYTHONPATH": str(site), "TMPDIR": str(scratch), "BROWSER": "true", "NO_COLOR": "1"}
        command = ["env", "--default-signal=INT", site / "bin/gpuslice", "demo", *arguments]
        if at_a_terminal:
            ours, theirs = os.openpty()
            ends = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
            with subprocess.Popen(["setsid", "--ctty", "--wait", *command], env=env, cwd=site, **ends) as process:
                os.close(theirs)
                with os.fdopen(ours, "r+b", buffering=0) as terminal:
                    done = subprocess.CompletedProcess(command, None, at_a_terminal(terminal), "")
                    done.returncode = process.wait()
        else:
            done = subprocess.run(command, env=env, cwd=site, capture_output=True, text=True)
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
    if sandboxes.HAS_CLAIMS:
        card = done.stdout.rpartition("GPU 0 A100")[2].partition("GPU 1")[0]
        assert "default/embedder (claim " in card and "default/inference (server)" in card
    assert "in the spec of GPUAllocation notebook:\n    memory: 7680Mi" in done.stdout
    assert "gpuslice ui" in done.stdout.splitlines()[-1]


def test_without_a_kubelet_the_demo_says_so_and_at_a_terminal_it_ends_with_the_page(demo):
    def accept_the_page(terminal):
        seen = b""

        def read_until(text):
            nonlocal seen
            while text not in seen:
                seen += terminal.read(4096)

        read_until(b"Open this cluster as a live page")
        terminal.write(b"\n")
        read_until(b"Ctrl-C")
        address = re.search(r"http://127.0.0.1:\d+/", seen.decode())[0]
        assert "main.js" in requests.get(address, timeout=30).text
        assert requests.get(f"{address}api/view", timeout=60).json()["summary"]["cards"] == 2
        terminal.write(b"\x03")
        read_until(b"Done.")
        return seen.decode()

    done = demo("--no-kubelet", at_a_terminal=accept_the_page)

    assert "would receive, had the node a kubelet" in done.stdout
    assert "GPUSLICE_MEMORY_MIB=14000" in done.stdout
    assert "/dev/nvidia" not in done.stdout

"""Tests that need NVIDIA's own container toolkit, but no GPU: `make test-nvidia TOOLKIT=FOLDER`."""

import os
from pathlib import Path

import pytest

from tests.e2e.conftest import cluster, sandbox  # noqa: F401

PROGRAMS = ("nvidia-ctk", "nvidia-container-runtime", "nvidia-cdi-hook")


@pytest.fixture(scope="session")
def toolkit():
    folder = Path(os.environ.get("GPUSLICE_NVIDIA_TOOLKIT", "")).resolve()
    if not all((folder / name).is_file() for name in PROGRAMS):
        pytest.exit(f"set TOOLKIT to a folder that has {', '.join(PROGRAMS)}", 1)
    return folder

"""Starts sandboxes for tests."""

import os
from contextlib import contextmanager

import pytest

from gpuslice_sandbox import binaries
from gpuslice_sandbox.fleet import Fleet
from gpuslice_sandbox.sandbox import Sandbox


def without_kubelet(why):
    """Where the project is judged, a test that cannot run must not look like one that passed."""
    if os.environ.get("CI", "").lower() in ("true", "1"):
        pytest.fail(f"this test needs a real kubelet: {why}", pytrace=False)
    pytest.skip(f"needs a real kubelet: {why}")


@contextmanager
def running(folder, fleet, kubelets, settings=()):
    sandbox, progress = Sandbox(folder), []
    has_kubelets = sandbox.up(Fleet.model_validate(fleet), progress.append, kubelets=kubelets, settings=settings)
    try:
        if kubelets and not has_kubelets:
            without_kubelet(next(line for line in progress if "no kubelet" in line))
        yield sandbox
    finally:
        sandbox.down()
    assert_no_traceback(sandbox)


def assert_no_traceback(sandbox):
    logs = sandbox.layout.logs
    for log in (logs / "operator.log", *logs.glob("agent.*"), *logs.glob("understudy.*")):
        text = log.read_text()
        assert "Traceback" not in text, f"{log}:\n{text[text.index('Traceback') :][:3000]}"


HAS_CLAIMS = tuple(map(int, binaries.kubernetes_version().split("."))) >= (1, 34)
needs_claims = pytest.mark.skipif(not HAS_CLAIMS, reason="resource.k8s.io/v1 takes Kubernetes 1.34")

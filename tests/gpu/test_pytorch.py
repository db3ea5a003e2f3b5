"""PyTorch, which reaches the driver through the CUDA runtime and so cannot run on the simulated one."""

import importlib.util
import os
import statistics
import sys

import pytest

from tests.limiter import client
from tests.limiter.rig import Python

pytestmark = [
    pytest.mark.skipif(os.environ.get("GPUSLICE_SIMULATE") == "1", reason="needs a real GPU"),
    pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch: .venv/bin/pip install torch"),
]


def fill_twice():
    import torch

    counts = []
    for _ in range(2):
        blocks = []
        try:
            while len(blocks) < 100:
                blocks.append(torch.ones(256 * 2**20, dtype=torch.uint8, device="cuda"))
        except torch.OutOfMemoryError:
            counts.append(len(blocks))
        del blocks
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
    return counts, torch.cuda.mem_get_info()[1] // 2**20


def steps_per_second():
    """Small kernels, so that the time is in launches and allocations, where the limiter is."""
    import time

    import torch

    model = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(16))).cuda()
    batch, start = torch.randn(64, 256, device="cuda"), time.perf_counter()
    for _ in range(500):
        model(batch).sum().backward()
    torch.cuda.synchronize()
    return 500 / (time.perf_counter() - start)


@pytest.mark.parametrize("allocator", ["backend:native", "expandable_segments:True", "backend:cudaMallocAsync"])
def test_each_allocator_stops_at_the_limit(rig, allocator):
    torch = rig.slice(4000).python(started=False, PYTORCH_CUDA_ALLOC_CONF=allocator)
    (first, second), total = torch(fill_twice)

    assert (13 <= first <= 15, second, total) == (True, first, 4000)
    assert "gpuslice" not in torch.errors


def test_training_is_within_one_percent_of_its_speed_without_the_limiter(rig):
    limited, free = rig.slice(4000).python(started=False), rig.keep(Python([sys.executable, client.__file__], rig.env))
    ratio = statistics.median(limited(steps_per_second) / free(steps_per_second) for _ in range(21))
    print(f"Throughput with the limiter is {ratio:.4f} of that without")
    assert ratio > 0.99

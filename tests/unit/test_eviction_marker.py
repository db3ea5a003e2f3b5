"""NVIDIA's GPU Operator evicts by resource names alone, and reads only those of ordinary containers."""

import pytest

from gpuslice_operator.dialects.pod import read
from tests.support.manifests import container, init, pod, sidecar
from tests.unit.test_dialects import mutated

HOLDERS = {
    "gpushare": pod("p", share=2),
    "volcano": pod("p", vgpu=1, vmem=3000),
    "annotation": pod("p", uses="r"),
    "sidecar": pod("p", container(), inits=[sidecar("s", mem=3000)]),
    "init": pod("p", container(), inits=[init("i", gpu=1)]),
    "pinned": pod("p", share=2, spec={"nodeName": "n1"}),
}


def evicted_for(manifest):
    sections = [section for each in manifest["spec"]["containers"] for section in each["resources"].values()]
    prefixes = ("nvidia.com/gpu", "nvidia.com/mig-")
    return {name: amount for section in sections for name, amount in section.items() if name.startswith(prefixes)}


@pytest.mark.parametrize("manifest", HOLDERS.values(), ids=HOLDERS)
def test_a_driver_upgrade_finds_every_slice_holder(manifest):
    once = mutated(manifest)

    assert evicted_for(once) == {"nvidia.com/gpu-slice-holder": "0"}
    assert mutated(once) == once
    assert (read(once).request, read(once).warnings) == (read(manifest).request, ())


def test_pods_that_need_no_marker_get_none():
    assert evicted_for(mutated(pod("p", container("a"), container("b", gpu=1)))) == {"nvidia.com/gpu": "1"}
    assert evicted_for(mutated(pod("p", npu=1))) == evicted_for(mutated(pod("p"))) == {}

"""The sandbox's node with NVIDIA's programs in place of the stand-ins must give the same results."""

import shutil

import pytest
import yaml

from gpuslice_sandbox.gpu_operator.stack import CONFIG, DRIVER_ROOT, HANDLERS, SPEC, TOOLKIT, Stack
from gpuslice_sandbox.shell import run
from tests.e2e.test_gpu_operator import (  # noqa: F401  They run here again.
    NODE,
    NODES,
    test_a_pod_starts_with_or_without_the_runtime_class_and_sees_only_its_card,
    test_the_runtime_class_itself_knows_all_cards_but_no_single_one,
)


@pytest.fixture(scope="module", autouse=True)
def real_spec(toolkit, sandbox):
    """Installs the programs, and has nvidia-ctk write the node's spec."""
    stack = Stack(sandbox.layout, NODE)
    shutil.copy(toolkit / "nvidia-cdi-hook", stack.path(TOOLKIT))
    stack.path(HANDLERS["nvidia"]).write_text(
        f'#!/bin/sh\nXDG_CONFIG_HOME={CONFIG.parents[1]} exec {toolkit}/nvidia-container-runtime "$@"\n'
    )
    generate = [sandbox.layout.node(NODE) / "enter", toolkit / "nvidia-ctk", "cdi", "generate", "--mode=management"]
    options = [f"--driver-root={DRIVER_ROOT}", f"--nvidia-cdi-hook-path={TOOLKIT}/nvidia-cdi-hook"]
    text = run(*generate, *options, "--vendor=management.nvidia.com", "--class=gpu")

    # The simulated driver needs its books and has programs of its own, of which nvidia-ctk knows nothing.
    spec = yaml.safe_load(text)
    ours = [each for each in stack.management_spec()["containerEdits"]["mounts"] if ".so." not in each["hostPath"]]
    spec["containerEdits"]["mounts"] += ours
    stack.path(SPEC).write_text(yaml.safe_dump(spec))
    return yaml.safe_load(text)


def test_the_stand_ins_spec_has_the_shape_of_the_real_one(sandbox, real_spec):
    def shape(spec):
        common = spec["containerEdits"]
        return {
            "kind": spec["kind"],
            "devices": {
                each["name"]: sorted((node["path"], node["hostPath"]) for node in each["containerEdits"]["deviceNodes"])
                for each in spec["devices"]
            },
            "libraries": sorted(each["hostPath"] for each in common["mounts"] if ".so." in each["hostPath"]),
            "variable": [each for each in common["env"] if each.startswith("NVIDIA_VISIBLE_DEVICES")],
            "hooks": {(each["hookName"], each["path"]) for each in common["hooks"]},
        }

    def commands(spec):
        return {each["args"][1] for each in spec["containerEdits"]["hooks"]}

    stand_in = Stack(sandbox.layout, NODE).management_spec()
    assert shape(stand_in) == shape(real_spec)
    assert commands(stand_in) <= commands(real_spec)

"""How the driver reaches containers, on sample hosts."""

import json
import os
from pathlib import Path

import pytest

from gpuslice_agent import cluster, runtime, selinux
from gpuslice_agent.runtime import TOOLKIT_CONFIGS, Runtime
from gpuslice_agent.vendors import pci
from gpuslice_agent.vendors.nvidia_driver import DriverFiles
from gpuslice_agent.vendors.nvidia_toolkit import Toolkit
from gpuslice_cli.admin import node_checks
from gpuslice_crds.injection import Injection
from gpuslice_crds.node import Device, GPUNode

CARD = Device(
    uuid="GPU-a", index=0, minor=0, vendor="nvidia", model="A10", memory_mib=8000, allocatable_mib=8000, healthy=True
)
OPERATORS_CONFIG, HOSTS_CONFIG = map(str, TOOLKIT_CONFIGS)
CONTAINERD = "/etc/containerd/config.toml"
NVIDIA_IS_DEFAULT = {CONTAINERD: '[plugins."io.containerd.cri.v1.runtime".containerd]\ndefault_runtime_name = "nvidia"'}
READY = {"/run/nvidia/validations/toolkit-ready": ""}
HARDENED = "accept-nvidia-visible-devices-envvar-when-unprivileged = false\n"
CDI_MODE = '[nvidia-container-runtime]\nmode = "cdi"\nmodes.cdi.default-kind = "management.nvidia.com/gpu"'


def spec(kind, device, version="580.95.05", **edits):
    library = f"/usr/lib64/libcuda.so.{version}"
    common = {"mounts": [{"hostPath": library, "containerPath": library}]} | edits
    devices = [{"name": device, "containerEdits": {"deviceNodes": [{"path": "/dev/nvidia0"}]}}]
    return json.dumps({"cdiVersion": "0.5.0", "kind": kind, "containerEdits": common, "devices": devices})


DRIVER = {"/usr/lib64/libcuda.so.580.95.05": ""}
MANAGEMENT = DRIVER | {"/run/cdi/management.yaml": spec("management.nvidia.com/gpu", "all")}
PER_CARD = DRIVER | {"/run/cdi/nvidia.yaml": spec("nvidia.com/gpu", "GPU-a")}


@pytest.fixture
def host(tmp_path, monkeypatch):
    monkeypatch.setattr(runtime, "_running_containerds_configs", lambda: [Path(CONTAINERD)])

    def make(files, injection=Injection.AUTO, version="containerd://2.1.0"):
        for path, text in files.items():
            (tmp_path / path[1:]).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path[1:]).write_text(text)
        settings = Runtime(tmp_path, TOOLKIT_CONFIGS)
        folders = [tmp_path / "run/cdi", tmp_path / "etc/cdi"]
        toolkit = Toolkit(folders, DriverFiles(tmp_path), lambda: settings.nvidias(version), injection)
        toolkit.driver_version = "580.95.05"
        return toolkit

    return make


@pytest.mark.parametrize(
    ("files", "version", "plain", "with_class"),
    [
        (MANAGEMENT | {OPERATORS_CONFIG: CDI_MODE}, "containerd://2.1.0", "GPU-a", "void"),
        (MANAGEMENT | {OPERATORS_CONFIG: CDI_MODE} | NVIDIA_IS_DEFAULT, "containerd://2.1.0", "void", "void"),
        (MANAGEMENT | PER_CARD | {OPERATORS_CONFIG: CDI_MODE}, "containerd://2.1.0", "GPU-a", "void"),
        (MANAGEMENT | {OPERATORS_CONFIG: CDI_MODE}, "cri-o://1.34.0", "void", "void"),
        (MANAGEMENT, "containerd://2.1.0", "GPU-a", "void"),
        (PER_CARD | {HOSTS_CONFIG: ""} | NVIDIA_IS_DEFAULT, "containerd://2.1.0", "GPU-a", "GPU-a"),
        (PER_CARD | {HOSTS_CONFIG: 'nvidia-container-runtime.mode = "cdi"'}, "cri-o://1.34.0", "GPU-a", "GPU-a"),
    ],
)
def test_the_variable_keeps_its_uuids_unless_nvidias_runtime_would_reject_them(host, files, version, plain, with_class):
    edits = host(files, version=version).edits([CARD])

    assert edits.variables["NVIDIA_VISIBLE_DEVICES"] == plain
    assert (edits.variables | edits.with_runtime_class)["NVIDIA_VISIBLE_DEVICES"] == with_class


@pytest.mark.parametrize(
    ("files", "injection", "starts"),
    [
        ({}, Injection.AUTO, False),
        ({}, Injection.EXTERNAL, True),
        ({HOSTS_CONFIG: ""}, Injection.AUTO, False),
        ({HOSTS_CONFIG: ""}, Injection.RUNTIME_CLASS, True),
        ({HOSTS_CONFIG: ""} | NVIDIA_IS_DEFAULT, Injection.AUTO, True),
        ({HOSTS_CONFIG: HARDENED} | NVIDIA_IS_DEFAULT, Injection.AUTO, False),
        ({OPERATORS_CONFIG: ""} | NVIDIA_IS_DEFAULT, Injection.AUTO, False),
        ({OPERATORS_CONFIG: ""} | NVIDIA_IS_DEFAULT | READY, Injection.AUTO, True),
        ({OPERATORS_CONFIG: CDI_MODE} | READY, Injection.RUNTIME_CLASS, False),
    ],
)
def test_with_no_spec_a_container_starts_only_if_something_else_brings_the_libraries(host, files, injection, starts):
    assert (host(files, injection).edits([CARD]).obstacle is None) is starts


@pytest.mark.parametrize("path", ["/etc/cdi/nvidia.yaml", "/run/cdi/k8s.device-plugin.nvidia.com-gpu.json"])
def test_a_spec_of_an_earlier_driver_is_skipped_though_its_files_remain(host, path):
    old = {path: spec("nvidia.com/gpu", "GPU-a", "570.86.15"), "/usr/lib64/libcuda.so.570.86.15": ""}
    assert "it is for driver 570.86.15" in host(old).edits([CARD]).obstacle

    toolkit = host(MANAGEMENT)
    assert [each["hostPath"] for each in toolkit.edits([CARD]).container_edits["mounts"]] == list(DRIVER)
    assert f"management.yaml; skipped {path}: it is for driver 570.86.15" in toolkit.supply().describe()


@pytest.mark.parametrize(
    "edits",
    [
        {"mounts": [{"hostPath": "/gone", "containerPath": "/gone"}]},
        {"hooks": [{"path": "/usr/local/nvidia/toolkit/nvidia-cdi-hook"}]},
        {"mounts": [{"containerPath": "/no-source"}]},
        {"mounts": "all"},
    ],
)
def test_a_spec_that_could_start_no_container_is_skipped(host, edits):
    assert not host(DRIVER | {"/run/cdi/nvidia.yaml": spec("nvidia.com/gpu", "GPU-a", **edits)}).has_spec()


def test_the_hosts_absolute_links_are_followed_within_the_host(host, tmp_path):
    mounts = [{"hostPath": "/var/run/nvidia-persistenced/socket", "containerPath": "/socket"}]
    files = {"/run/cdi/n.yaml": spec("nvidia.com/gpu", "GPU-a", mounts=mounts), "/run/nvidia-persistenced/socket": ""}
    toolkit = host(files | {"/var/lib/x": ""})
    (tmp_path / "var/run").symlink_to("/run")
    (tmp_path / "loop").symlink_to("/loop")

    assert toolkit.has_spec()
    assert not DriverFiles(tmp_path).exists("/loop/x")


def test_graphics_files_are_added_to_the_operators_spec(host, tmp_path):
    root = "/run/nvidia/driver"
    names = ["usr/lib64/libnvidia-ml.so.1", "etc/vulkan/icd.d/nvidia_icd.json", "usr/share/nvidia/nvoptix.bin"]
    drm = {"/sys/bus/pci/devices/0000:3b:00.0/drm/renderD129": "", "/dev/dri/renderD129": "", "/dev/dri/renderD128": ""}
    toolkit = host(MANAGEMENT | drm | {f"{root}/{name}": "" for name in names})

    edits = toolkit.edits([CARD], pci.render_nodes(tmp_path / "sys", "00000000:3B:00.0")).container_edits

    assert [(each["hostPath"], each["containerPath"]) for each in edits["mounts"][1:]] == [
        (f"{root}/{name}", f"/{name}") for name in names[1:]
    ]
    assert [each["path"] for each in edits["deviceNodes"]] == ["/dev/nvidia0", "/dev/dri/renderD129"]


@pytest.mark.parametrize(
    "folder", ["/home/kubernetes/bin/nvidia/lib64", "/usr/local/glibc/usr/lib", "/usr/lib/nvidia/tesla", "/opt/d/lib64"]
)
def test_nvml_is_found_where_each_platform_keeps_it(host, tmp_path, folder):
    ready = {"/run/nvidia/validations/driver-ready": "IS_HOST_DRIVER=false\nNVIDIA_DRIVER_ROOT=/opt/d\n"}
    host(ready | {f"{folder}/libnvidia-ml.so.1": ""})

    assert DriverFiles(tmp_path).nvml() == f"{tmp_path}{folder}/libnvidia-ml.so.1"


def test_on_gke_the_drivers_folder_is_mounted_where_its_own_plugin_puts_it(host):
    edits = host({"/home/kubernetes/bin/nvidia/lib64/libnvidia-ml.so.1": ""}).edits([CARD])

    (mount,) = edits.container_edits["mounts"]
    assert (mount["hostPath"], mount["containerPath"]) == ("/home/kubernetes/bin/nvidia", "/usr/local/nvidia")
    assert edits.obstacle is None


def test_hardening_is_advised_only_once_there_is_a_spec_and_where_it_lasts(host, tmp_path):
    def remedy(source):
        conditions = [
            {
                "type": type_,
                "status": status,
                "reason": reason,
                "message": "",
                "lastTransitionTime": "2026-01-01T00:00:00Z",
            }
            for type_, status, reason in [("RuntimeHardened", "False", "Lax"), ("DriverInjected", "True", source)]
        ]
        node = GPUNode.model_validate({"metadata": {"name": "n"}, "status": {"conditions": conditions}})
        return next(node_checks.isolation([node])).remedy

    host({OPERATORS_CONFIG: ""})
    settings = Runtime(tmp_path, TOOLKIT_CONFIGS)

    for with_spec, without in [
        (settings.hardened().message, settings.hardened(has_spec=False).message),
        (remedy("VendorSpec"), remedy("VendorRuntime")),
    ]:
        assert "ACCEPT_NVIDIA_VISIBLE_DEVICES_ENVVAR_WHEN_UNPRIVILEGED=false" in with_spec
        assert "false" not in without


@pytest.mark.parametrize("value", ["paused-for-driver-upgrade", "paused-for-mig-change", "x_paused-for-mig-change"])
def test_the_driver_is_let_go_for_an_upgrade_or_a_change_of_mig(value):
    assert cluster._node({"metadata": {"labels": {"deploy": value}}}).driver_upgrade_label == "deploy"


def test_a_labelled_file_is_shared_with_containers_and_an_unlabelled_one_left_alone(tmp_path):
    labelled, plain = tmp_path / "labelled", tmp_path / "plain"
    labelled.touch()
    plain.touch()
    if "security.selinux" in os.listxattr(plain):
        pytest.skip("SELinux is on, so no file is unlabelled")
    try:
        os.setxattr(labelled, "security.selinux", b"system_u:object_r:var_lib_t:s0")
    except OSError as error:
        pytest.skip(f"cannot label a file here: {error}")

    selinux.share_with_containers(labelled)
    selinux.share_with_containers(plain)

    assert os.getxattr(labelled, "security.selinux") == b"system_u:object_r:container_file_t:s0"
    assert "security.selinux" not in os.listxattr(plain)

from pathlib import Path

import pytest

from gpuslice_agent import runtime
from gpuslice_agent.runtime import TOOLKIT_CONFIGS, Runtime

CRI = '[plugins."io.containerd.grpc.v1.cri"]\n'
MAIN = "/etc/containerd/config.toml"
K3S = "/var/lib/rancher/k3s/agent/etc/containerd/config.toml"


def host(root, files):
    (root / "etc").mkdir()
    for path, text in files.items():
        (root / path.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
        (root / path.lstrip("/")).write_text(text)
    return Runtime(root, TOOLKIT_CONFIGS)


@pytest.mark.parametrize(
    ("version", "files", "holds"),
    [
        ("cri-o://1.31.0", {}, True),
        ("containerd://2.0.1", {}, True),
        ("containerd://2.0.1", {MAIN: f"{CRI}enable_cdi = false"}, False),
        ("containerd://2.4.0", {MAIN: f"{CRI}enable_cdi = false"}, True),
        ("containerd://1.6.20", {MAIN: f"{CRI}enable_cdi = true"}, False),
        ("containerd://1.7.24", {}, False),
        ("containerd://1.7.24", {MAIN: f"{CRI}enable_cdi = true"}, True),
        (
            "containerd://1.7.24",
            {MAIN: 'imports = ["d/*.toml"]', "/etc/containerd/d/a.toml": f"{CRI}enable_cdi = true"},
            True,
        ),
        ("containerd://1.7.24", {MAIN: 'imports = ["/opt/*.toml"]', "/opt/a.toml": f"{CRI}enable_cdi = true"}, True),
        ("containerd://1.7.23-k3s2", {K3S: f"{CRI}enable_cdi = true"}, True),
        ("containerd://1.7.24", {MAIN: 'plugins = 3\nimports = ["", 4, "a**"]'}, False),
        ("docker://27.1.0", {}, None),
        ("", {}, None),
    ],
)
def test_whether_the_runtime_has_cdi(tmp_path, monkeypatch, version, files, holds):
    monkeypatch.setattr(runtime, "_running_containerds_configs", lambda: [Path(MAIN)])
    finding = host(tmp_path, files).has_cdi(version)
    assert (finding and finding.holds) is holds


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("", False),
        ("accept-nvidia-visible-devices-envvar-when-unprivileged = true", False),
        ("accept-nvidia-visible-devices-envvar-when-unprivileged = false", True),
        ("not = toml = at all", None),
    ],
)
def test_whether_the_toolkit_lets_pods_name_their_gpus(tmp_path, text, holds):
    finding = host(tmp_path, {"/etc/nvidia-container-runtime/config.toml": text}).hardened()
    assert (finding and finding.holds) is holds

"""The configuration that lets containerd and kubelet run beside others, leaving the host alone."""

import json
import shlex
from collections.abc import Mapping
from pathlib import Path

import yaml

from gpuslice_sandbox import image, pki
from gpuslice_sandbox.shell import LOOPBACK, free_port, run

CONTAINERD_SOCKET = "/run/containerd/containerd.sock"

# Pods get an address and no traffic.
_CNI_PLUGIN = """#!/bin/sh
cat > /dev/null
case $CNI_COMMAND in
ADD) echo '{"cniVersion": "0.3.1", "interfaces": [{"name": "eth0", "sandbox": "'"$CNI_NETNS"'"}],
            "ips": [{"version": "4", "interface": 0, "address": "127.100.0.1/8"}]}' ;;
VERSION) echo '{"cniVersion": "0.3.1", "supportedVersions": ["0.3.1"]}' ;;
esac
"""

_RUNC_IN_OWN_CGROUP = """#!/bin/sh -e
previous=
for word; do
    [ "$previous" != --bundle ] || sed -i 's/"cgroupsPath":"[^"]*"/"cgroupsPath":""/' "$word/config.json"
    previous=$word
done
exec {runc} "$@"
"""


def write_runc(folder: Path, runc: Path) -> Path:
    """Returns a folder for the PATH. With no pod cgroups, containerd 2 would put containers in the host's cgroups."""
    script = folder / "bin/runc"
    script.parent.mkdir()
    script.write_text(_RUNC_IN_OWN_CGROUP.format(runc=shlex.quote(str(runc))))
    script.chmod(0o755)
    return script.parent


def snapshotter(folder: Path) -> str:
    """Overlays do not stack, so inside a container fall back to plain copies."""
    return "native" if run("stat", "--file-system", "--format=%T", folder).strip() == "overlayfs" else "overlayfs"


def write_containerd(folder: Path, cni_plugin: str | None, pod_cgroups: bool = False) -> Path:
    cni = folder / "cni"
    cni.mkdir()
    for name in ("sandbox", "loopback"):
        (cni / name).write_text(cni_plugin or _CNI_PLUGIN)
        (cni / name).chmod(0o755)
    # Not the plugin's name: containerd 2 takes what has the network's name for a folder of more plugins.
    network = {"cniVersion": "0.3.1", "name": "pods", "plugins": [{"type": "sandbox"}]}
    (cni / "sandbox.conflist").write_text(json.dumps(network))
    path = folder / "containerd.toml"
    path.write_text(f"""
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]  # It would make /opt/containerd on the host.
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{image.PAUSE_IMAGE}"
stream_server_address = "{LOOPBACK}"
enable_cdi = true
cdi_spec_dirs = ["/var/run/cdi"]
restrict_oom_score_adj = true
disable_apparmor = true
disable_cgroup = {json.dumps(not pod_cgroups)}
containerd.snapshotter = "{snapshotter(folder)}"
cni.bin_dir = {json.dumps(str(cni))}
cni.conf_dir = {json.dumps(str(cni))}
""")
    return path


def add_handlers(folder: Path, programs: Mapping[str, Path]) -> None:
    """Gives containerd a runtime handler for each program. runc stays the default."""
    path = folder / "containerd.toml"
    text = path.read_text()
    for name, program in {"runc": Path("runc"), **programs}.items():
        header = f'[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.{name}]'
        if header not in text:
            text += f'{header}\nruntime_type = "io.containerd.runc.v2"\noptions.BinaryName = "{program}"\n'
    path.write_text(text)


def write_kubelet(folder: Path, authority: pki.Authority, serving: pki.KeyPair, pod_cgroups: bool = False) -> Path:
    configuration = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "address": LOOPBACK,
        "port": free_port(),
        "healthzPort": 0,
        "readOnlyPort": 0,
        "tlsCertFile": str(serving.cert),
        "tlsPrivateKeyFile": str(serving.key),
        "authentication": {"x509": {"clientCAFile": str(authority.cert)}},
        "containerRuntimeEndpoint": f"unix://{CONTAINERD_SOCKET}",
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        "cgroupDriver": "cgroupfs",
        "cgroupsPerQOS": pod_cgroups,  # Only with them does it kill what the runtime has left of a pod.
        "enforceNodeAllocatable": [],
        "failSwapOn": False,
        "oomScoreAdj": 0,
        "makeIPTablesUtilChains": False,
        "resolvConf": "",
        "evictionHard": {},
        "imageGCHighThresholdPercent": 100,
        "localStorageCapacityIsolation": False,
        "nodeStatusUpdateFrequency": "2s",  # The agent's handles then show sooner than after the usual 10 s.
        "nodeStatusReportFrequency": "5m",  # Or it would follow the line above, and write though nothing has changed.
    }
    path = folder / "kubelet.yaml"
    path.write_text(yaml.safe_dump(configuration))
    return path

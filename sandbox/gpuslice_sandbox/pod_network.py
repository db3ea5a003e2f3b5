"""A network for pods, which an operator that runs as a pod needs. It takes over the caller's network namespace.

Each pod has a link to the machine, and the API server listens on its Service's address. There is no kube-proxy.
"""

import shlex
import shutil
from pathlib import Path

from gpuslice_sandbox.errors import SandboxError
from gpuslice_sandbox.shell import run

SERVICE_RANGE = "10.96.0.0/16"
API_SERVER = "10.96.0.1"

_CNI_PLUGIN = """#!/bin/sh -e
cat > /dev/null
inside() { nsenter --net="$CNI_NETNS" ip "$@"; }
case $CNI_COMMAND/$CNI_IFNAME in
VERSION/*) echo '{"cniVersion": "0.3.1", "supportedVersions": ["0.3.1"]}' ;;
ADD/lo) inside link set lo up; echo '{"cniVersion": "0.3.1"}' ;;
ADD/*)
    number=$(flock LEASES sh -c 'echo >> "$0"; wc -l < "$0"' LEASES)
    address=10.244.$((number / 256)).$((number % 256))
    ip link add "pod$number" up type veth peer name eth0 netns "$CNI_NETNS"
    ip route add "$address" dev "pod$number" src API_SERVER
    inside address add "$address/32" dev eth0
    inside link set eth0 up
    inside route add default via API_SERVER dev eth0 onlink
    echo '{"cniVersion": "0.3.1", "interfaces": [{"name": "eth0", "sandbox": "'"$CNI_NETNS"'"}],
           "ips": [{"version": "4", "interface": 0, "address": "'"$address"'/32"}]}' ;;
esac
"""


def prepare() -> None:
    if not shutil.which("ip"):
        raise SandboxError("a network for pods needs the command ip; install iproute2")
    if run("ip", "route", "show").strip() or "inet" in run("ip", "address", "show", "scope", "global"):
        raise SandboxError("a sandbox with no gpuslice takes over its network; start it in a shell from: unshare --net")
    run("ip", "link", "set", "lo", "up")
    run("ip", "address", "replace", f"{API_SERVER}/32", "dev", "lo", "scope", "link")


def cni_plugin(leases: Path) -> str:
    """The file `leases` counts the addresses that all nodes have given out."""
    return _CNI_PLUGIN.replace("LEASES", shlex.quote(str(leases))).replace("API_SERVER", API_SERVER)

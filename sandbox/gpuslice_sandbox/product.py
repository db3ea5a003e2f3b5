"""Installs gpuslice from the shipped manifests, and runs its processes under the shipped service accounts."""

import sys
from pathlib import Path

import yaml

from gpuslice_crds import names
from gpuslice_crds.base import Json
from gpuslice_crds.definitions import definitions
from gpuslice_sandbox import pki
from gpuslice_sandbox.control_plane import ControlPlane
from gpuslice_sandbox.layout import MANIFESTS
from gpuslice_sandbox.parts import Part
from gpuslice_sandbox.shell import LOOPBACK, free_port

GPUSLICE = [sys.executable, "-m", "gpuslice_cli"]


def install(cluster: ControlPlane) -> None:
    webhook_port, extender_port = free_port(), free_port()
    objects = [*definitions(), *_shipped("rbac.yaml"), *_local_webhooks(cluster.authority, webhook_port)]
    cluster.kubectl("apply", "--server-side", "--filename=-", stdin=yaml.safe_dump_all(objects))
    cluster.kubectl("wait", "--for=condition=Established", "--timeout=120s", "crd", "--all")

    serving = cluster.authority.issue("gpuslice-operator")
    operator = [
        *GPUSLICE,
        "operator",
        f"--webhook-address={LOOPBACK}",
        f"--webhook-port={webhook_port}",
        f"--extender-port={extender_port}",
        f"--tls-cert={serving.cert}",
        f"--tls-key={serving.key}",
        # Here loopback is shared with the machine's other users, not with one pod.
        f"--extender-client-ca={cluster.authority.cert}",
    ]
    Part(cluster.layout, "operator").define(operator, {"KUBECONFIG": login(cluster, "gpuslice-operator")}).start()

    (scheduler,) = _shipped("scheduler-config.yaml")
    client = cluster.authority.issue("gpuslice-scheduler")
    scheduler["extenders"][0] |= {
        "urlPrefix": f"https://{LOOPBACK}:{extender_port}",
        "enableHTTPS": True,
        "tlsConfig": {
            "caFile": str(cluster.authority.cert),
            "certFile": str(client.cert),
            "keyFile": str(client.key),
        },
    }
    cluster.start_scheduler("scheduler", scheduler, login(cluster, "gpuslice-scheduler"))


def login(cluster: ControlPlane, service_account: str) -> Path:
    token = cluster.kubectl("create", "token", service_account, f"--namespace={names.NAMESPACE}", "--duration=8760h")
    return cluster.kubeconfig(service_account, token.strip())


def _shipped(name: str) -> list[Json]:
    return list(yaml.safe_load_all((MANIFESTS / name).read_text()))


def _local_webhooks(authority: pki.Authority, port: int) -> list[Json]:
    """The sandbox has no Service network, so each webhook is reached by URL."""
    configurations = _shipped("webhooks.yaml")
    for webhook in (webhook for configuration in configurations for webhook in configuration["webhooks"]):
        path = webhook["clientConfig"]["service"]["path"]
        webhook["clientConfig"] = {
            "url": f"https://{LOOPBACK}:{port}{path}",
            "caBundle": pki.encoded(authority.cert),
        }
    return configurations

"""etcd, the API server, the controller manager and the stock schedulers."""

from collections.abc import Sequence
from pathlib import Path

import yaml

from gpuslice_crds.base import Json
from gpuslice_kube.client import Client
from gpuslice_sandbox import pki, pod_network
from gpuslice_sandbox.layout import Layout
from gpuslice_sandbox.parts import Part
from gpuslice_sandbox.shell import LOOPBACK, free_port, run, until

_ADMINISTRATORS = "system:masters"


class ControlPlane:
    def __init__(self, layout: Layout, programs: Path, *, has_pod_network: bool = False) -> None:
        self.layout = layout
        self.programs = programs
        self.authority = pki.Authority(layout.config)
        self.has_pod_network = has_pod_network
        self._port = 443 if has_pod_network else free_port()
        self._server = f"https://{LOOPBACK}:{self._port}"
        self._signing_key = self.authority.issue("service-accounts")
        self.administrator = self.authority.issue("admin", _ADMINISTRATORS)
        pki.write_kubeconfig(layout.kubeconfig, self._server, self.authority, self.administrator, {})

    def kubeconfig(self, name: str, login: pki.KeyPair | str, acting_as: Json | None = None) -> Path:
        path = self.layout.config / f"{name}.kubeconfig"
        return pki.write_kubeconfig(path, self._server, self.authority, login, acting_as or {})

    def kubectl(self, *arguments: str, stdin: str = "") -> str:
        return run(*self.layout.kubectl, *arguments, stdin=stdin)

    def start_api_server(self) -> None:
        authority = self.authority.cert
        own = self.authority.issue("apiserver", _ADMINISTRATORS, also_at=[pod_network.API_SERVER])
        options = {
            "bind-address": LOOPBACK,
            "advertise-address": LOOPBACK,
            "secure-port": self._port,
            "endpoint-reconciler-type": "none",  # It refuses a loopback address.
            "tls-cert-file": own.cert,
            "tls-private-key-file": own.key,
            "client-ca-file": authority,
            "etcd-servers": self._start_etcd(),
            "etcd-cafile": authority,
            "etcd-certfile": own.cert,
            "etcd-keyfile": own.key,
            "authorization-mode": "Node,RBAC",
            "enable-admission-plugins": "NodeRestriction",
            "allow-privileged": "true",
            "service-cluster-ip-range": "127.200.0.0/16",
            "service-account-issuer": self._server,
            "service-account-key-file": self._signing_key.cert,
            "service-account-signing-key-file": self._signing_key.key,
            "kubelet-client-certificate": own.cert,
            "kubelet-client-key": own.key,
            "kubelet-certificate-authority": authority,
            "kubelet-preferred-address-types": "InternalIP",
        }
        if self.has_pod_network:
            options |= {
                "bind-address": "0.0.0.0",  # Of a network namespace that has only pods in it.
                "service-cluster-ip-range": pod_network.SERVICE_RANGE,
                "enable-aggregator-routing": "true",  # It then calls a webhook's pods, not its Service's address.
            }
        self._start("apiserver", "kube-apiserver", options)

    def _start_etcd(self) -> str:
        own = self.authority.issue("etcd")
        clients, peers = (f"https://{LOOPBACK}:{free_port()}" for _ in range(2))
        tls = {"cert-file": own.cert, "key-file": own.key, "trusted-ca-file": self.authority.cert}
        options = {
            "data-dir": self.layout.state / "etcd",
            "listen-client-urls": clients,
            "advertise-client-urls": clients,
            "listen-peer-urls": peers,
            "initial-advertise-peer-urls": peers,
            "initial-cluster": f"default={peers}",
            "logger": "zap",
            **{f"{side}{name}": path for side in ("", "peer-") for name, path in tls.items()},
            **{f"{side}client-cert-auth": "true" for side in ("", "peer-")},
        }
        self._start("etcd", "etcd", options)
        return clients

    def start_controllers(self, node_grace_seconds: float = 50) -> None:
        login = self.authority.issue("controller-manager", _ADMINISTRATORS)
        options = {
            "kubeconfig": self.kubeconfig("controller-manager", login),
            "secure-port": 0,
            "leader-elect": "false",
            "root-ca-file": self.authority.cert,
            "service-account-private-key-file": self._signing_key.key,
            "flex-volume-plugin-dir": self.layout.state / "volume-plugins",
            "node-monitor-grace-period": f"{node_grace_seconds:.0f}s",
            "kube-api-qps": 200,
            "kube-api-burst": 400,
        }
        self._start("controller-manager", "kube-controller-manager", options)
        kubeconfig = self.kubeconfig("kube-scheduler", self.authority.issue("system:kube-scheduler"))
        for part, name in (("default-scheduler", "default-scheduler"), ("foreign-scheduler", "foreign")):
            self.start_scheduler(part, {"profiles": [{"schedulerName": name}]}, kubeconfig)

    def start_scheduler(self, part: str, configuration: Json, kubeconfig: Path, wrapper: Sequence[str] = ()) -> None:
        path = self.layout.config / f"{part}.yaml"
        local = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(kubeconfig), "qps": 1000, "burst": 2000},
        }
        path.write_text(yaml.safe_dump({"leaderElection": {"leaderElect": False}} | configuration | local))
        self._start(part, "kube-scheduler", {"config": path, "secure-port": 0}, wrapper)

    def _start(self, part: str, program: str, options: Json, wrapper: Sequence[str] = ()) -> None:
        flags = [f"--{name}={value}" for name, value in options.items()]
        Part(self.layout, part).define([*wrapper, self.programs / program, *flags]).start()


async def api_server_ready(client: Client) -> None:
    await until("the API server", lambda: client.is_ok("/readyz"))

"""Runs Kueue against a sandbox, set up by the files in manifests/kueue, and gives a test's view of it."""

import base64
import json
import subprocess

import yaml
from kubernetes.utils import parse_quantity

from gpuslice_sandbox.layout import MANIFESTS
from gpuslice_sandbox.parts import Part
from gpuslice_sandbox.shell import LOOPBACK, free_port, run
from tests.support.cluster import condition, eventually
from tests.support.manifests import job

RECIPE = MANIFESTS / "kueue"
SLICES, WHOLE_CARDS = "slices", "whole-cards"
MIB, CARDS = "example.com/gpu-mib", "nvidia.com/gpu"
QUEUE_NAME = "kueue.x-k8s.io/queue-name"

_NAMESPACE = "kueue-system"
_NEED_ITS_POD = ("Deployment", "Service", "APIService")


def start(sandbox, program, manifests):
    """As a part of the sandbox, which then also ends it. It has the roles, webhooks and defaults that it ships with."""
    layout, port = sandbox.layout, free_port()
    shipped = [each for each in yaml.safe_load_all(manifests.read_text()) if each]
    _install(layout, shipped, port)
    certificates = layout.config / "kueue-certificates"
    certificates.mkdir()
    configuration = layout.config / "kueue.yaml"
    on_loopback = {
        "webhook": {"host": LOOPBACK, "port": port, "certDir": str(certificates)},
        "health": {"healthProbeBindAddress": f"{LOOPBACK}:{free_port()}"},
        "metrics": {"bindAddress": "0"},
        "featureGates": {"VisibilityOnDemand": False},
        "leaderElection": {"leaderElect": False},
    }
    recipe = yaml.safe_load((RECIPE / "configuration.yaml").read_text())
    configuration.write_text(yaml.safe_dump(_own_configuration(shipped) | recipe | on_loopback))
    part = Part(layout, "kueue").define([program, f"--config={configuration}"], {"KUBECONFIG": _log_in(layout)})
    part.start()

    def once_it_can(*arguments):
        def attempt():
            if part.crashed:
                raise RuntimeError(f"Kueue has ended:\n{part.log.read_text()[-3000:]}")
            done = subprocess.run([*layout.kubectl, *arguments], capture_output=True, text=True, timeout=120)
            assert done.returncode == 0, done.stderr
            return done.stdout

        return eventually(attempt)

    # Kueue writes its certificate to a Secret, and waits for a kubelet to mount that.
    secret = (f"--namespace={_NAMESPACE}", "secret/kueue-webhook-server-cert")
    once_it_can("wait", *secret, r"--for=jsonpath={.data.tls\.crt}", "--timeout=1s")
    files = json.loads(once_it_can("get", *secret, "--output=json"))["data"]
    for name in ("tls.key", "tls.crt"):
        (certificates / name).write_bytes(base64.b64decode(files[name]))

    once_it_can("apply", "--validate=strict", f"--filename={RECIPE / 'cluster-queues.yaml'}")
    once_it_can("wait", "--for=condition=Active", "clusterqueues", "--all", "--timeout=1s")


def _install(layout, shipped, port):
    """All but its pod. The API server finds its webhooks on this machine instead."""
    kept = [each for each in shipped if each["kind"] not in _NEED_ITS_POD]
    for body in kept:
        conversion = body.get("spec", {}).get("conversion", {}).get("webhook")
        for webhook in [conversion] if conversion else body.get("webhooks", []):
            webhook["clientConfig"]["service"]["port"] = port
    service = {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": "kueue-webhook-service", "namespace": _NAMESPACE},
        "spec": {"type": "ExternalName", "externalName": LOOPBACK},
    }
    listed = {"apiVersion": "v1", "kind": "List", "items": [*kept, service]}
    run(*layout.kubectl, "apply", "--server-side", "--filename=-", stdin=json.dumps(listed))
    run(*layout.kubectl, "wait", "--for=condition=Established", "crd", "--all")


def _own_configuration(shipped):
    (config_map,) = (each for each in shipped if each["metadata"]["name"] == "kueue-manager-config")
    return yaml.safe_load(config_map["data"]["controller_manager_config.yaml"])


def _log_in(layout):
    token = run(*layout.kubectl, "create", "token", "kueue-controller-manager", f"--namespace={_NAMESPACE}")
    config = yaml.safe_load(layout.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": token.strip()}
    path = layout.config / "kueue.kubeconfig"
    path.touch(mode=0o600)
    path.write_text(yaml.safe_dump(config))
    return path


def _above_zero(amounts):
    return {name: parse_quantity(amount) for name, amount in amounts.items() if parse_quantity(amount)}


class Kueue:
    def __init__(self, cluster):
        self._cluster = cluster

    def apply(self, file):
        done = self._cluster.kubectl("apply", "--validate=strict", f"--filename={RECIPE / file}")
        assert done.returncode == 0, done.stderr

    def submit(self, pod, queue=SLICES):
        """As a Job that is not suspended: that is for Kueue to do."""
        body = job(pod)
        body["metadata"]["labels"] = {QUEUE_NAME: queue}
        self._cluster.create(body)

    def workload(self, name):
        """That of the Job or pod of this name."""
        found = self._cluster.list("Workload")
        return {each["metadata"]["ownerReferences"][0]["name"]: each for each in found}[name]

    def charge(self, name):
        """Waits for its admission, and returns all that Kueue took from the quota for it."""
        (pod_set,) = eventually(lambda: self.workload(name)["status"]["admission"]["podSetAssignments"])
        return _above_zero(pod_set.get("resourceUsage", {}))

    def refusal(self, name, saying):
        """Waits until Kueue has considered it and left it waiting, for this reason."""

        def message():
            reserved = condition(self.workload(name), "QuotaReserved")
            assert reserved["status"] == "False"
            assert saying in reserved["message"], reserved["message"]
            return reserved["message"]

        return eventually(message)

    def holds_back(self, name, saying):
        """Likewise, and checks that the Job has not started."""
        self.refusal(name, saying)
        assert self._cluster.get("Job", name)["spec"]["suspend"]
        assert self.pods(name) == []

    def pods(self, job_name):
        found = self._cluster.list("Pod", labelSelector=f"batch.kubernetes.io/job-name={job_name}")
        return [each["metadata"]["name"] for each in found]

    def pod(self, job_name):
        """Waits for the Job's one pod."""
        (name,) = eventually(lambda: self.pods(job_name))
        return name

    def emptied(self):
        """Waits until the next test has the whole quota."""
        eventually(lambda: not self._cluster.list("Workload"))
        eventually(
            lambda: not any(each["status"].get("reservingWorkloads") for each in self._cluster.list("ClusterQueue"))
        )

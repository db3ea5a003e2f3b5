"""What hosted platforms do to an install, played on a real API server.

The product listens on all addresses here, so the sandbox has a network namespace of its own.
"""

import ctypes
import json
import os
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
import requests
import yaml

from gpuslice_cli.admin.node_checks import version_of
from gpuslice_crds import names
from gpuslice_sandbox import binaries, chart
from gpuslice_sandbox.errors import SandboxError
from gpuslice_sandbox.product import GPUSLICE
from gpuslice_sandbox.shell import run
from tests.support import sandboxes
from tests.support.cluster import Cluster, condition, eventually
from tests.support.commands import fetch, findings, flag, kubectl, render, user_with
from tests.support.manifests import pod
from tests.support.parts import restarted

HOME = f"--namespace={names.NAMESPACE}"
FLEET = {"nodes": [{"name": "t4", "devices": [{"model": "Tesla T4", "memoryMiB": 15360}]}]}
_CLONE_NEWNET = 0x40000000


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    libc = ctypes.CDLL(None, use_errno=True)
    with Path("/proc/thread-self/ns/net").open() as home:
        if libc.unshare(_CLONE_NEWNET):
            sandboxes.without_kubelet(f"cannot make a network namespace: {os.strerror(ctypes.get_errno())}")
        try:
            run("ip", "link", "set", "lo", "up")
            with sandboxes.running(tmp_path_factory.mktemp("platforms"), FLEET, kubelets=False) as running:
                yield running
        finally:
            libc.setns(home.fileno(), _CLONE_NEWNET)


@pytest.fixture
def cluster(sandbox):
    cluster = Cluster(sandbox, has_kubelets=False)
    yield cluster
    cluster.close()


def remove(cluster, kinds):
    assert kubectl(cluster, "delete", kinds, "--all", "--force", HOME).returncode == 0


def without_addresses(argv):
    return [word for word in argv if "-address=" not in word]


def status_of(url, **options):
    with requests.Session() as http:
        http.trust_env = False
        try:
            return http.get(url, timeout=10, **options).status_code
        except requests.ConnectionError:
            return None


@pytest.mark.filterwarnings("ignore:Unverified HTTPS")
@pytest.mark.parametrize("part", ["operator", "agent/t4"])
def test_both_ip_families_are_served_by_default(sandbox, part):
    def answers(scheme, port, path):
        url = f"{scheme}://{{}}:{flag(sandbox, part, port)}/{path}"
        return [status_of(url.format(host), verify=False) for host in ("127.0.0.1", "[::1]")]

    with restarted(sandbox, part, without_addresses):
        eventually(lambda: any(answers("http", "metrics-port", "healthz")))

        assert answers("http", "metrics-port", "healthz") == [200, 200]
        if part == "operator":
            assert answers("https", "webhook-port", "pods") == [405, 405]


def test_on_the_hosts_network_only_the_pods_own_scheduler_reaches_the_extender(cluster, tmp_path):
    """Runs the pod's three containers as processes, with the chart's own arguments and scheduler configuration."""
    sandbox, port = cluster.sandbox, flag(cluster.sandbox, "operator", "webhook-port")
    objects = chart.objects(render(cluster, "operator.hostNetwork=true", f"webhook.port={port}"))
    deployment = chart.find(objects, "Deployment", "gpuslice-operator")
    assert cluster.apply(deployment | {"metadata": {"name": "valid"}}, dry_run=True).returncode == 0
    spec = deployment["spec"]["template"]["spec"]
    (keys,), (operator, scheduler) = spec["initContainers"], spec["containers"]
    (volume,) = keys["volumeMounts"]
    assert spec["hostNetwork"]
    assert all(volume | {"readOnly": True} in each["volumeMounts"] for each in (operator, scheduler))

    def mounted(text):
        return text.replace(volume["mountPath"], str(tmp_path))

    configuration = yaml.safe_load(mounted(chart.find(objects, "ConfigMap", names.SCHEDULER)["data"]["config.yaml"]))
    configuration["clientConnection"]["kubeconfig"] = sandbox.part("operator").command()[1]["KUBECONFIG"]
    run(*GPUSLICE, *map(mounted, keys["args"]))
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(configuration))

    with (
        restarted(sandbox, "scheduler", lambda argv: [*argv, f"--config={tmp_path}/config.yaml"]),
        restarted(sandbox, "operator", lambda _: [*GPUSLICE, *map(mounted, operator["args"])]),
    ):
        cluster.create(pod("placed", mem=4096))
        eventually(lambda: cluster.get("Pod", "placed")["spec"]["nodeName"] == "t4")

        url, own = configuration["extenders"][0]["urlPrefix"], configuration["extenders"][0]["tlsConfig"]
        assert status_of(url, verify=own["caFile"], cert=(own["certFile"], own["keyFile"])) == 404
        assert status_of(url, verify=own["caFile"]) is None
        assert status_of(url.replace("https:", "http:")) is None
    assert kubectl(cluster, "delete", "lease", names.SCHEDULER, HOME).returncode == 0


@contextmanager
def firewall(address, *ports):
    """Gives this network the address, and lets only those ports reach it."""
    rules = [f"pref 1 to {address} ipproto tcp dport {port} lookup local" for port in ports]
    rules += [f"pref 2 to {address} ipproto tcp dport 1-32767 prohibit", "pref 3 lookup local"]
    with ExitStack() as undo:
        for kind, words in [("address", f"{address}/32 dev lo"), *(("rule", each) for each in rules)]:
            try:
                run("ip", kind, "add", *words.split())
            except SandboxError as error:
                pytest.skip(f"this kernel cannot route by port: {error}")
            undo.callback(run, "ip", kind, "del", *words.split())
        run("ip", "rule", "del", "pref", "0")  # It would deliver to local addresses before any other rule is asked.
        undo.callback(run, "ip", "rule", "add", "pref", "0", "lookup", "local")
        yield


@pytest.mark.filterwarnings("ignore:Unverified HTTPS")
def test_behind_a_firewall_like_gkes_gpu_pods_are_admitted_once_the_webhook_moves_to_10250(cluster):
    """The chart's pod is an API object whose port a process serves. Kubernetes finds the port from the Service."""
    sandbox, address = cluster.sandbox, "10.244.0.2"
    operator = sandbox.part("operator")
    argv, env = operator.command()

    def install(*settings):
        remove(cluster, "deployments,replicasets,pods")
        deployment = chart.find(chart.objects(render(cluster, *settings)), "Deployment", "gpuslice-operator")
        assert kubectl(cluster, "apply", "--filename=-", stdin=yaml.safe_dump(deployment)).returncode == 0
        (placed,) = eventually(lambda: [e for e in fetch(cluster, "pods", HOME)["items"] if "nodeName" in e["spec"]])
        ready = {"podIP": address, "podIPs": [{"ip": address}], "conditions": [{"type": "Ready", "status": "True"}]}
        status = ["--subresource=status", f"--patch={json.dumps({'status': ready})}"]
        assert kubectl(cluster, "patch", "pod", placed["metadata"]["name"], HOME, *status).returncode == 0
        ports = [word for word in placed["spec"]["containers"][0]["args"] if word.startswith("--webhook-port=")]
        operator.kill()
        operator.define([*(word for word in argv if not word.startswith("--webhook-")), *ports], env).start()

    def admission():
        return cluster.apply(pod("app", mem=4096), dry_run=True)

    with (
        firewall(address, 443, 10250),
        restarted(sandbox, "apiserver", lambda words: [*words, "--enable-aggregator-routing=true"]),
    ):
        try:
            install()
            eventually(lambda: status_of("https://127.0.0.1:9443/pods", verify=False) == 405)
            eventually(lambda: f"dial tcp {address}:9443: connect: permission denied" in admission().stderr)

            install("webhook.port=10250")
            eventually(lambda: names.SCHEDULER in admission().stdout)
        finally:
            remove(cluster, "deployments,replicasets,pods")
            operator.kill()
            operator.define(argv, env).start()
    eventually(lambda: admission().returncode == 0)


def test_on_the_hosts_network_two_replicas_never_share_a_node(cluster):
    """They would share its host name, and both lead."""
    objects = chart.objects(render(cluster, "operator.hostNetwork=true", "operator.replicas=2"))
    deployment = yaml.safe_dump(chart.find(objects, "Deployment", "gpuslice-operator"))

    def verdicts():
        scheduled = (condition(each, "PodScheduled") for each in fetch(cluster, "pods", HOME)["items"])
        return sorted((each["status"], "free ports" in each.get("message", "")) for each in scheduled)

    try:
        assert kubectl(cluster, "apply", "--filename=-", stdin=deployment).returncode == 0
        eventually(lambda: verdicts() == [("False", True), ("True", False)])
    finally:
        remove(cluster, "deployments,replicasets,pods")


def test_doctor_reports_dra_that_competes_for_pods_or_cards(cluster, tmp_path):
    if version_of(binaries.kubernetes_version()) < (1, 34):
        pytest.skip("a DeviceClass can name a resource only from Kubernetes 1.34")

    def dra(kind, name, **spec):
        return {"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}

    def offer(node, driver):
        pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
        return dra(
            "ResourceSlice", f"{node}-{driver}", nodeName=node, driver=driver, pool=pool, devices=[{"name": "a"}]
        )

    def told(*arguments, **login):
        found = findings(cluster, *arguments, **login)[1]
        return [f"{each['level']} {each['message']}; {each['remedy']}" for each in found if each["check"] == "dra"]

    def planned(values):
        (tmp_path / "values.yaml").write_text(values)
        return told("--before-install", f"--values={tmp_path}/values.yaml")

    with restarted(cluster.sandbox, "apiserver", lambda argv: [*argv, "--feature-gates=DRAExtendedResource=true"]):
        try:
            cluster.create({"kind": "Node", "metadata": {"name": "theirs"}})
            harmless = dra("DeviceClass", "nic", extendedResourceName="example.com/nic")
            others = offer("t4", "compute-domain.nvidia.com"), offer("theirs", "gpu.nvidia.com")
            assert cluster.apply(harmless, *others).returncode == 0
            assert told() == []

            mapping = dra("DeviceClass", "gpu.nvidia.com", extendedResourceName="nvidia.com/gpu")
            assert cluster.apply(mapping, offer("t4", "gpu.nvidia.com")).returncode == 0
            pods, cards = told()
            assert pods.startswith("warning the DeviceClass gpu.nvidia.com serves nvidia.com/gpu")
            assert "scope.default=out" in pods
            assert cards.startswith("fault t4: the DRA driver gpu.nvidia.com offers its GPUs too")

            *same, later = planned("")
            assert same == [pods, cards]
            assert later.startswith("warning the DRA driver gpu.nvidia.com offers the GPUs of theirs;")
            assert planned("scope: {default: out}") == [cards, later]
            assert planned("vendors: {nvidia: {enabled: false}}") == []

            groups = ["", "apps", "batch"]
            rules = [{"apiGroups": groups, "resources": ["*"], "verbs": ["get", "list"]}]
            cluster.create({"kind": "ClusterRole", "metadata": {"name": "no-dra"}, "rules": rules})
            reader = user_with(cluster, "no-dra", everywhere=True, may="list nodes")
            (unknown,) = told("--before-install", kubeconfig=reader)
            assert unknown.startswith("warning it cannot be checked")
        finally:
            assert kubectl(cluster, "delete", "deviceclasses,resourceslices", "--all").returncode == 0
            cluster.delete("Node", "theirs")


def test_where_critical_pods_need_a_quota_the_chart_has_one_and_doctor_misses_it(cluster, tmp_path):
    """GKE's API servers limit the two system priority classes like this."""
    critical = ["system-node-critical", "system-cluster-critical"]
    limited = {
        "resource": "pods",
        "matchScopes": [{"scopeName": "PriorityClass", "operator": "In", "values": critical}],
    }
    version = {"apiVersion": "apiserver.config.k8s.io/v1"}
    quota = version | {"kind": "ResourceQuotaConfiguration", "limitedResources": [limited]}
    admission = version | {"kind": "AdmissionConfiguration"}
    file = tmp_path / "admission.json"
    file.write_text(json.dumps(admission | {"plugins": [{"name": "ResourceQuota", "configuration": quota}]}))

    def install(*settings):
        workloads = ("Deployment", "DaemonSet", "ResourceQuota")
        objects = [each for each in chart.objects(render(cluster, *settings)) if each["kind"] in workloads]
        assert kubectl(cluster, "apply", "--filename=-", stdin=yaml.safe_dump_all(objects)).returncode == 0

    def created():
        pods = fetch(cluster, "pods", HOME)["items"]
        return {each["metadata"]["labels"]["app.kubernetes.io/component"] for each in pods}

    def refusals():
        return [each for each in findings(cluster)[1] if each["check"] == "pods"]

    with restarted(cluster.sandbox, "apiserver", lambda argv: [*argv, f"--admission-control-config-file={file}"]):
        try:
            remove(cluster, "resourcequotas")
            install("platform.priorityQuota=false")
            eventually(lambda: len(refusals()) == 2)
            assert created() == set()
            for refusal in refusals():
                assert refusal["level"] == "fault"
                assert "insufficient quota to match these scopes" in refusal["message"]
                assert "platform.priorityQuota" in refusal["remedy"]

            install()
            eventually(lambda: created() == {"operator", "agent"})
            eventually(lambda: refusals() == [])
        finally:
            remove(cluster, "deployments,daemonsets,replicasets,pods")

"""What an administrator meets: a wrong CA bundle, a lax runtime, a rival plugin, and the monitoring."""

import io
import json
import re
import tarfile
from datetime import UTC, datetime

import pytest

from gpuslice_operator.service import certificates
from gpuslice_sandbox import chart
from tests.support import plain_plugin
from tests.support.cluster import eventually
from tests.support.commands import fetch, findings, flag, kubectl, render
from tests.support.manifests import container, deployment, pod
from tests.support.prometheus import running

NODES = ["two-24g"]
STACK = "host"  # These start from a node on which doctor finds nothing, and the GPU Operator's defaults are lax.
WEBHOOKS = "mutatingwebhookconfiguration/gpuslice"


def test_a_wrong_ca_bundle_fails_no_pod_and_is_repaired(cluster):
    def bundles():
        return {each["clientConfig"]["caBundle"] for each in fetch(cluster, WEBHOOKS)["webhooks"]}

    right, broken = bundles(), fetch(cluster, WEBHOOKS)
    for webhook in broken["webhooks"]:
        webhook["clientConfig"]["caBundle"] = certificates.bundle([certificates.issue("other", datetime.now(UTC))])
    # Without its right to repair it, so that the bundle stays wrong for long enough to matter.
    rules = cluster.get("ClusterRole", "gpuslice-operator")["rules"]
    read_only = [rule | {"verbs": ["list", "watch"]} if "resourceNames" in rule else rule for rule in rules]
    cluster.patch("ClusterRole", "gpuslice-operator", {"rules": read_only})
    try:
        assert kubectl(cluster, "replace", "--filename=-", stdin=json.dumps(broken)).returncode == 0
        eventually(lambda: any("x509" in each["message"] for each in findings(cluster)[1]))
        cluster.create(pod("cpu-only"), deployment(pod("server", mem=3000)))
        cluster.in_phase("Pod", "cpu-only", "Running")
        eventually(lambda: any("x509" in each["message"] for each in cluster.list("Event")))
        assert len(cluster.list("Pod")) == 1
    finally:
        cluster.patch("ClusterRole", "gpuslice-operator", {"rules": rules})

    eventually(lambda: bundles() == right, seconds=60)
    (server,) = eventually(lambda: cluster.list("Pod", labelSelector="app=server"))
    assert cluster.memory_of(server["metadata"]["name"]) == 3000


def test_with_the_webhook_switched_off_a_pod_that_has_a_handle_still_gets_its_slice(cluster):
    assert kubectl(cluster, "delete", WEBHOOKS).returncode == 0
    try:
        unchecked = pod("unchecked", gpu=1, mem=3000)
        eventually(lambda: "gpuslice" not in cluster.apply(unchecked, dry_run=True).stdout)
        cluster.create(unchecked)

        assert cluster.memory_of("unchecked") == 3000
        assert kubectl(cluster, "get", WEBHOOKS).returncode == 1
    finally:
        webhooks = chart.find(chart.objects(render(cluster)), "MutatingWebhookConfiguration", "gpuslice")
        kubectl(cluster, "apply", "--filename=-", stdin=json.dumps(webhooks))
    eventually(lambda: findings(cluster) == (0, []))


@pytest.fixture
def greedy_image(sandbox, tmp_path):
    """The sandbox's image, asking for every GPU as CUDA's images do."""
    name, path = "localhost/greedy:dev", tmp_path / "greedy.tar"
    with tarfile.open(sandbox.layout.images) as source, tarfile.open(path, "w") as copy:
        for member in source:
            content = source.extractfile(member).read()
            if member.name == "config.json":
                content = content.replace(b'"Env": [', b'"Env": ["NVIDIA_VISIBLE_DEVICES=all", ')
            elif member.name == "manifest.json":
                content = json.dumps([json.loads(content)[0] | {"RepoTags": [name]}]).encode()
            member.size = len(content)
            copy.addfile(member, io.BytesIO(content))
    sandbox.load_image(path)
    return name


def test_a_pod_that_names_all_gpus_gets_only_what_it_asked_for(cluster, greedy_image):
    ways = {"image": {"image": greedy_image}, "manifest": {"env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]}}
    for way, asks_for_all in ways.items():
        cluster.create(pod(f"a-{way}", container() | asks_for_all), pod(f"b-{way}", container(mem=4096) | asks_for_all))

    for way in ways:
        variables, cards = cluster.report(f"a-{way}")
        assert (variables["NVIDIA_VISIBLE_DEVICES"], cards) == ("all", set())
        assert len(cluster.received(f"b-{way}")["NVIDIA_VISIBLE_DEVICES"].split(",")) == 1


def test_doctor_warns_of_a_runtime_that_lets_any_pod_name_its_gpus(cluster, tmp_path):
    config, agent = tmp_path / "config.toml", cluster.sandbox.part("agent/two-24g")
    config.write_text("")
    argv, env = agent.command()
    agent.kill()
    agent.define([*argv, f"--toolkit-config={config}"], env).start()

    eventually(lambda: [(each["level"], each["check"]) for each in findings(cluster)[1]] == [("warning", "isolation")])

    setting = re.search(r"set (.* = false)", findings(cluster)[1][0]["remedy"])[1]
    config.write_text(setting)
    eventually(lambda: findings(cluster) == (0, []))


def test_doctor_finds_a_rival_plugin(cluster):
    with plain_plugin.running(cluster.sandbox, "two-24g", cards=2):
        eventually(lambda: [(each["level"], each["check"]) for each in findings(cluster)[1]] == [("fault", "rivals")])

    eventually(lambda: findings(cluster) == (0, []))


@pytest.fixture
def prometheus(sandbox, tmp_path):
    """Yields a function that asks a real Prometheus, which scrapes operator and agent and has the alert rules."""
    targets = [f"127.0.0.1:{flag(sandbox, part, 'metrics-port')}" for part in ("operator", "agent/two-24g")]
    with running(tmp_path, targets, [chart.CHART / "monitoring/alerts.yaml"]) as source:
        yield source.query


def test_every_panel_has_data_and_the_alerts_go_off(cluster, prometheus, fault):
    cluster.create(pod("runs", mem=20000), pod("waits", gpu=2, mem=20000))
    cluster.received("runs")
    panels = json.loads((chart.CHART / "monitoring/dashboard.json").read_text())["panels"]
    variables = {"$node": ".*", "$namespace": cluster.namespace, "$__rate_interval": "1m"}

    for expression in (target["expr"] for panel in panels for target in panel["targets"]):
        filled = re.sub(r"\$\w+", lambda match: variables[match[0]], expression)
        eventually(lambda filled=filled: prometheus(filled))

    def alerts():
        return {each["metric"]["alertname"].removeprefix("Gpuslice") for each in prometheus("ALERTS")}

    eventually(lambda: alerts() == {"RequestsWait"})
    fault("two-24g", 1 - cluster.bound("runs")["devices"][0]["index"], "lost")
    eventually(lambda: alerts() == {"RequestsWait", "DeviceUnhealthy"})
    cluster.sandbox.kill("operator")
    try:
        eventually(lambda: "HasNoLeader" in alerts())
    finally:
        cluster.sandbox.start("operator")

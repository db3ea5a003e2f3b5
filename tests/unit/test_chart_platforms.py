"""The chart's values for platforms that refuse or cannot reach an ordinary install."""

import shutil
import stat

import pytest
import yaml
from typer.testing import CliRunner

from gpuslice_cli.main import app
from gpuslice_sandbox import chart
from gpuslice_sandbox.errors import SandboxError
from gpuslice_sandbox.shell import run
from tests.unit.test_chart import extender, pod_of, programs, rendered

HOST_NETWORK = "operator.hostNetwork=true"


def on_openshift(*settings):
    options = [f"--kube-version={chart.KUBERNETES}", "--api-versions=security.openshift.io/v1"]
    options += [f"--set={each}" for each in settings]
    return chart.objects(run(programs() / "helm", "template", "gpuslice", chart.CHART, *options))


def security(objects):
    """The operator's fixed IDs, and the SCC that each account may use."""
    context = chart.find(objects, "Deployment", "gpuslice-operator")["spec"]["template"]["spec"]["securityContext"]
    assert context["runAsNonRoot"]
    granted = {
        binding["subjects"][0]["name"]: rule["resourceNames"]
        for binding in objects
        if binding["kind"] == "RoleBinding"
        for rule in chart.find(objects, "Role", binding["roleRef"]["name"])["rules"]
        if (rule["resources"], rule["verbs"]) == (["securitycontextconstraints"], ["use"])
    }
    return {context.get("runAsUser"), context.get("runAsGroup")}, granted


def test_on_openshift_the_platform_picks_the_user_and_only_the_agent_is_privileged():
    adapted = {None}, {"gpuslice-agent": ["privileged"]}

    assert security(on_openshift()) == security(rendered("platform.openshift=true")) == adapted
    assert security(rendered()) == security(on_openshift("platform.openshift=false")) == ({65532}, {})
    assert security(on_openshift(HOST_NETWORK))[1] == adapted[1] | {"gpuslice-operator": ["hostnetwork-v2"]}


@pytest.mark.parametrize(
    ("setting", "classes"),
    [
        ("agent.priorityClassName=system-cluster-critical", [["system-cluster-critical"]]),
        ("operator.priorityClassName=", [["system-node-critical"]]),
        ("operator.priorityClassName=,agent.priorityClassName=", []),
        ("platform.priorityQuota=false", []),
    ],
)
def test_the_quota_covers_the_priority_classes_in_use(setting, classes):
    quotas = [each["spec"] for each in rendered(setting) if each["kind"] == "ResourceQuota"]

    assert [each["scopeSelector"]["matchExpressions"][0]["values"] for each in quotas] == classes


def test_each_port_moves_everywhere_at_once():
    moved = "webhook.port=10250,operator.metricsPort=9401,operator.extenderPort=8889"
    operator = pod_of("operator", moved)["containers"][0]
    deployment = str(chart.find(rendered(moved), "Deployment", "gpuslice-operator"))

    assert {"--webhook-port=10250", "--metrics-port=9401", "--extender-port=8889"} <= set(operator["args"])
    assert {each["name"]: each["containerPort"] for each in operator["ports"]} == {"webhook": 10250, "metrics": 9401}
    assert extender(moved)["urlPrefix"] == "http://127.0.0.1:8889"
    assert [port for port in ("9443", "9400", "8888") if f"{port}'" in deployment or f": {port}" in deployment] == []


def test_the_extenders_key_is_private_and_outlasts_a_second_run(tmp_path):
    def make(path):
        return CliRunner().invoke(app, ["operator", f"--make-extender-keys={path}"])

    assert make(tmp_path / "a").exit_code == 0
    first = (tmp_path / "a").read_bytes()
    make(tmp_path / "a"), make(tmp_path / "b")

    assert (tmp_path / "a").read_bytes() == first != (tmp_path / "b").read_bytes()
    assert stat.S_IMODE((tmp_path / "a").stat().st_mode) == 0o600
    assert "cannot write" in make(tmp_path / "absent/a").stderr


def test_an_upgrade_on_the_hosts_network_needs_no_spare_node():
    strategy = chart.find(rendered(HOST_NETWORK), "Deployment", "gpuslice-operator")["spec"]["strategy"]

    assert strategy["rollingUpdate"] == {"maxUnavailable": 1, "maxSurge": 0}


@pytest.mark.parametrize(
    ("setting", "saying"),
    [
        ("webhook.port=443", "/webhook/port"),
        ("webhook.port=9400", "webhook.port, operator.metricsPort and operator.extenderPort: .* a port of its own"),
        (f"webhook.port=10250,{HOST_NETWORK}", "webhook.port: .* kubelet has 10250; choose"),
        ("platform.openshift=maybe", "/platform/openshift"),
    ],
)
def test_a_bad_value_is_refused_by_name(setting, saying):
    with pytest.raises(SandboxError, match=saying):
        rendered(setting)


def test_an_upgrade_that_reuses_older_values_gets_the_defaults(tmp_path):
    """Helm's --reuse-values puts the old release's values in place of the chart's."""
    older = shutil.copytree(chart.CHART, tmp_path / "chart")
    values = yaml.safe_load((older / "values.yaml").read_text())
    del values["platform"], values["webhook"]["port"], values["placement"]["memoryOvercommit"]
    for name in ("hostNetwork", "metricsPort", "extenderPort"):
        del values["operator"][name]
    (older / "values.yaml").write_text(yaml.safe_dump(values))

    assert chart.objects(chart.render(programs() / "helm", chart=older)) == rendered()

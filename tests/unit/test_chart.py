import asyncio
import importlib.metadata
import subprocess
from functools import cache

import pytest
import typer.main
import yaml

from gpuslice_cli.main import app
from gpuslice_crds import names
from gpuslice_sandbox import binaries, chart
from gpuslice_sandbox.errors import SandboxError
from gpuslice_sandbox.layout import MANIFESTS


@cache
def programs():
    return asyncio.run(binaries.kubernetes(print))


@cache
def rendered(*settings, version=chart.KUBERNETES):
    return chart.objects(chart.render(programs() / "helm", settings=settings, version=version))


def pod_of(name, *settings, **options):
    kind = {"operator": "Deployment", "agent": "DaemonSet"}[name]
    return chart.find(rendered(*settings, **options), kind, f"gpuslice-{name}")["spec"]["template"]["spec"]


def extender(*settings):
    configuration = chart.find(rendered(*settings), "ConfigMap", names.SCHEDULER)["data"]["config.yaml"]
    return yaml.safe_load(configuration)["extenders"][0]


def webhooks(*settings):
    return [hook for each in rendered(*settings) for hook in each.get("webhooks", [])]


def test_two_renders_are_byte_identical():
    assert chart.render(programs() / "helm") == chart.render(programs() / "helm")


def test_there_is_no_hook_job_or_secret():
    objects = rendered()

    assert not {"Job", "Pod", "Secret"} & {each["kind"] for each in objects}
    assert [key for each in objects for key in each["metadata"].get("annotations", {}) if "hook" in key] == []


def test_the_chart_leaves_bundle_and_namespace_selector_to_the_operator():
    assert (len(webhooks()), len(webhooks("dra.enabled=false"))) == (20, 16)
    assert [
        hook["name"] for hook in webhooks() if "namespaceSelector" in hook or "caBundle" in hook["clientConfig"]
    ] == []


def test_the_chart_has_the_version_of_the_package():
    metadata = yaml.safe_load((chart.CHART / "Chart.yaml").read_text())

    assert metadata["version"] == metadata["appVersion"] == importlib.metadata.version("gpuslice")


@pytest.mark.parametrize(
    ("cluster", "tag"), [("v1.31.4", "v1.31.4"), ("v1.33.5-eks-113cf36", "v1.33.5"), ("v1.32.1+k3s1", "v1.32.1")]
)
def test_the_scheduler_follows_the_clusters_version(cluster, tag):
    assert pod_of("operator", version=cluster)["containers"][1]["image"].endswith(f"/kube-scheduler:{tag}")


def test_the_scheduler_counts_the_handles_and_leaves_the_rest_to_the_extender():
    ignored = {each["name"]: each.get("ignoredByScheduler", False) for each in extender()["managedResources"]}

    assert ignored == dict.fromkeys(names.HANDLES, False) | dict.fromkeys([*names.TOTALS, *names.AMOUNTS], True)


def test_a_vendor_that_is_off_is_off_everywhere():
    off = "vendors.ascend.enabled=false"

    assert "huawei" in str([webhooks(), extender()])
    assert "huawei" not in str([webhooks(off), extender(off)])
    assert all("--vendors=nvidia" in pod_of(name, off)["containers"][0]["args"] for name in ("operator", "agent"))


def test_the_operators_pod_is_confined():
    pod = pod_of("operator")

    assert pod["securityContext"]["runAsNonRoot"]
    assert [each["securityContext"]["readOnlyRootFilesystem"] for each in pod["containers"]] == [True, True]
    assert extender()["urlPrefix"].startswith("http://127.0.0.1:")


@pytest.mark.parametrize("command", ["operator", "agent"])
def test_every_flag_that_the_chart_can_render_exists(command):
    everything = (
        "vendors.nvidia.runtimeClass=nvidia,vendors.ascend.runtimeClass=ascend,placement.policy=spread,"
        "placement.preemption=false,"
        "agent.driverRoot=/opt/nvidia,formats.gpushareUnit=MiB,scope.takeOver={a,b}"
    )
    name, *flags = pod_of(command, everything)["containers"][0]["args"]

    parsed = (
        typer.main.get_command(app)
        .commands[name]
        .make_context(name, [each.replace("=/host", "=/") for each in flags])
        .params
    )

    expected = {
        "operator": {
            "take_over": "a,b",
            "policy": "spread",
            "preemption": False,
            "gpushare_unit": "MiB",
            "leader_election": True,
        },
        "agent": {"standby": True, "metrics_port": 9400},
    }
    assert parsed.items() >= expected[command].items()


@pytest.mark.parametrize(
    ("value", "levels"), [("false", []), ("labelled", ["pod", "namespace"]), ("true", ["pod", "namespace", "default"])]
)
def test_the_webhooks_for_host_pods_are_opt_in_and_fail_open(value, levels):
    added = [hook for hook in webhooks(f"scope.hostPods={value}") if hook not in webhooks()]

    assert [(hook["name"], hook["failurePolicy"]) for hook in added] == [
        (f"host-pods-by-{level}.gpuslice.dev", "Ignore") for level in levels
    ]


def test_the_understudy_has_kubelets_folder_and_nothing_else_of_the_host():
    agent, understudy = pod_of("agent", "agent.kubelet.distribution=k0s")["containers"]
    name, *flags = understudy["args"]
    (folder,) = typer.main.get_command(app).commands[name].make_context(name, flags).params["device_plugin_dir"]

    assert f"--device-plugin-dir={folder}" in agent["args"]
    assert [each["mountPath"] for each in understudy["volumeMounts"]] == [str(folder)]
    assert understudy["securityContext"]["capabilities"] == {"drop": ["ALL"]}
    assert len(pod_of("agent", "agent.understudy=false")["containers"]) == 1


@pytest.mark.parametrize(
    ("setting", "saying"),
    [
        ("operator.replica=3", "'replica' not allowed"),
        ("agent.kubelet.distribution=rke", "/agent/kubelet/distribution"),
        ("agent.stateDir=relative", "/agent/stateDir"),
        ("scope.default=maybe", "/scope/default"),
        ("vendors.nvidia.enabled=false,vendors.ascend.enabled=false", "vendors: all are switched off"),
    ],
)
def test_a_bad_value_is_refused_by_name(setting, saying):
    with pytest.raises(SandboxError, match=saying):
        rendered(setting)


def test_the_kustomization_builds_to_the_chart_without_claims():
    expected = rendered("dra.enabled=false")
    command = [programs() / "kubectl", "kustomize", MANIFESTS / "plain"]
    namespace, *built = chart.objects(subprocess.run(command, capture_output=True, text=True, check=True).stdout)

    assert namespace["metadata"]["name"] == names.NAMESPACE
    assert len(built) == len(expected)
    assert [each for each in expected if each not in built] == []


def test_monitoring_is_off_by_default_and_carries_the_shipped_files():
    objects = rendered("monitoring.podMonitor=true,monitoring.alerts=true,monitoring.dashboard=true")
    folder = chart.CHART / "monitoring"

    assert len(objects) == len(rendered()) + 3
    assert chart.find(objects, "PrometheusRule", "gpuslice")["spec"] == yaml.safe_load(
        (folder / "alerts.yaml").read_text()
    )
    assert (
        chart.find(objects, "ConfigMap", "gpuslice-dashboard")["data"]["gpuslice.json"]
        == (folder / "dashboard.json").read_text()
    )


def test_huaweis_folders_are_mounted_only_on_request():
    def folders(*settings):
        return {volume["hostPath"]["path"] for volume in pod_of("agent", *settings)["volumes"]}

    assert folders("agent.mountAscendDriver=true") - folders() == {"/usr/local/dcmi", "/usr/local/Ascend/driver"}


def test_stray_vnpus_are_destroyed_only_on_request():
    def flags(*settings):
        return set(pod_of("agent", *settings)["containers"][0]["args"])

    assert flags("agent.destroyStrayVnpus=true") - flags() == {"--destroy-stray-vnpus"}


@pytest.mark.parametrize(
    ("version", "setting", "served"),
    [
        ("v1.34.1-eks-113cf36", "auto", True),
        ("v1.33.5", "auto", False),
        ("v1.31.4", "auto", False),
        ("v1.34.1", "false", False),
        ("v1.33.5", "true", True),
    ],
)
def test_claims_are_served_where_the_cluster_has_them_unless_overridden(version, setting, served):
    objects = rendered(f"dra.enabled={setting}", version=version)
    classes = [each["metadata"]["name"] for each in objects if each["kind"] == "DeviceClass"]

    assert classes == (["gpuslice.dev"] if served else [])
    assert [word in str(objects) for word in ("'--dra'", "resourceclaims", "plugins_registry")] == [served] * 3


@pytest.mark.parametrize(
    ("setting", "folder"),
    [
        ("dra.enabled=auto", "/var/lib/kubelet/plugins_registry"),
        ("agent.kubelet.distribution=k0s", "/var/lib/k0s/kubelet/plugins_registry"),
        ("agent.kubelet.pluginRegistryDir=/data/plugins", "/data/plugins"),
    ],
)
def test_the_agent_registers_for_claims_in_kubelets_own_folder(setting, folder):
    assert folder in {volume["hostPath"]["path"] for volume in pod_of("agent", setting)["volumes"]}

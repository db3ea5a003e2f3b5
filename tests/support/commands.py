"""Runs the command line, Helm, and kubectl as another user, against a sandbox."""

import json
import subprocess
import sys
import time
from pathlib import Path

import requests
import yaml
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

from gpuslice_cli.main import app
from gpuslice_sandbox import binaries, chart
from tests.support.cluster import eventually

PROGRAMS = Path(sys.executable).parent


def gpuslice(cluster, *arguments, kubeconfig=None):
    """In this process, which saves a second of imports each time."""
    login = f"--kubeconfig={kubeconfig or cluster.sandbox.layout.kubeconfig}"
    return CliRunner().invoke(app, [*arguments, login], catch_exceptions=False)


def as_json(cluster, *arguments):
    return json.loads(gpuslice(cluster, *arguments, "--output=json").stdout)


def findings(cluster, *arguments, **login):
    """Doctor's exit status, and what it found that is not in order."""
    result = gpuslice(cluster, "doctor", "--output=json", *arguments, **login)
    found = [each for each in json.loads(result.stdout)["findings"] if each["level"] != "ok"]
    assert all(each["remedy"] for each in found)
    return result.exit_code, found


def kubectl(cluster, *arguments, stdin=None):
    """With no namespace, for manifests that name their own."""
    command = [*cluster.sandbox.layout.kubectl, *arguments]
    return subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=120)


def fetch(cluster, *arguments):
    done = kubectl(cluster, "get", "--output=json", *arguments)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def render(cluster, *settings, source=chart.CHART):
    """The chart, with the values that the sandbox has."""
    layout = cluster.sandbox.layout
    return chart.render(
        layout.bin / "helm", yaml.safe_load(layout.values.read_text()), settings, source, binaries.kubernetes_version()
    )


def user_with(cluster, role, *, everywhere=False, may="list gpuallocations"):
    """Returns a kubeconfig that has the ClusterRole, in the test's namespace or everywhere."""
    name = f"{role}-{cluster.namespace}-{time.monotonic_ns()}"
    binding = "clusterrolebinding" if everywhere else "rolebinding"
    assert cluster.kubectl("create", binding, name, f"--clusterrole={role}", f"--user={name}").returncode == 0
    eventually(lambda: cluster.kubectl("auth", "can-i", *may.split(), f"--as={name}").returncode == 0)
    config = yaml.safe_load(cluster.sandbox.layout.kubeconfig.read_text())
    config["users"][0]["user"]["as"] = name
    config["contexts"][0]["context"]["namespace"] = cluster.namespace
    path = cluster.sandbox.layout.state / f"{name}.kubeconfig"
    path.write_text(yaml.safe_dump(config))
    return path


def flag(sandbox, part, name):
    argv, _ = sandbox.part(part).command()
    return next(word.partition("=")[2] for word in reversed(argv) if word.startswith(f"--{name}="))


def samples(sandbox, part):
    try:
        text = requests.get(f"http://127.0.0.1:{flag(sandbox, part, 'metrics-port')}/metrics", timeout=30).text
    except requests.ConnectionError:
        return []
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def metric(sandbox, part, name, **labels):
    found = [
        each.value for each in samples(sandbox, part) if each.name == name and each.labels.items() >= labels.items()
    ]
    return sum(found) if found else None

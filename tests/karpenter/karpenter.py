"""Runs Karpenter against a sandbox, and gives a test's view of it."""

import json

from typer.testing import CliRunner

from gpuslice_cli.autoscaler.templates import INSTANCE_TYPE
from gpuslice_cli.main import app
from gpuslice_crds import names
from gpuslice_sandbox.parts import Part
from gpuslice_sandbox.shell import free_port, run
from tests.karpenter import machines
from tests.support.cluster import condition, eventually
from tests.support.commands import kubectl, metric

_NODE_CLASS = {"apiVersion": "karpenter.kwok.sh/v1alpha1", "kind": "KWOKNodeClass", "metadata": {"name": "default"}}


def start(sandbox, program, crds):
    """As a part of the sandbox, which then also ends it."""
    layout = sandbox.layout
    run(*layout.kubectl, "apply", "--server-side", f"--filename={crds}")
    run(*layout.kubectl, "wait", "--for=condition=Established", "crd", "--all")
    run(*layout.kubectl, "apply", "--filename=-", stdin=json.dumps(_NODE_CLASS))
    types = layout.config / "instance-types.json"
    types.write_text(json.dumps(machines.instance_types()))
    flags = {
        "instance-types-file-path": types,
        "feature-gates": "NodeOverlay=true",
        "disable-leader-election": "true",
        "metrics-port": free_port(),
        "health-probe-port": free_port(),
    }
    argv = [program, *(f"--{name}={value}" for name, value in flags.items())]
    Part(layout, "karpenter").define(argv, {"KUBECONFIG": layout.kubeconfig}).start()


def printed(*flags):
    result = CliRunner().invoke(app, ["autoscaler", "--for=karpenter", *flags], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def described(instance_type):
    """The flags for a type of node that the cluster does not have yet."""
    card = [f"--model={machines.MODEL}", f"--memory-mib={machines.CARD_MIB}"]
    return [*card, f"--cards={machines.CARDS[instance_type]}", f"--instance-type={instance_type}"]


class Karpenter:
    def __init__(self, cluster):
        self._cluster = cluster

    def apply_overlays(self, text):
        done = kubectl(self._cluster, "apply", "--validate=strict", "--filename=-", stdin=text)
        assert done.returncode == 0, done.stderr
        eventually(lambda: all(condition(each)["status"] == "True" for each in self._cluster.list("NodeOverlay")))

    def add_pool(self, instance_type, *, overlay=True, limits=None, labels=None, taints=()):
        template = {
            "metadata": {"labels": labels or {names.MANAGED: "true"}},
            "spec": {
                "nodeClassRef": {"group": "karpenter.kwok.sh", "kind": "KWOKNodeClass", "name": "default"},
                "requirements": [{"key": INSTANCE_TYPE, "operator": "In", "values": [instance_type]}],
                "taints": list(taints),
            },
        }
        # With a budget for every node at once, a node that stays was not merely next in line.
        disruption = {"consolidationPolicy": "WhenEmpty", "consolidateAfter": "Never", "budgets": [{"nodes": "100%"}]}
        spec = {"template": template, "disruption": disruption} | ({"limits": limits} if limits else {})
        pool = {"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": "gpus"}, "spec": spec}
        self._cluster.create(pool)
        eventually(lambda: condition(self._cluster.get("NodePool", "gpus"))["status"] == "True")
        if overlay:
            self.apply_overlays(printed(*described(instance_type)))

    def change_pool(self, **spec):
        self._cluster.patch("NodePool", "gpus", {"spec": spec})

    def launched(self):
        """Its NodeClaims, which come before their Nodes."""
        return len(self._cluster.list("NodeClaim"))

    def nodes(self):
        found = self._cluster.list("Node", labelSelector="karpenter.sh/nodepool")
        return {each["metadata"]["name"] for each in found}

    def initialized(self, count):
        """Waits until it has this many nodes, and takes each for what it advertises."""
        selector = "karpenter.sh/initialized=true"
        eventually(lambda: len(self._cluster.list("Node", labelSelector=selector)) == count)

    def reconsiders(self):
        """Waits for a whole round over the waiting pods that began after this call, and for what it launches."""
        self._two_more("karpenter_scheduler_scheduling_duration_seconds_count", controller="provisioner")

    def looks_for_savings(self):
        """Likewise for a round over the nodes. The search for a single node to drain is its last step."""
        self._two_more(
            "karpenter_voluntary_disruption_decision_evaluation_duration_seconds_count", consolidation_type="single"
        )

    def _two_more(self, counter, **labels):
        def count():
            return metric(self._cluster.sandbox, "karpenter", counter, **labels) or 0

        before = count()
        eventually(lambda: count() >= before + 2)

    def clear(self):
        for kind in ("NodePool", "NodeOverlay", "NodeClaim"):
            self._cluster.delete(kind)
        eventually(lambda: not (self.launched() or self.nodes() or self._cluster.list("GPUNode")))

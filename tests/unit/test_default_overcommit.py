import pytest
from typer.testing import CliRunner

from gpuslice_cli.admin import before_install
from gpuslice_cli.admin.installed import Install
from gpuslice_cli.admin.session import CommandError
from gpuslice_cli.main import app
from gpuslice_crds.node import GPUNode
from gpuslice_kube import kinds
from gpuslice_operator.ledger import views
from gpuslice_operator.ledger.ledger import Ledger
from gpuslice_operator.ledger.rules import Rules
from gpuslice_operator.reconcilers import nodes
from gpuslice_sandbox import chart
from gpuslice_sandbox.errors import SandboxError
from tests.unit.test_chart import rendered


def gpu_node(vendor="nvidia", own=None, **status):
    card = {"uuid": "a", "index": 0, "model": "m", "memoryMiB": 1000, "allocatableMiB": 1000, "healthy": True}
    return {
        "metadata": {"name": "n", "uid": "n", "resourceVersion": "1", "generation": 1},
        "spec": {"memoryOvercommit": own},
        "status": {"devices": [card | {"vendor": vendor}]} | status,
    }


@pytest.mark.parametrize(
    ("vendor", "own", "mib"), [("nvidia", None, 2000), ("nvidia", 1, 1000), ("nvidia", 3, 3000), ("ascend", None, 1000)]
)
def test_operator_and_agent_agree_on_what_a_device_holds(vendor, own, mib):
    node = GPUNode.model_validate(gpu_node(vendor, own, defaultMemoryOvercommit=2))

    assert views.empty_view("n", None, node, Rules(memory_overcommit=2)).devices[0].capacity_mib == mib
    assert node.settings.capacity_mib(node.status.devices[0]) == mib


@pytest.mark.parametrize(("before", "after", "published"), [(1, 2, 2), (2, 1.5, 1.5), (2, 1, None)])
def test_a_changed_default_is_published_once_even_if_nothing_else_changes(before, after, published):
    def step(default, status):
        ledger = Ledger(Rules(memory_overcommit=default))
        body = gpu_node(**status)
        body["status"]["devices"] = []
        ledger.versions[kinds.GPU_NODES].observe(body)
        return nodes.next_step(ledger, "n", 0)

    old = step(before, {}).status
    new = step(after, old).status

    assert new.get("defaultMemoryOvercommit") == published
    assert step(after, new) is None


def test_the_commands_read_the_default_from_the_install_and_from_planned_values(tmp_path):
    operator = chart.find(rendered("placement.memoryOvercommit=1.5"), "Deployment", "gpuslice-operator")
    values = tmp_path / "values.yaml"
    values.write_text("placement: {memoryOvercommit: 1.5}")

    assert Install("x", operator, None).rules.memory_overcommit == 1.5
    assert before_install._planned(values)[0].memory_overcommit == 1.5


@pytest.mark.parametrize("bad", ["0", "0.5", "11", "10.5", "nan"])
def test_a_bad_default_is_refused_by_name(bad, tmp_path):
    (tmp_path / "values.yaml").write_text(f"placement: {{memoryOvercommit: {bad}}}")
    result = CliRunner().invoke(
        app, ["operator", f"--memory-overcommit={bad}"], env={"KUBECONFIG": str(tmp_path / "no")}
    )

    assert (result.exit_code, "from 1 to 10" in result.stderr) == (2, True)
    with pytest.raises(SandboxError, match="/placement/memoryOvercommit"):
        rendered(f"placement.memoryOvercommit={bad}")
    with pytest.raises(CommandError, match=r"overcommit.* from 1 to 10"):
        before_install._planned(tmp_path / "values.yaml")

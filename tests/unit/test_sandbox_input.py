import pytest

from gpuslice_sandbox import fleet
from gpuslice_sandbox.errors import SandboxError
from gpuslice_sandbox.sandbox import Sandbox

FLEET = """
nodes:
  - name: bulk
    replicas: 2
    labels: {zone: 1, gpuslice.dev/managed: false}
    devices: [{model: Tesla T4, memoryMiB: 15360}]
"""


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_a_fleet_file_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / "fleet.yaml").write_text(FLEET, encoding=encoding, newline=newline)

    nodes = fleet.load(tmp_path / "fleet.yaml").each_node()
    assert [(node.name, node.managed, node.labels["zone"]) for node in nodes] == [
        ("bulk-0", False, "1"),
        ("bulk-1", False, "1"),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FLEET.replace("15360", "15Gi"), "nodes[0].devices[0].memoryMiB: Input should be a valid integer"),
        (FLEET.replace("memoryMiB", "memory"), "nodes[0].devices[0].memory: Extra inputs"),
        (FLEET.replace("15360", "1, faults: [hot]"), "faults[0]: 'hot' is no fault; use lost"),
        (FLEET.replace("15360", "1, reservedMiB: 2"), "add up to more than memoryMiB"),
        (FLEET + "  - name: bulk-1", "2 nodes are named bulk-1"),
        ("nodes: [", "is not valid YAML"),
        ("", "A small valid one: nodes:"),
    ],
)
def test_a_bad_fleet_file_names_the_field(tmp_path, text, message):
    (tmp_path / "fleet.yaml").write_text(text)

    with pytest.raises(SandboxError) as raised:
        fleet.load(tmp_path / "fleet.yaml")
    assert message in str(raised.value)


def test_a_folder_with_somebodys_files_is_left_alone(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/precious").touch()

    with pytest.raises(SandboxError, match="is not a sandbox's; choose a new or empty folder"):
        Sandbox(tmp_path).up(fleet.DEFAULT, print)
    assert (tmp_path / "bin/precious").exists()

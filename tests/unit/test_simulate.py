import json

import pytest
import yaml
from typer.testing import CliRunner

from gpuslice_cli.main import app
from gpuslice_cli.simulate import inputs
from gpuslice_cli.simulate.tables import InputError
from gpuslice_operator.dialects.request import DEFAULT_OPTIONS
from gpuslice_operator.simulation import experiments
from gpuslice_operator.simulation.world import World
from tests.support.manifests import allocation, deployment, gang, guarantee, pod, quota

NODES = "sn,cpu_milli,memory_mib,gpu,model\n" + "".join(f"n{n},64000,262144,4,T4\n" for n in range(12))
PODS = """name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec
whole,12000,16384,1,1000,
most,4000,8192,1,700,T4|V100
some,2000,4096,1,300,
pair,8000,8192,2,1000,
plain,1000,1024,0,0,
"""


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


def simulate(*arguments):
    return CliRunner().invoke(app, ["simulate", *map(str, arguments)], catch_exceptions=False)


def test_a_trace_is_replayed_for_each_policy_and_repeats_exactly(write, tmp_path):
    trace = "--nodes", write("n.csv", NODES), "--pods", write("p.csv", PODS), "--seeds=2"
    result = json.loads(simulate(*trace, "-o", "json", "--plot", tmp_path / "fill.png").stdout)

    assert 100 >= result["least-waste"]["allocatedAt130"] >= result["least-waste"]["allocatedAt100"] > 85
    assert result["least-waste"]["allocatedAt100"] > result["spread"]["allocatedAt100"]
    assert (tmp_path / "fill.png").read_bytes().startswith(b"\x89PNG")
    assert f"{result['binpack']['allocatedAt100']:g}" in simulate(*trace, "--policy=binpack").stdout
    assert (
        50 < yaml.safe_load(simulate(*trace, "--mode=departures", "-oyaml").stdout)["binpack"]["demandAdmitted"] < 100
    )


def test_a_what_if_says_what_would_not_fit_and_why(write):
    fleet = write("f.yaml", "nodes: [{name: n1, devices: [{model: T4, memoryMiB: 15360, reservedMiB: 450, count: 2}]}]")
    manifests = [
        allocation("kept", memory="10Gi"),
        pod("user", uses="kept"),
        deployment(pod("web", share=7), replicas=3),
    ]
    result = simulate(
        "--fleet", fleet, "-f", write("m.yaml", yaml.safe_dump_all(manifests)), "--policy=binpack", "-ojson"
    )

    figures = json.loads(result.stdout)["binpack"]
    assert (figures["placed"], figures["refused"]) == (4, 1)
    assert "needs a GPU with 7168 MiB; on node n1, GPU 0 has 4670 MiB free" in figures["refusals"]["deployment/web-2"]


@pytest.mark.parametrize(
    "saved",
    [
        PODS.replace("\n", "\r\n").encode("utf-8-sig"),
        PODS.replace(",", "\t").encode("utf-16"),
        "sep=;\nA title\n\n" + PODS.replace(",", ";").replace("12000", "12.000").replace("700", "700,0") + ";;;;;\n",
        PODS.replace(",", ", ").replace("cpu_milli", "CPU Milli").replace("16384", '"16,384"').replace("4000", "4E+03"),
    ],
)
def test_a_trace_means_the_same_however_it_was_saved(write, saved):
    start = inputs.nodes_from_csv(write("n.csv", NODES))
    assert inputs.pods_from_csv(write("saved.csv", saved), start) == inputs.pods_from_csv(write("p.csv", PODS), start)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("700", "0.7", "row 3, column gpu_milli: '0.7' is not a whole number from 1 to 1000"),
        ("4096", "4GB", "row 4, column memory_mib: '4GB'"),
        ("2000", "", "row 4, column cpu_milli: ''"),
        ("T4|V100", "T4,V100", "row 3: it has more values than the header has columns"),
        ("plain", "Total", "row 6: 'Total' looks like a row of sums"),
        ("num_gpu", "gpus", "no header row with the columns cpu_milli, memory_mib, num_gpu"),
    ],
)
def test_a_bad_value_is_named_by_row_and_column(write, old, new, message):
    with pytest.raises(InputError, match=message):
        inputs.pods_from_csv(write("p.csv", PODS.replace(old, new)), inputs.nodes_from_csv(write("n.csv", NODES)))


def big_cards(nodes):
    return "sn,cpu_milli,memory_mib,gpu,gpu_memory_mib\n" + "".join(f"n{n},1,1,8,81920\n" for n in range(nodes))


def slices_of(mib):
    return f"cpu_milli,memory_mib,num_gpu,gpu_memory_mib\n0,0,1,{mib}\n"


@pytest.mark.parametrize(("mode", "arrivals"), [("fill", "1,022,362"), ("departures", "3,145,728")])
def test_a_replay_that_would_draw_too_many_pods_is_refused_before_it_draws_any(write, monkeypatch, mode, arrivals):
    monkeypatch.setattr(World, "admit", None)  # A replay that began would fail at once.
    trace = "--nodes", write("n.csv", big_cards(120)), "--pods", write("p.csv", slices_of(100))
    result = simulate(*trace, f"--mode={mode}", "--policy=binpack")

    assert result.exit_code == 1
    assert f"about {arrivals} pods" in result.stderr
    assert "give fewer nodes or larger pods, or use --mode once" in result.stderr


def test_manifests_may_not_have_more_pods_in_all_than_a_replay_takes(write, monkeypatch):
    monkeypatch.setattr(experiments, "MOST_ARRIVALS", 5, raising=False)
    manifests = yaml.safe_dump_all(deployment(pod(name, gpu=1), replicas=3) for name in "ab")
    result = simulate("--nodes", write("n.csv", NODES), "-f", write("m.yaml", manifests), "--policy=binpack")
    assert "m.yaml has more than 5 pods; lower their replicas" in result.stderr


@pytest.mark.parametrize(
    ("field", "value"),
    [("count", 0), ("count", 65), ("memory", "-1Gi"), ("memory", "1Mi"), ("memoryPercent", -5), ("compute", 101)],
)
def test_an_allocation_that_a_cluster_would_refuse_is_refused(write, field, value):
    manifest = write("m.yaml", yaml.safe_dump(allocation("a", **{field: value})))
    with pytest.raises(InputError, match=f"gpuallocation/a: spec.{field}: .*; write "):
        inputs.pods_from_manifests(manifest, inputs.nodes_from_csv(write("n.csv", NODES)), DEFAULT_OPTIONS)


@pytest.mark.parametrize(("mib", "too_small", "capped"), [(99, True, True), (4096, False, True), (8192, False, False)])
def test_it_says_when_slices_are_too_small_for_a_cluster_or_to_fill_a_card(write, mib, too_small, capped):
    trace = "--nodes", write("n.csv", big_cards(1).replace(",8,", ",1,")), "--pods", write("p.csv", slices_of(mib))
    notes = simulate(*trace, "--policy=binpack").stderr
    assert ("a cluster refuses less than 100 MiB" in notes) == too_small
    assert (f"maxSlicesPerDevice lets slices of this size fill about {1000 * mib / 81920:.3g}%" in notes) == capped


def what_if(tmp_path, cards, *bodies, options=()):
    fleet, manifests = tmp_path / "fleet.yaml", tmp_path / "pods.yaml"
    fleet.write_text(
        yaml.safe_dump({"nodes": [{"name": "a", "devices": [{"model": "A10", "memoryMiB": 8000, "count": cards}]}]})
    )
    manifests.write_text(yaml.safe_dump_all(bodies))
    arguments = [
        "simulate",
        f"--fleet={fleet}",
        f"--filename={manifests}",
        "--policy=spread",
        "--output=json",
        *options,
    ]
    return json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)["spread"]


def test_a_gang_is_replayed_whole_or_not_at_all(tmp_path):
    figures = what_if(tmp_path, 3, *gang("four", 4, gpu=1), *gang("two", 2, gpu=1))
    assert (figures["placed"], figures["refused"]) == (2, 4)
    assert figures["refusals"]["pod/four-0"].startswith("gang four: 3 of 4 fit; the fourth needs 1 whole GPU")


def test_borrowed_room_is_taken_back_in_a_replay(tmp_path):
    borrowers = [guarantee(mem=8000), deployment(pod("batch", gpu=1), 3)]
    for each in borrowers:
        each["metadata"]["namespace"] = "other"
    figures = what_if(tmp_path, 3, *borrowers, quota(mem=8000), deployment(pod("owner", gpu=1), 2))
    assert (figures["placed"], figures["evictions"], list(figures["refusals"])) == (4, 1, ["deployment/owner-1"])


def test_pods_are_moved_in_a_replay_only_when_asked(tmp_path):
    bodies = deployment(pod("web", mem=2000), 3), pod("large", gpu=2)
    assert what_if(tmp_path, 3, *bodies)["refused"] == 1
    figures = what_if(tmp_path, 3, *bodies, options=["--defragment"])
    assert (figures["refused"], figures["moves"], "evictions" in figures) == (0, 2, False)

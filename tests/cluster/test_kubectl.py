import re
from pathlib import Path

import yaml

from gpuslice_crds.allocation import GPUAllocation
from gpuslice_crds.node import GPUNode
from tests.support.cluster import eventually
from tests.support.manifests import allocation


def table(cluster, *arguments):
    header, *rows = cluster.kubectl("get", *arguments).stdout.splitlines()
    starts = [column.start() for column in re.finditer(r"\S+", header)]

    def cells(line):
        return [line[start:end].strip() for start, end in zip(starts, [*starts[1:], None], strict=True)]

    return {row[0]: dict(zip(cells(header), row, strict=True)) for row in map(cells, rows)}


def test_the_columns_show_what_is_held_and_why_the_rest_waits(cluster):
    cluster.create(
        allocation("held", count=2, memory="20Gi", compute=30), allocation("waits", on="a100", memory="70Gi")
    )
    cluster.allocated("a100", 40960)
    cluster.in_phase("GPUAllocation", "waits", "Pending")

    node = table(cluster, "gpunodes")["a100"]
    assert [node[column] for column in ("READY", "DEVICES", "MODELS", "FREE-MIB", "TOTAL-MIB", "SLICES")] == [
        "True", "2", "2x NVIDIA A100-SXM4-80GB", "122880", "163840", "2",
    ]  # fmt: skip
    rows = table(cluster, "gpualloc")
    columns = ("PHASE", "NODE", "DEVICES", "MEMORY", "COMPUTE")
    assert [rows["held"][column] for column in (*columns, "REASON")] == ["Bound", "a100", "0,1", "20480Mi", "30%", ""]
    assert [rows["waits"][column] for column in columns] == ["Pending", "", "", "70Gi", "0%"]
    assert "needs a GPU with 71680 MiB; on node a100, GPU 0 has 61440 MiB free" in rows["waits"]["REASON"]


def test_kubectl_explain_is_a_manual(cluster):
    eventually(lambda: "Memory on each device" in cluster.kubectl("explain", "gpualloc.spec.memory").stdout)


def test_a_new_allocation_looks_unfinished_and_its_spec_is_never_written(cluster):
    created = cluster.create(allocation("fresh", memory="1.5Gi"))
    assert created["status"] == {"observedGeneration": -1}

    bound = cluster.in_phase("GPUAllocation", "fresh", "Bound")
    assert (bound["spec"], bound["metadata"]["generation"]) == (created["spec"], 1)
    assert bound["status"]["devices"][0]["memoryMiB"] == 1536


def test_only_our_nodes_advertise_totals(cluster):
    capacity = cluster.get("Node", "t4")["status"]["capacity"]

    assert (capacity["gpuslice.dev/memory"], capacity["gpuslice.dev/share"]) == ("14910", "1k")
    assert not [name for name in cluster.get("Node", "cpu")["status"]["capacity"] if "/" in name]


STORED = list(yaml.safe_load_all(Path(__file__).with_name("v1alpha1.yaml").read_text()))


def contains(whole, part):
    if isinstance(part, dict):
        return all(key in whole and contains(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(contains, whole, part))
    return whole == part


def test_stored_objects_open_whole_in_the_api_server_and_in_our_models(cluster):
    cluster.sandbox.kill("operator")  # It would rewrite them.
    try:
        for stored in STORED:
            kind, name = stored["kind"], stored["metadata"]["name"]
            cluster.create(stored)
            served = cluster.patch(kind, f"{name}/status", {"status": stored["status"]})
            cluster.delete(kind, name)
            assert contains(served, stored)
            loaded = {"GPUNode": GPUNode, "GPUAllocation": GPUAllocation}[kind].model_validate(served).to_json()
            assert contains(loaded, {part: stored[part] for part in ("metadata", "spec", "status")})
    finally:
        cluster.sandbox.start("operator")
    eventually(lambda: not cluster.list("GPUAllocation"))

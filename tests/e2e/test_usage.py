"""From a real container's memory to the report, the line to paste and the bill."""

import json
import time

import pytest
import yaml

from tests.support import prometheus
from tests.support.cluster import eventually, throughout
from tests.support.commands import as_json, flag, gpuslice, metric, user_with
from tests.support.manifests import STAY, UNTIL_TOLD, allocation, container, deployment, pod

NODES = ["two-24g"]
AGENT = "agent/two-24g"
CONTEXT_MIB = 256


def taking(name, mib, then="hold", **amounts):
    main = container(then=f"use-gpu take={mib} {then} & {STAY}", **amounts)
    return pod(name, main, on="two-24g", spec={"terminationGracePeriodSeconds": 1})


def status_of(cluster, name):
    return cluster.allocations_of(name)["main"]["status"]


def test_the_peak_outlasts_the_process_and_the_agent_and_an_idle_slice_gets_no_writes(cluster):
    spike = f"use-gpu take=3000 hold & {UNTIL_TOLD}; kill $!; use-gpu take=500 hold & {STAY}"
    cluster.create(pod("spiky", container(then=spike, mem=8000), on="two-24g"))

    eventually(lambda: 3000 <= status_of(cluster, "spiky")["peakMiB"] <= 3000 + CONTEXT_MIB + 128)
    peak, since = (status_of(cluster, "spiky")[field] for field in ("peakMiB", "measuredSince"))
    cluster.let_go("spiky")
    eventually(lambda: 500 <= status_of(cluster, "spiky")["usedMiB"] < 1000)
    cluster.sandbox.kill(AGENT)
    cluster.sandbox.start(AGENT)
    eventually(
        lambda: [use["peakMiB"] < 1000 for each in cluster.devices("two-24g") for use in each["sliceUse"]] == [True]
    )
    eventually(lambda: status_of(cluster, "spiky")["usedMiB"])

    before = cluster.allocations_of("spiky")["main"]
    assert (before["status"]["peakMiB"], before["status"]["measuredSince"]) == (peak, since)
    throughout(6, lambda: cluster.allocations_of("spiky")["main"] == before)
    used = before["status"]["usedMiB"]
    assert f"spiky (main) 8000 {used} 0%" in " ".join(gpuslice(cluster, "top").stdout.split())
    for name, mib in {"memory_held_bytes": 8000, "memory_used_bytes": used}.items():
        assert (
            metric(cluster.sandbox, "operator", f"gpuslice_namespace_{name}", namespace=cluster.namespace)
            == mib * 2**20
        )


def test_a_tenant_finds_its_waste_and_the_line_that_it_pastes_frees_it(cluster):
    web = taking("web", 1500, mem=8000)
    cluster.create(deployment(web, 2), taking("full", 1700, mem=2000), allocation("spare", on="two-24g", memory="3Gi"))
    login = user_with(cluster, "view")

    def rows():
        return json.loads(gpuslice(cluster, "usage", "-o", "json", kubeconfig=login).stdout)["rows"]

    eventually(
        lambda: [row["peakMiB"] >= least for row, least in zip(rows(), (3000, 0, 1700), strict=False)] == [True] * 3
    )
    wasteful, unused, full = rows()
    assert (wasteful["workload"], wasteful["allocatedMiB"], wasteful["suggestedMiB"]) == ("deployment/web", 16000, 4608)
    assert (unused["workload"], unused["unusedMiB"], unused["suggestedMiB"]) == ("gpuallocation/spare", 3072, None)
    assert (full["workload"], full["atLimit"], full["suggestedMiB"]) == ("pod/full", True, None)
    total = as_json(cluster, "usage", "-n", cluster.namespace)["total"]
    assert (total["freedMiB"], total["freedCards"]) == (11392, 0.46)

    web["spec"]["containers"][0]["resources"]["limits"] |= yaml.safe_load(wasteful["requests"][0]["line"])
    cluster.patch("Deployment", "web", {"spec": deployment(web, 2)["spec"]})
    cluster.allocated("two-24g", total["allocatedMiB"] - total["freedMiB"])
    eventually(lambda: [e["state"] for row in rows() for e in row["requests"] if e["slices"] == 2] == ["RightSized"])


def test_the_bill_of_a_pod_that_has_ended_comes_from_the_real_agents_series(cluster, tmp_path):
    target = f"127.0.0.1:{flag(cluster.sandbox, AGENT, 'metrics-port')}"
    with prometheus.running(tmp_path, [target]) as source:

        def samples(name):
            selector = f'gpuslice_slice_{name}{{namespace="{cluster.namespace}",pod!=""}}'
            return [[float(e[1]) for e in each["values"]] for each in source.query(f"{selector}[10m]")]

        eventually(lambda: source.query("gpuslice_agent_ready"))
        cluster.create(
            deployment(taking("web", 2816, "kernels=600", mem=6144)), allocation("spare", on="two-24g", memory="2Gi")
        )
        eventually(lambda: sum(each > 0.5 for each in samples("compute_used_ratio")[0]) >= 8)
        cluster.delete("Deployment", "web")
        eventually(lambda: not source.query('gpuslice_slice_memory_held_bytes{pod!=""}'))
        scrapes = len(samples("memory_held_bytes")[0])  # One a second.
        ended = time.time()
        eventually(lambda: source.query(f"timestamp(gpuslice_agent_ready) > {ended + 2}"))

        bill = as_json(cluster, "usage", "-n", cluster.namespace, f"--prometheus={source.url}", "--price=A10=3600")

    rows = {row["workload"]: row for row in bill["rows"]}
    web, spare = rows["deployment/web"], rows["gpuallocation/spare"]
    assert (web["heldGiBHours"] * 3600 / 6, web["cost"] * 4) == pytest.approx((scrapes, scrapes), rel=0.25)
    assert 0 < web["usedGiBHours"] <= web["heldGiBHours"] / 2 + 1e-4 and web["usedGPUHours"] > 0
    assert (spare["heldGiBHours"] > 0, spare["usedGiBHours"]) == (True, 0)

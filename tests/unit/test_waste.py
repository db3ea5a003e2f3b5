"""The usage report's rows, suggestions and lines."""

import pytest

from gpuslice_cli.admin.picture import Picture
from gpuslice_cli.usage import groups, options, waste
from gpuslice_crds import pods
from gpuslice_kube import kinds
from gpuslice_operator.dialects import pod as dialects
from gpuslice_operator.dialects.request import Options
from gpuslice_operator.ledger.rules import DEFAULT_RULES
from tests.support.manifests import container, init, pod

CARD_MIB = 32768
NOW = 7200


def stored(kind_body, name, **metadata):
    identity = {"name": name, "namespace": "team", "uid": name, "resourceVersion": "1", "creationTimestamp": "0"}
    return kind_body | {"metadata": kind_body.get("metadata", {}) | identity | metadata}


def report(*running, by="workload", factors=None):
    """Each of `running` is a pod and its containers' peaks. It is seen by a tenant, who knows no factors."""
    picture = Picture({kinds.ALLOCATIONS: "team", kinds.PODS: "team"}, DEFAULT_RULES)
    for body, *peaks in running:
        name, asks = body["metadata"]["name"], dialects.read_devices(body, "", Options(**factors or {})).request.asks
        for each in pods.containers(body):
            each.body["resources"]["limits"]["gpuslice.dev/slot"] = 1
        picture.observe(kinds.PODS, stored(body, name))
        for ask, peak in zip(asks, peaks, strict=True):
            mib = ask.fixed_mib or CARD_MIB * (ask.spec.memory_percent or 100) // 100
            devices = [{"uuid": f"d{at}", "index": at, "memoryMiB": mib, "compute": 0} for at in range(ask.spec.count)]
            use = {} if peak is None else {"usedMiB": 0, "peakMiB": peak, "measuredSince": "1970-01-01T01:00:00Z"}
            own = {"spec": ask.spec.to_json(), "status": {"phase": "Bound", "nodeName": "n", "devices": devices} | use}
            labels = {"gpuslice.dev/pod-uid": name, "gpuslice.dev/container": ask.container}
            stage = {"gpuslice.dev/role": ask.stage.role, "gpuslice.dev/order": str(ask.stage.order)}
            picture.observe(kinds.ALLOCATIONS, stored(own, f"{name}-{ask.container}", labels=labels, annotations=stage))
    return waste.report(picture, groups.parse(by), NOW)


def replica(name, **amounts):
    body = pod(name, labels={"pod-template-hash": "abc"}, **amounts)
    body["metadata"]["ownerReferences"] = [{"kind": "ReplicaSet", "name": "web-abc", "controller": True}]
    return body


@pytest.mark.parametrize(
    ("amounts", "factors", "line", "instead"),
    [
        ({"mem": 20000}, None, "nvidia.com/gpumem: 3840", None),
        ({"mem": 20}, {"hami_memory_factor": 1000}, "nvidia.com/gpumem: 4", None),
        ({"gpu": 1}, None, "nvidia.com/gpumem: 3840", None),
        ({"percent": 50}, None, "nvidia.com/gpumem: 3840", "nvidia.com/gpumem-percentage"),
        ({"vgpu": 1, "vpercent": 50}, None, "volcano.sh/vgpu-memory: 3840", "volcano.sh/vgpu-memory-percentage"),
        ({"share": 20}, None, "aliyun.com/gpu-mem: 4", None),
        ({"share": 20000}, {"gpushare_unit": "MiB"}, "aliyun.com/gpu-mem: 3840", None),
        ({"cards": 1}, None, "aliyun.com/gpu-mem: 4", "aliyun.com/gpu-count"),
        ({"npu": 1}, None, "huawei.com/Ascend910B4-memory: 8192", None),
    ],
)
def test_the_line_is_in_the_pods_own_format_and_then_asks_for_what_was_suggested(amounts, factors, line, instead):
    (request,) = report((pod("p", **amounts), 3008), factors=factors).rows[0].requests

    assert (request.line, request.where.partition(", in place of ")[2] or None) == (line, instead)
    limits = {name: value for name, value in container(**amounts)["resources"]["limits"].items() if name != instead}
    pasted = pod("p", container(limits=limits | dict([line.split(": ")])))
    (ask,) = dialects.read_devices(pasted, "", Options(**factors or {})).request.asks
    assert ask.fixed_mib == request.suggested_mib >= 3008 * 1.2


@pytest.mark.parametrize(
    ("peak", "state", "suggested"),
    [
        (None, "Unmeasured", None),
        (0, "Unused", None),
        (3200, "Oversized", 3840),
        (3264, "RightSized", 4000),
        (3840, "AtLimit", None),
        (5000, "AtLimit", None),
    ],
)
def test_only_a_measured_slice_below_its_limit_gets_a_suggestion(peak, state, suggested):
    (row,) = report((pod("p", mem=4000), peak)).rows

    assert (row.requests[0].state, row.peak_mib, row.suggested_mib) == (state, peak, suggested)
    assert (row.at_limit, row.observed_seconds) == (state == "AtLimit", None if peak is None else 3600)


def test_replicas_share_the_request_of_the_hungriest_and_the_most_wasteful_comes_first():
    replicas = [(replica(f"web-{at}", gpu=2, mem=8000), peak) for at, peak in enumerate((1024, 2048, None))]
    found = report((pod("blind", mem=30000), None), (pod("small", mem=3000), 512), *replicas)

    assert [row.workload for row in found.rows] == ["deployment/web", "pod/small", "pod/blind"]
    web = found.rows[0]
    assert (web.allocated_mib, web.peak_mib, web.unmeasured_mib, web.wasted_mib) == (48000, 6144, 16000, 25856)
    assert (web.requests[0].line, web.suggested_mib) == ("nvidia.com/gpumem: 2560", 6 * 2560)
    assert found.total.freed_mib == 48000 - 6 * 2560 + 3000 - 768


def test_room_that_an_init_container_also_needs_is_not_freed():
    (row,) = report((pod("p", container(mem=8000), inits=[init("load", mem=6000)]), 5888, 1024)).rows

    assert (row.allocated_mib, row.peak_mib, row.freed_mib) == (8000, 5888, 2000)


def test_rows_by_label_gather_what_lacks_it_under_no_name():
    labelled = [(pod(name, mem=1000, labels={"team": "a"}), 100) for name in "pq"]
    rows = report(*labelled, (pod("r", mem=1000), 100), by="label=team").rows

    assert [(row.label, row.allocated_mib) for row in rows] == [("a", 2000), ("", 1000)]


@pytest.mark.parametrize("text", ["36h", "1.5d", " 1d 12h", "2160m", "1970-01-01T12:00", "1970-01-01T14:00:00+02:00"])
def test_a_time_may_be_written_in_several_ways(text):
    assert options.moment(text, 2 * 86400) == 12 * 3600

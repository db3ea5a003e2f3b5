"""`usage --prometheus` on a real Prometheus, with series whose true totals are known."""

import csv
import io
import json
import time
from datetime import datetime

import pytest

from gpuslice_crds.base import timestamp
from tests.support import prometheus
from tests.support.cluster import eventually
from tests.support.commands import gpuslice
from tests.support.manifests import deployment, pod
from tests.support.prometheus import DAY, GIB, HOUR, Past

END = int(time.time()) - 77
START = END - 30 * DAY
A100, T4 = "NVIDIA A100-SXM4-80GB", "Tesla T4"


@pytest.fixture
def source(tmp_path):
    with prometheus.running(tmp_path) as running:
        yield running


def usage(cluster, source, *arguments, start=START, output="json"):
    period = [f"--since={timestamp(start)}", f"--until={timestamp(END)}"]
    scope = [] if "-n" in arguments else ["-A"]
    result = gpuslice(cluster, "usage", f"--prometheus={source.url}", *period, *scope, "-o", output, *arguments)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout) if output == "json" else result


def hours(bill, key="workload"):
    names = ("heldGiBHours", "usedGiBHours", "heldGPUHours", "usedGPUHours", "cost")
    return {row[key]: tuple(row[name] for name in names) for row in bill["rows"]}


def close_to(*values):
    """A pod's life is known to within one scrape."""
    return tuple(each and pytest.approx(each, rel=0.002) for each in values)


def test_a_months_hours_and_cost_are_the_true_ones(cluster, source):
    big = Past(source, "big", A100, 80, START - DAY, END)
    big.slice("ml", "deployment/serve", START - DAY, START + 10 * DAY, held=20, used=5, busy=0.1, pod="serve-a")
    big.slice("ml", "deployment/serve", START + 10 * DAY, END, held=40, used=5, busy=0.1, pod="serve-b")
    big.slice(
        "ml",
        "job/train",
        START + DAY + 100,
        START + 2 * DAY + 100,
        held=8,
        used=8,
        booked=0.5,
        busy=lambda at: int(at) // 60 % 2,
    )
    small = Past(source, "small", T4, 16, START + 5 * DAY, START + 20 * DAY, every=15)
    small.slice("lab", "gpuallocation/spare", START + 6 * DAY, START + 16 * DAY, held=4, used=0, busy=0, pod="")
    small.slice("lab", "pod/blind", START + 6 * DAY, START + 7 * DAY, held=8)

    bill = usage(cluster, source, "--price=A100=2", "--price=a100-sxm4-80gb=3", "--price", "Tesla T4 = 0.5")

    assert list(hours(bill)) == ["deployment/serve", "gpuallocation/spare", "pod/blind", "job/train"]
    assert hours(bill) == {
        "deployment/serve": close_to(24000, 3600, 300, 72, 900),
        "job/train": close_to(192, 192, 12, 12, 36),
        "gpuallocation/spare": close_to(960, 0, 60, 0, 30),
        "pod/blind": close_to(192, None, 12, None, 6),
    }
    assert (bill["total"]["cost"], bill["gaps"]) == (pytest.approx(972, rel=0.001), [])
    assert hours(usage(cluster, source, "--by=namespace", "-n", "lab"), "namespace") == {
        "lab": close_to(1152, 0, 72, 0, None)
    }

    partly = usage(cluster, source, "--price=A10=9", "--price=T4=1")
    assert (partly["total"]["cost"], partly["unpriced"], hours(partly)["job/train"][4]) == (None, [A100], None)


def test_gaps_are_stated_and_what_was_held_in_them_is_not_taken_for_nothing(cluster, source):
    start = END - 12 * HOUR
    all_down, one_down = (start + 2 * HOUR, start + 3 * HOUR), (start + 6 * HOUR, start + 8 * HOUR)
    first = Past(source, "first", T4, 16, start, END, every=15, gaps=[all_down])
    first.slice("ml", "pod/early", start, start + HOUR, held=16, used=4)
    second = Past(source, "second", T4, 16, start, END, every=15, gaps=[all_down, one_down])
    second.slice("ml", "pod/long", start, END, held=8, used=4)

    bill = usage(cluster, source, "--price=T4=1", start=start - 12 * HOUR)

    edges = [datetime.fromisoformat(gap[edge]).timestamp() for gap in bill["gaps"] for edge in ("start", "end")]
    assert edges == pytest.approx([start - 12 * HOUR, start, *all_down, *one_down], abs=45)
    assert [gap["nodes"] for gap in bill["gaps"]] == [None, None, ["second"]]
    rows = {
        row["workload"]: [row[key] for key in ("heldGiBHours", "gapHours", "gapGiBHours", "gapCost")]
        for row in bill["rows"]
    }
    assert rows == {
        "pod/long": pytest.approx([72, 3, 24, 1.5], rel=0.01),
        "pod/early": pytest.approx([16, 0, 0, 0], rel=0.01),
    }
    assert "Gap: no data for second from" in usage(cluster, source, start=start, output="text").stdout
    assert "warning: Gap: no data for second from" in usage(cluster, source, start=start, output="csv").stderr


def test_an_agent_that_is_scraped_twice_or_replaced_counts_once(cluster, source):
    start, middle = END - 10 * HOUR, END - 5 * HOUR
    for target, span in {"a": (start, middle), "b": (middle, END), "c": (start, END)}.items():
        Past(source, "n", T4, 16, *span, every=30, instance=target).slice("ml", "pod/p", *span, held=8, used=2)

    assert hours(usage(cluster, source))["pod/p"] == close_to(80, 20, 5, None, None)


def test_the_series_of_an_older_agent_count_too(cluster, source):
    start, upgrade = END - 10 * HOUR, END - 4 * HOUR
    card = Past(source, "n", T4, 16, start, END, every=30)
    for name, allocation in {"p": "p-main-pod/p", "one": "shared", "two": "shared"}.items():
        labels = {"namespace": "ml", "pod": name, "container": "main", "allocation": allocation}
        card.series("container_memory_allocated_bytes", labels, 4 * GIB, start, END)
        card.series("container_memory_used_bytes", labels, GIB, start, END)
    card.slice("ml", "pod/p", upgrade, END, held=4, used=1)

    assert hours(usage(cluster, source)) == {
        "pod/p": close_to(40, 10, 2.5, None, None),
        "gpuallocation/shared": close_to(40, 20, 2.5, None, None),
    }


def test_an_ended_pods_label_comes_from_what_still_knows_it(cluster, source):
    start, here = END - 10 * HOUR, cluster.namespace
    live = deployment(pod("web", mem=1000))
    live["spec"]["template"]["metadata"]["labels"]["example.com/costCentre"] = "of-sibling"
    cluster.create(live)
    cluster.patch("Namespace", here, {"metadata": {"labels": {"example.com/costCentre": "of-namespace"}}})
    cluster.bound(eventually(lambda: cluster.list("Pod"))[0]["metadata"]["name"])
    card = Past(source, "n", T4, 16, start, END)
    for gib, (namespace, workload) in enumerate(
        [(here, "deployment/web"), (here, "pod/a"), (here, "pod/b"), ("gone", "pod/c")], 1
    ):
        card.slice(namespace, workload, start, END, held=gib)
    source.write(
        "kube_pod_labels",
        {"namespace": here, "pod": "a", "label_example_com_cost_centre": "recorded"},
        [(END - HOUR, 1)],
    )

    bill = usage(cluster, source, "--by=label=example.com/costCentre")

    held = {row["label"]: row["heldGiBHours"] for row in bill["rows"]}
    assert held == pytest.approx({"of-sibling": 10, "recorded": 20, "of-namespace": 30, "": 40}, rel=0.01)


def test_names_stay_text_in_a_query_and_in_a_spreadsheet(cluster, source):
    names = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "a;=1", "\t=1", 'x"} or {a="']
    card = Past(source, "n", T4, 16, END - HOUR, END)
    for name in names:
        card.slice(name, "pod/p", END - HOUR, END, held=1)

    text = usage(cluster, source, output="csv").stdout

    assert {row["namespace"] for row in csv.DictReader(io.StringIO(text))} == {
        *("'=1+1", "'+1", "'-1", "'@SUM(A1)", "' =1", "a;'=1", "\\t=1", names[-1])
    }
    assert "\t" not in usage(cluster, source, output="text").stdout


@pytest.mark.parametrize("spelling", ["{}/", "{}/graph?g0.expr=up", "{}/query", " {} ", None])
def test_the_address_may_be_written_as_people_copy_it(cluster, source, spelling):
    Past(source, "n", T4, 16, END - HOUR, END).slice("ml", "pod/p", END - HOUR, END, held=1)
    address = spelling.format(source.url) if spelling else source.url.removeprefix("http://")

    assert "pod/p" in gpuslice(cluster, "usage", "-A", f"--prometheus={address}", "--since=1d 12h").stdout


@pytest.mark.parametrize(
    ("arguments", "status", "saying"),
    [
        ("--prometheus={}", 1, "it has nothing from gpuslice's agents"),
        ("--prometheus={}/grafana", 1, "answered HTTP 404 with no query result"),
        ("--prometheus=http://me:secret@127.0.0.1:1", 1, "--prometheus: http://127.0.0.1:1 does not answer"),
        ("--prometheus=ftp://x", 2, "no HTTP address"),
        ("--prometheus={} --since=30", 2, "'30' is no time; write 30d"),
        ("--prometheus={} --since=1M", 2, "'1M' is no time"),
        ("--prometheus={} --since=999d", 2, "at most 400 days"),
        ("--prometheus={} --since=1d --until=2d", 2, "before --until"),
        ("--prometheus={} --price=A100=2,50", 2, "with a point and no currency"),
        ("--prometheus={} --price=A100=nan", 2, "is no price"),
        ("--prometheus={} --price=2.5", 2, "is no price"),
        ("--prometheus={} --price=T4=1 --price=t4=2", 2, "two prices"),
        ("--price=T4=1", 2, "add --prometheus URL"),
        ("--by=team", 2, "label=team"),
        ("--by=label=a}}b", 2, "is no grouping"),
    ],
)
def test_bad_input_gets_its_remedy(cluster, empty_source, arguments, status, saying):
    result = gpuslice(cluster, "usage", *arguments.format(empty_source.url).split())

    assert (result.exit_code, result.stdout) == (status, "")
    assert saying in " ".join(result.stderr.replace("│", " ").split())
    assert "secret" not in result.stderr


@pytest.fixture(scope="module")
def empty_source(tmp_path_factory):
    with prometheus.running(tmp_path_factory.mktemp("empty")) as running:
        yield running

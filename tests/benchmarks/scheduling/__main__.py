"""Scheduling speed and footprint, on sandboxes. Sides alternate within one run, and each figure is a median."""

import argparse
import re
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import median

from gpuslice_kube import kinds
from gpuslice_sandbox import shell
from gpuslice_sandbox.fleet import Fleet
from gpuslice_sandbox.sandbox import Sandbox
from tests.benchmarks.scheduling import decisions, stalls
from tests.benchmarks.scheduling.load import (
    BOUND,
    RUNNING,
    SCHEDULED,
    Load,
    claim_templates,
    claiming_pods,
    cpu_seconds,
    machine_cpu_seconds,
    memory_mib,
    pods,
)
from tests.support.cluster import Cluster, eventually
from tests.support.commands import metric
from tests.support.manifests import FOREIGN, allocation

CARDS = [{"model": "NVIDIA A100-SXM4-80GB", "memoryMiB": 81920, "count": 8}]
PARTS = ("operator", "scheduler", "default-scheduler", "apiserver", "etcd", "controller-manager")
NODE_PARTS = ("agent/n1", "kubelet/n1", "containerd/n1")
IDLE_SECONDS = 20
OPTED_OUT = {"gpuslice.dev/managed": "false"}


def report(title, **sides):
    figures = (f"{side} {median(each):.3g} ({min(each):.3g} to {max(each):.3g})" for side, each in sides.items())
    print(f"{title}: {'; '.join(figures)}", flush=True)


def alternate(title, runs, **sides):
    """Reports each side, and its ratio to the first within each round."""
    results = {side: [] for side in sides}
    for run in range(runs):
        for side in list(sides)[:: -1 if run % 2 else 1]:
            results[side].append(sides[side]())
    (first, base), *others = results.items()
    ratios = {f"{side}/{first}": [a / b for a, b in zip(each, base, strict=True)] for side, each in others}
    report(title, **results, **ratios)
    return results


@contextmanager
def running(nodes):
    with tempfile.TemporaryDirectory(prefix="gpuslice-bench-") as folder:
        sandbox = Sandbox(Path(folder))
        sandbox.up(Fleet.model_validate({"nodes": nodes}), lambda message: None)
        try:
            yield sandbox
        finally:
            sandbox.down()


def bulk(options):
    return running([{"name": "bulk", "kubelet": False, "replicas": options.nodes, "devices": CARDS}])


@contextmanager
def profiled(sandbox, options, side, parts=PARTS, count=None):
    def so_far():
        return {part: cpu_seconds(sandbox, part) for part in parts} | {"whole machine": machine_cpu_seconds()}

    before = so_far()
    yield
    if options.verbose:
        spent = {
            part: round(1000 * (now - before[part]) / (count or options.pods), 1) for part, now in so_far().items()
        }
        print(f"  {side}, processor ms per pod: {spent}", flush=True)


def rate(sandbox, options, until=BOUND, **shape):
    load = Load(sandbox.layout)
    with profiled(sandbox, options, shape or "slices"):
        seconds = load.time("burst", pods(options.pods, **shape), until)
    load.clear("burst")
    return options.pods / seconds


def ceiling(sandbox, options):
    """What Kubernetes itself allows: the stock scheduler and two writes a pod, with no webhook, extender or choice."""
    load = Load(sandbox.layout)
    with without_operator(sandbox):
        with profiled(sandbox, options, "ceiling"):
            seconds = load.time_unaided("burst", pods(options.pods, labels=OPTED_OUT))
        clear_unaided(sandbox)
    return options.pods / seconds


def hollow(sandbox, options):
    """What our design allows, however quick its decisions are."""
    operator = sandbox.part("operator")
    argv, env = operator.command()
    stand_in = [f"{__package__}.hollow" if word == "gpuslice_cli" else word for word in argv]
    with without_operator(sandbox):
        operator.define(stand_in, env | {"PYTHONPATH": Path(__file__).parents[3]})
        try:
            restart(sandbox)
            with profiled(sandbox, options, "hollow"):
                seconds = Load(sandbox.layout).time("burst", pods(options.pods), BOUND)
        finally:
            sandbox.kill("operator")
            operator.define(argv, env)
        clear_unaided(sandbox)
    return options.pods / seconds


def clear_unaided(sandbox):
    shell.run(*sandbox.layout.kubectl, "delete", f"--raw={kinds.ALLOCATIONS.path('burst')}")
    Load(sandbox.layout).clear("burst")


def rival(sandbox, options):
    with without_operator(sandbox):
        return rate(sandbox, options, SCHEDULED, schedulerName=options.scheduler, labels=OPTED_OUT)


@contextmanager
def without_operator(sandbox):
    """It would give allocations to any device pods on its nodes, at the other side's cost."""
    sandbox.kill("operator")
    yield
    restart(sandbox)


def writes(sandbox):
    """All that the API server has been asked to write to our kinds, Nodes, Pods and Events."""
    text = shell.run(*sandbox.layout.kubectl, "get", "--raw=/metrics")
    ours = r'resource="(gpunodes|gpuallocations|nodes|pods|events|secrets|\w+webhookconfigurations)"'
    counted = (
        line for line in text.splitlines() if line.startswith("apiserver_request_total") and re.search(ours, line)
    )
    return sum(float(line.split()[-1]) for line in counted if re.search('verb="(POST|PUT|PATCH|APPLY|DELETE)"', line))


def idle_writes(sandbox, title):
    time.sleep(IDLE_SECONDS / 2)
    before = writes(sandbox)
    time.sleep(IDLE_SECONDS)
    report(f"API writes in {IDLE_SECONDS} idle seconds, {title}", writes=[writes(sandbox) - before])


BOUNDS = {"ceiling": ceiling, "hollow": hollow}


def measure_rate(options):
    with ExitStack() as stack:
        sandbox = Sandbox(options.dir) if options.dir else stack.enter_context(bulk(options))
        sides = {
            "stock": lambda: rate(sandbox, options, SCHEDULED, device=False),
            "gpuslice": lambda: rate(sandbox, options),
        }
        others = {options.scheduler: rival} if options.scheduler else {name: BOUNDS[name] for name in options.bounds}
        sides |= {name: partial(side, sandbox, options) for name, side in others.items()}
        alternate(f"Pods per second, {options.nodes} nodes", options.runs, **sides)


def measure_crowd(options):
    """Each kind of crowd gets a cluster of its own, and they take turns with an empty one."""
    with ExitStack() as stack:
        sandboxes = {name: stack.enter_context(bulk(options)) for name in ("empty", *options.crowds)}
        afterwards = [CROWDS[name](sandboxes[name], options) for name in options.crowds]
        sides = {name: partial(rate, sandbox, options) for name, sandbox in sandboxes.items()}
        alternate(f"Pods per second in a crowd of {options.crowd}", options.runs, **sides)
        for measure in afterwards:
            measure()
        report_restarts(sandboxes["empty"], options, "with no pods")


def with_slices_held(sandbox, options):
    def afterwards():
        idle_writes(sandbox, f"with {options.crowd} slices held")
        report_restarts(sandbox, options, "with those slices")

    Load(sandbox.layout).time("held", pods(options.crowd), BOUND)
    return afterwards


def with_pods_waiting(sandbox, options):
    def afterwards():
        listing = shell.run(*sandbox.layout.kubectl, "get", "pods", "-n", "waiting", "-ojson")
        report(f"Of {count} waiting pods, each of another size, woken", pods=[listing.count('"gpuslice.dev/woken"')])

    count = options.crowd // 5
    Load(sandbox.layout).time("waiting", pods(count, sizes=[(90000 + n, 0) for n in range(count)]), None)
    eventually(lambda: metric(sandbox, "operator", "gpuslice_waiting_requests") == count, 600)
    return afterwards


def with_unrelated_pods(sandbox, options):
    Load(sandbox.layout).time("unrelated", pods(options.crowd, device=False), SCHEDULED)
    return partial(report_restarts, sandbox, options, f"with {options.crowd} unrelated pods")


CROWDS = {"held": with_slices_held, "waiting": with_pods_waiting, "unrelated": with_unrelated_pods}


def report_restarts(sandbox, options, title):
    seconds, memory = zip(*(restart(sandbox) for _ in range(options.runs)), strict=True)
    report(f"Operator {title}", seconds_to_serve=seconds, peak_mib=memory)


def restart(sandbox):
    sandbox.kill("operator")
    started = time.monotonic()
    sandbox.start("operator")
    eventually(lambda: metric(sandbox, "operator", "gpuslice_operator_leader"))
    seconds = time.monotonic() - started
    time.sleep(5)
    return seconds, memory_mib(sandbox, "operator", "VmHWM")


def measure_node(options):
    with running([{"name": "n1", "devices": CARDS}]) as sandbox:
        load, small = Load(sandbox.layout), [(8000, 10)]

        def start(device):
            with profiled(sandbox, options, "slices" if device else "plain", PARTS + NODE_PARTS, 40):
                seconds = load.time("burst", pods(40, device), RUNNING)
            load.clear("burst", force=False)
            return seconds

        start(True)  # The first containers also pay for unpacking the image.
        alternate("Seconds until 40 pods run", options.runs, plain=lambda: start(False), slices=lambda: start(True))
        load.time("held", pods(80, sizes=small), RUNNING)
        assert load.count(kinds.ALLOCATIONS, "held", BOUND[1]) == 80
        idle_writes(sandbox, "with 80 running slices")
        shares = []
        for _ in range(options.runs):
            before = cpu_seconds(sandbox, "agent/n1")
            time.sleep(10)
            shares.append(10 * (cpu_seconds(sandbox, "agent/n1") - before))
        report("Agent with them", percent_of_a_core=shares, mib=[memory_mib(sandbox, "agent/n1")])


def measure_claims(options):
    with running([{"name": "n1", "devices": CARDS}]) as sandbox:
        load, cluster = Load(sandbox.layout), Cluster(sandbox, has_kubelets=True)
        cluster.create(*claim_templates())

        def start(bodies):
            with profiled(sandbox, options, bodies.__name__, PARTS + NODE_PARTS, 40):
                seconds = load.time(cluster.namespace, bodies(40), RUNNING)
            load.clear(cluster.namespace, force=False)
            return seconds

        start(claiming_pods)  # The first containers also pay for unpacking the image.
        alternate(
            "Seconds until 40 pods run", options.runs, requests=lambda: start(pods), claims=lambda: start(claiming_pods)
        )
        ways = {"ours": {}, "nodeName": {"nodeName": "n1"}, "foreign": FOREIGN}
        waits = {name: [after_room_appears(cluster, how) for _ in range(options.runs)] for name, how in ways.items()}
        report("Seconds from room appearing until a waiting claim's pod runs", **waits)


def after_room_appears(cluster, how):
    """From the release of the slice that is in its way until its container runs."""
    cluster.create(allocation("in-the-way", count=CARDS[0]["count"]))
    cluster.in_phase("GPUAllocation", "in-the-way", "Bound")
    (waiter,) = claiming_pods(1)
    cluster.create(waiter | {"spec": waiter["spec"] | how})
    time.sleep(10)  # Kubelet has tried, and rests for a minute.
    started = time.monotonic()
    cluster.delete("GPUAllocation", "in-the-way")
    while (
        cluster.get("Pod", waiter["metadata"]["name"])["status"]["phase"] != "Running"
        and time.monotonic() < started + 120
    ):
        time.sleep(0.05)
    seconds = time.monotonic() - started
    cluster.empty()
    return seconds


def measure_stalls(options):
    with bulk(options) as sandbox:
        stalls.measure(report, sandbox, options.runs)


MEASURES = {
    "decision": lambda options: decisions.measure(report, options.runs),
    "rate": measure_rate,
    "node": measure_node,
    "claims": measure_claims,
    "crowd": measure_crowd,
    "stalls": measure_stalls,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="*", help=f"any of {', '.join(MEASURES)}; all by default")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--pods", type=int, default=2000, help="in each burst")
    parser.add_argument("--crowds", nargs="+", choices=list(CROWDS), default=list(CROWDS))
    parser.add_argument("--crowd", type=int, default=10000, help="its size; a fifth as many wait")
    parser.add_argument("--bounds", nargs="*", choices=list(BOUNDS), default=list(BOUNDS), help="for rate")
    parser.add_argument("--dir", type=Path, help="for rate: a sandbox that is already up")
    parser.add_argument("--scheduler", help="for rate: also send device pods, opted out of gpuslice, to this scheduler")
    parser.add_argument("--verbose", action="store_true", help="print each burst, with where the time went")
    arguments = parser.parse_args()
    if unknown := set(arguments.measures) - MEASURES.keys():
        parser.error(f"there is no measure {min(unknown)}; choose from {', '.join(MEASURES)}")
    for measure in arguments.measures or MEASURES:
        MEASURES[measure](arguments)

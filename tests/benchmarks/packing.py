"""Packing on the Alibaba trace, through `gpuslice simulate`: python -m tests.benchmarks.packing FOLDER"""

import json
import subprocess
import sys
from pathlib import Path


def simulate(folder, pods, *options):
    inputs = [f"--nodes={folder}/openb_node_list_gpu_node.csv", f"--pods={pods}"]
    command = [sys.executable, "-m", "gpuslice_cli", "simulate", *inputs, "--output=json", *options]
    for policy, figures in json.loads(subprocess.run(command, check=True, capture_output=True).stdout).items():
        print(pods.stem.removeprefix("openb_pod_list_"), *options[2:], policy, json.dumps(figures), flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 2 or not (lists := sorted(Path(sys.argv[1]).glob("openb_pod_list_*.csv"))):
        sys.exit("name the folder that has the trace's openb_*.csv files: make bench-packing TRACE=FOLDER")
    trace = Path(sys.argv[1])
    default = trace / "openb_pod_list_default.csv"
    for each in lists:
        simulate(trace, each, "--policy=least-waste", "--seeds=10")
    simulate(trace, default, "--policy=least-waste", "--seeds=10", "--cpu-pods=kube-scheduler")
    simulate(trace, default, "--policy=binpack,spread", "--seeds=4")
    for moves in ("--no-defragment", "--defragment"):
        simulate(trace, default, "--policy=least-waste", "--seeds=4", "--mode=departures", moves)
    for placer in ("policy", "kube-scheduler"):
        simulate(
            trace, default, "--policy=least-waste,binpack", "--seeds=2", "--mode=departures", f"--cpu-pods={placer}"
        )

"""What the limiter adds to each call and to a crowd's start, and how compute is shared, on the simulated driver."""

import argparse
import statistics
import subprocess
import tempfile
from pathlib import Path

from gpuslice_agent.limits.limiter import BUILD
from gpuslice_sandbox import hardware
from nodeagent.limiter import hatch_build
from tests.benchmarks.limiter import shares
from tests.limiter import rig as rigs

ROUNDS = 9
SLICES, PROCESSES_EACH = 50, 5
SHARERS = 32


def compile_calls(folder, drivers):
    source, program = Path(__file__).with_name("calls.c"), folder / "calls"
    libraries = [drivers / "libcuda.so.1", f"-Wl,-rpath-link={drivers}"]
    subprocess.run(
        [*hatch_build.compiler(), "-O2", f"-I{hatch_build.SOURCES}", source, *libraries, "-o", program], check=True
    )
    return program


def per_call(rig, program, other):
    crowded = rig.slice(32768)
    for sharer in [crowded.use_gpu("info", "hold") for _ in range(SHARERS)]:
        sharer.line()
    setups = {
        "no limiter": rig.env,
        "gpuslice": rig.slice(4096).env,
        f"gpuslice, {SHARERS} others in the slice": crowded.env,
    }
    if other:
        setups[other.name] = rig.env | {"LD_PRELOAD": str(other.absolute())}
    runs = {name: [] for name in setups}
    for _ in range(ROUNDS):  # In turns, so that all meet the same machine.
        for name, env in setups.items():
            runs[name].append([float(line) for line in rig.keep(rigs.Program([program], env)).finish()[-2:]])

    best = {name: [min(column) for column in zip(*rows, strict=True)] for name, rows in runs.items()}
    launch_alone, pair_alone = best["no limiter"]
    print(f"{'ns':40}{'launch':>10}{'added':>10}{'allocate+free':>16}{'added':>10}{'ratio':>8}")
    for name, (launch, pair) in best.items():
        added = f"{pair:16.0f}{pair - pair_alone:10.0f}{pair / pair_alone:8.2f}"
        print(f"{name:40}{launch:10.1f}{launch - launch_alone:10.1f}{added}")


def crowd(rig, program, limited):
    """The 99th percentile of milliseconds to the first allocation. One process is killed as it starts."""
    envs = [rig.slice(4096).env if limited else rig.env for _ in range(SLICES)]
    everyone = [rigs.Program([program, "together"], env) for env in envs for _ in range(PROCESSES_EACH)]
    try:
        for each in everyone:
            each.line()
        for each in everyone:
            print(end="!", file=each.process.stdin, flush=True)
            if each is everyone[0]:
                each.kill()
        return statistics.quantiles([float(each.line()) / 1e6 for each in everyone[1:]], n=100)[-1]
    finally:
        for each in everyone:
            each.close()


def costs(folder, drivers, other):
    program, machine = compile_calls(folder, drivers), rigs.simulated(folder, drivers, memory_mib=131072, count=1)
    with rigs.Rig(folder, machine, rigs.Build(BUILD)) as rig:
        per_call(rig, program, other)
    with rigs.Rig(folder, machine, rigs.Build(BUILD)) as rig:
        runs = [[crowd(rig, program, limited) for limited in (False, True)] for _ in range(3)]
    without, with_limiter = map(statistics.median, zip(*runs, strict=True))
    print(f"\n{SLICES * PROCESSES_EACH} processes starting at once, 99th percentile to the first allocation:")
    print(f"{without:.1f} ms with no limiter, {with_limiter:.1f} ms with gpuslice")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--other", type=Path, help="another library to preload and time, set up by your variables")
    parser.add_argument("--drivers", type=Path, help="a folder of simulated drivers, if that library needs more calls")
    parser.add_argument("--only", choices=["costs", "shares"], help="run that half")
    parser.add_argument("--cases", default="", help="run only the cases of sharing that have this in their line")
    parser.add_argument("--seconds", type=int, default=60, help="for how long each of them is measured")
    parser.add_argument("--at-once", type=int, default=4, help="how many of them run side by side")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        if not options.drivers:
            hardware.build_drivers(folder)
        drivers = (options.drivers or folder).absolute()
        if options.only != "shares":
            costs(folder, drivers, options.other)
        if options.only != "costs":
            shares.report(drivers, options.seconds, options.at_once, options.cases)


if __name__ == "__main__":
    main()

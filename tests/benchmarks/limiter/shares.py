"""What tenants get of a contested card, under the real limiter and agent. The driver is the simulated one."""

import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from math import inf
from multiprocessing import get_context
from pathlib import Path

from gpuslice_agent.limits.limiter import BUILD
from gpuslice_agent.vendors.nvidia import Nvidia
from gpuslice_agent.vendors.nvidia_driver import DriverFiles
from gpuslice_agent.vendors.nvidia_toolkit import Toolkit
from gpuslice_crds.compute_mode import ComputeMode
from tests.limiter import rig as rigs
from tests.limiter.agent import Agent

SAMPLE_MS = (167, 1000)
SETTLING = 8


@dataclass(frozen=True)
class Tenant:
    percent: int
    resting: int = 0
    """The percent of the time for which it would be idle alone."""
    processes: int = 1
    """On each card."""


@dataclass(frozen=True)
class Case:
    name: str
    subject: Tenant
    neighbour: Tenant | None = None
    """There is one on each card."""
    cards: int = 1
    """On several, the subject's processes are ranks that wait for each other after each batch."""
    mode: ComputeMode = ComputeMode.GUARANTEE
    target: tuple[float, float] | None = None
    """With samples every sixth of a second."""
    of_both: bool = False
    """Whether the target is for the two together."""


def _jobs(neighbour, mode):
    beside = f"slices of {neighbour}" if neighbour else "unbooked hogs"
    return [
        Case(f"job of 30 on {cards} GPUs beside {beside}", Tenant(30), Tenant(neighbour), cards, mode, (20, inf))
        for cards in (2, 4, 8)
    ]


CASES = [
    Case("30 alone", Tenant(30), target=(98, inf)),
    Case("70 beside an unbooked hog", Tenant(70), Tenant(0), target=(63, inf)),
    Case("70 beside an unbooked hog of 4 processes", Tenant(70), Tenant(0, processes=4)),
    Case("30 beside 30", Tenant(30), Tenant(30), target=(90, inf), of_both=True),
    Case("30 beside 70", Tenant(30), Tenant(70)),
    Case("70 that wants 80 beside an unbooked hog", Tenant(70, resting=20), Tenant(0)),
    Case("70 that wants 10 beside an unbooked hog", Tenant(70, resting=90), Tenant(0)),
    *_jobs(70, ComputeMode.GUARANTEE),
    Case("job of 30 on 8 GPUs beside unbooked hogs", Tenant(30), Tenant(0), 8, target=(20, inf)),
    Case("30 alone", Tenant(30), mode=ComputeMode.CEILING, target=(98, inf)),
    Case("30 beside one that wants 10", Tenant(30), Tenant(0, resting=90), mode=ComputeMode.CEILING, target=(25, 40)),
    Case("30 beside 70", Tenant(30), Tenant(70), mode=ComputeMode.CEILING),
    *_jobs(0, ComputeMode.CEILING),
]


def play(case, sample_ms, drivers, seconds):
    """The subject's and its neighbours' mean throughput, in percent of that of a process with no limiter.

    That one runs at the same time on a card of its own, so that both meet the same load of the machine.
    """
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        machine = rigs.simulated(folder, drivers, count=case.cards + 1, sample_ms=sample_ms)
        os.environ["SIMULATED_DRIVER"] = machine.env["SIMULATED_DRIVER"]
        (folder / "usr").mkdir()
        (folder / "usr/lib").symlink_to(drivers)
        driver = DriverFiles(folder)
        with rigs.Rig(folder, machine, rigs.Build(BUILD)) as rig:
            agent = Agent(rig, Nvidia(folder, driver, Toolkit([], driver)), folder, case.mode)

            def start(tenant, cards):
                held = agent.tenant(tenant.percent, cards)
                ranks = [f"rank=1/{len(cards)}"] if len(cards) > 1 else []
                return [
                    held.use_gpu(f"device={card}", f"rest={tenant.resting}", *ranks, f"kernels={seconds + 600}")
                    for card in cards
                    for _ in range(tenant.processes)
                ]

            subject = start(case.subject, range(case.cards))
            subject[0].line()  # One that rests has then timed its work with the card to itself.
            neighbours = [
                each for card in range(case.cards) if case.neighbour for each in start(case.neighbour, [card])
            ]
            reference = rig.unlimited(f"device={case.cards}", f"kernels={SETTLING + seconds}")
            full = rigs.kernels_per_second(reference.finish(), SETTLING)
            for program in subject + neighbours:
                program.process.terminate()

            def share(programs):
                rates = [rigs.kernels_per_second(each.process.stdout.readlines(), SETTLING) for each in programs]
                return 100 * sum(rates) / case.cards / full

            return share(subject), share(neighbours)


def verdict(case, own, neighbours):
    if case.target is None:
        return ""
    low, high = case.target
    figure = own + neighbours * case.of_both
    wanted = f"{low} to {high}" if high < inf else f"at least {low}"
    return f"{'together ' * case.of_both}{wanted}: {'met' if low <= figure <= high else 'MISSED'}"


def report(drivers, seconds, at_once, only):
    cases = [case for case in CASES if only in f"{case.mode} {case.name}"]
    print(f"\nPercent of the throughput of one process alone over {seconds} s: the slice's, and its neighbours'")
    print(f"{'':56}{'1/6 s samples':>14}{'1 s samples':>14}{'load':>6}  target at 1/6 s")
    # A process for each run, since NVML's bindings hold one driver.
    with ProcessPoolExecutor(at_once, get_context("spawn"), max_tasks_per_child=1) as pool:
        runs = [[pool.submit(play, case, ms, drivers, seconds) for ms in SAMPLE_MS] for case in cases]
        for case, futures in zip(cases, runs, strict=True):
            results = [each.result() for each in futures]
            figures = "".join(f"{own:8.1f}{neighbours:6.1f}" for own, neighbours in results)
            load = os.getloadavg()[0]
            print(f"{case.mode:11}{case.name:45}{figures}{load:6.1f}  {verdict(case, *results[0])}", flush=True)

"""The ways to replay a list of pods.

`fill` is the protocol of Weng et al., "Beware of Fragmentation", USENIX ATC 2023.
"""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

import numpy as np

from gpuslice_operator.placement.demand import Demand
from gpuslice_operator.simulation.world import PLAIN, Standing, Tenant, World

FULL_LOAD, OVERLOAD = 100, 130
_LIFETIMES = 4
"""How long a run with departures lasts. Its first half only warms the fleet up."""
LIFETIME_SECONDS = 4 * 3600
"""On average. It matters only to the limits on how often pods are moved."""
MOST_ARRIVALS = 1_000_000
"""In one replay, which then takes minutes."""


class TooManyPods(ValueError):
    """Says how many, and what to change."""


class Pod(NamedTuple):
    name: str
    demand: Demand
    device_mib: float
    """How much of the fleet it asks for. For a share or a whole device, that is of an average device."""

    @property
    def standing(self) -> Standing:
        return PLAIN

    @property
    def members(self) -> tuple["Pod", ...]:
        """If it stands for a gang, which arrives and leaves as one."""
        return ()

    @property
    def wants_several(self) -> bool:
        return any(ask.spec.count > 1 for ask in self.demand.asks) or sum(bool(e.demand.asks) for e in self.members) > 1


class _PodAmongOthers(Pod):
    """A Pod itself stays a tuple of three."""

    standing = PLAIN
    members: tuple[Pod, ...] = ()


def with_standing(pod: Pod, standing: Standing, members: Sequence[Pod] = ()) -> Pod:
    known = _PodAmongOthers(*pod)
    known.standing, known.members = standing, tuple(members)
    return known


@dataclass
class Outcome:
    figures: dict[str, float]
    curve: dict[int, float] = field(default_factory=dict)
    """Percent allocated, by percent arrived."""
    refusals: dict[str, str] = field(default_factory=dict)
    """Why, by pod."""


def fill(world: World, pods: Sequence[Pod], seed: int) -> Outcome:
    """Pods arrive in random order until they ask for 130 percent of the fleet. None leaves, and none is retried."""
    levels: dict[int, list[float]] = {}
    arrived, refused, refused_several = float(world.allocated_mib), 0, 0
    for pod in _arrivals(_in_gangs(pods), world.capacity_mib * OVERLOAD / 100 - arrived, np.random.default_rng(seed)):
        arrived += pod.device_mib
        percent = round(100 * arrived / world.capacity_mib)
        if not _admit(world, pod) and pod.device_mib and arrived <= world.capacity_mib:
            refused, refused_several = refused + 1, refused_several + pod.wants_several
        levels.setdefault(percent, []).append(100 * world.allocated_mib / world.capacity_mib)
    curve = {percent: fmean(each) for percent, each in levels.items()}

    def allocated_at(percent: int) -> float:
        """On a small fleet one pod may be several percent, so no arrival need fall on the mark."""
        reached = [each for each in curve if each <= percent]
        return curve[max(reached)] if reached else 100 * world.allocated_mib / world.capacity_mib

    figures = {
        "allocatedAt100": allocated_at(FULL_LOAD),
        "allocatedAt130": allocated_at(OVERLOAD),
        "refusedAt100": refused,
        "multiGpuRefusedAt100": refused_several,
    }
    return Outcome(figures | _disturbed(world), curve)


def churn(world: World, pods: Sequence[Pod], seed: int) -> Outcome:
    """Pods arrive at the rate that would just fill the fleet, and stay for exponentially distributed times."""
    random, pods = np.random.default_rng(seed), _in_gangs(pods)
    per_lifetime = world.capacity_mib / fmean(pod.device_mib for pod in pods)
    count = max(2, _draws(pods, _LIFETIMES * world.capacity_mib))
    world.seconds_per_arrival = LIFETIME_SECONDS / per_lifetime
    leaving: list[tuple[float, int, list[Tenant]]] = []
    judged: list[tuple[Pod, bool]] = []
    for now, (drawn, stay) in enumerate(
        zip(random.integers(len(pods), size=count), random.exponential(per_lifetime, count), strict=True)
    ):
        while leaving and leaving[0][0] <= now:
            for tenant in heapq.heappop(leaving)[2]:
                world.remove(tenant)
        if now == count // 2:
            world.moves = world.evictions = 0
        if tenants := _admit(world, pods[drawn]):
            heapq.heappush(leaving, (now + stay, now, tenants))
        if now >= count // 2:
            judged.append((pods[drawn], bool(tenants)))
    asked = sum(pod.device_mib for pod, _ in judged)
    several = [admitted for pod, admitted in judged if pod.wants_several]
    figures = {
        "demandAdmitted": 100 * sum(pod.device_mib for pod, admitted in judged if admitted) / asked if asked else 100,
        "multiGpuAdmitted": 100 * fmean(several or [1]),
    }
    per_100 = 100 / sum(len(pod.members) or 1 for pod, _ in judged)
    return Outcome(figures | {f"{name}Per100Pods": each * per_100 for name, each in _disturbed(world).items()})


def once(world: World, pods: Sequence[Pod], seed: int) -> Outcome:
    """A what-if: exactly these pods, in their order."""
    refusals, placed = dict[str, str](), 0
    for pod in _in_gangs(pods):
        placed += len(tenants := _admit(world, pod))
        if not tenants:
            why = world.last_refusal or world.why_not(pod.demand)
            refusals |= dict.fromkeys((each.name for each in pod.members or [pod]), why)
    allocated = 100 * world.allocated_mib / world.capacity_mib
    figures = {"placed": placed, "refused": len(pods) - placed, "allocated": allocated}
    return Outcome(figures | _disturbed(world), {}, refusals)


def _admit(world: World, pod: Pod) -> list[Tenant]:
    return world.admit_together([(each.demand, each.standing) for each in pod.members or [pod]])


def _disturbed(world: World) -> dict[str, float]:
    """Only what has happened at all."""
    return {name: count for name, count in {"moves": world.moves, "evictions": world.evictions}.items() if count}


def _in_gangs(pods: Sequence[Pod]) -> list[Pod]:
    """Each gang takes the place of its first member."""
    together: dict[object, list[Pod]] = {}
    for at, pod in enumerate(pods):
        together.setdefault((pod.standing.namespace, pod.standing.gang.name) if pod.standing.gang else at, []).append(
            pod
        )
    return [
        with_standing(each[0]._replace(device_mib=sum(pod.device_mib for pod in each)), each[0].standing, each)
        if len(each) > 1
        else each[0]
        for each in together.values()
    ]


def _draws(pods: Sequence[Pod], wanted_mib: float) -> int:
    """How many it takes, on average, to ask for that much."""
    mean_mib = fmean(pod.device_mib for pod in pods)
    if (count := round(wanted_mib / mean_mib)) > MOST_ARRIVALS:
        raise TooManyPods(
            f"it takes about {count:,} pods of {mean_mib:.0f} MiB on average to load this fleet, and a replay draws at "
            f"most {MOST_ARRIVALS:,}; give fewer nodes or larger pods, or use --mode once"
        )
    return count


def _arrivals(pods: Sequence[Pod], wanted_mib: float, random: np.random.Generator) -> list[Pod]:
    """The list shuffled; then cut short, or lengthened by drawing from it again."""
    _draws(pods, wanted_mib)
    order = [pods[at] for at in random.permutation(len(pods))]
    arrivals: list[Pod] = []
    while True:
        pod = order[len(arrivals)] if len(arrivals) < len(order) else pods[int(random.integers(len(pods)))]
        wanted_mib -= pod.device_mib
        if wanted_mib < 0:
            return arrivals
        arrivals.append(pod)

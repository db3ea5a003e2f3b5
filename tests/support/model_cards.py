"""Cards in simulated time, sampled as coarsely as real ones, under the agent's own sampler and pacer."""

import random
from collections import Counter
from dataclasses import dataclass

from gpuslice_agent.usage.pacing import Observation, Pacer
from gpuslice_agent.vendors.nvidia_samples import Entry, Sampler, Tick
from gpuslice_crds.compute_mode import ComputeMode

STEP = 0.2
NEVER = float("inf")


@dataclass(frozen=True)
class Tenant:
    percent: int = 0
    duty: float = 1
    """The part of a card that it would use alone."""
    batch: float = 0.02
    """The seconds of work that it launches at once, and then waits for."""
    cards: tuple[int, ...] = (0,)
    processes: int = 1
    """On each card."""
    in_step: bool = False
    """Whether its processes wait for each other after each batch, spinning."""
    skew: float = 0
    """Up to how long after the others one of those launches."""
    counted: bool = True
    """Whether its limiter counts launches."""
    limited: bool = True
    during: tuple[float, float] = (0, NEVER)
    busy_from: float = NEVER
    """When its duty becomes 1."""


@dataclass(eq=False)
class _Process:
    name: str
    tenant: Tenant
    card: int
    launch_at: float
    left: float = 0
    spins: bool = False


class _Card:
    def __init__(self, first_tick):
        self.next_tick, self.busy, self.ticks, self.sampler = first_tick, 0.0, [], Sampler(0)

    def sample(self, now):
        """As NVML adds ticks up."""
        ticks, self.ticks = self.ticks, []
        sums, stamps = Counter(), {}
        for tick, pid in ticks:
            sums[pid] += tick.percent
            stamps[pid] = tick.stamp
        entries = [Entry(stamps[pid], sums[pid] // len(ticks), pid) for pid in sums if pid is not None]
        return self.sampler.take(
            [tick for tick, _ in ticks], [each for each in entries if each.percent], round(now * 1e6), True
        )


class Model:
    def __init__(self, mode=ComputeMode.GUARANTEE, period=1 / 6, seed=0, **tenants):
        self.now = 0.0
        self.work, self.measured, self.paused_seconds = Counter(), Counter(), Counter()
        """Seconds by name: useful ones on all its cards, those that the agent saw, and those of its pauses."""
        self._tenants, self._period, self._random = tenants, period, random.Random(seed)
        self._pacer, self._paused_until, self._launched, self._next_step = Pacer(mode), {}, set(), STEP
        self._processes = [
            _Process(name, each, card, each.during[0])
            for name, each in tenants.items()
            for card in each.cards
            for _ in range(each.processes)
        ]
        cards = sorted({each.card for each in self._processes})
        self._cards = {card: _Card(self._random.uniform(0.1, 1) * period) for card in cards}

    def shares(self, seconds):
        """Plays on for that long, and returns the percent of its cards that each tenant put to use."""
        before, end = self.work.copy(), self.now + seconds
        while self.now < end:
            self._launch()
            self._advance()
        return {
            name: 100 * (self.work[name] - before[name]) / seconds / len(each.cards)
            for name, each in self._tenants.items()
        }

    def _launch(self):
        for each in self._processes:
            if each.launch_at <= self.now < each.tenant.during[1]:
                self._launched.add(each.name)
                if self._paused_until.get((each.name, str(each.card)), 0) <= self.now:
                    each.left, each.launch_at = each.tenant.batch, NEVER

    def _advance(self):
        busy = {card: [] for card in self._cards}
        for each in self._processes:
            if each.left or each.spins:
                busy[each.card].append(each)
        times = [self._next_step, *self._paused_until.values(), *(each.next_tick for each in self._cards.values())]
        times += [each.launch_at for each in self._processes]
        ends = [each.left * len(crowd) for crowd in busy.values() for each in crowd if each.left]
        passed = min([*ends, *(time - self.now for time in times if time > self.now)])
        self.now += passed + 1e-12

        for number, card in self._cards.items():
            card.busy += passed * bool(busy[number])
            if card.next_tick <= self.now:
                pid = self._processes.index(self._random.choice(busy[number])) if busy[number] else None
                card.ticks.append((Tick(round(self.now * 1e6), round(100 * card.busy / self._period)), pid))
                card.busy, card.next_tick = 0, card.next_tick + self._period
        for each in [each for each in self._processes if each.left]:
            self.work[each.name] += passed / len(busy[each.card])
            each.left -= passed / len(busy[each.card])
            if each.left < 1e-9:
                self._finish(each)
        if self._next_step <= self.now:
            self._govern()

    def _finish(self, process):
        tenant = process.tenant
        process.left, process.spins = 0, True
        team = [each for each in self._processes if each.name == process.name] if tenant.in_step else [process]
        if all(each.spins for each in team):
            rest = 0 if self.now >= tenant.busy_from else tenant.batch * (1 / tenant.duty - 1)
            rest *= self._random.uniform(0.8, 1.2)
            for each in team:
                each.spins, each.launch_at = False, self.now + rest + self._random.uniform(0, tenant.skew)

    def _govern(self):
        observations = {}
        for number, card in self._cards.items():
            sample, busy = card.sample(self.now), Counter()
            for pid, part in sample.busy.items():
                process = self._processes[pid]
                busy[process.name if process.tenant.limited else None] += part
                self.measured[process.name] += part * sample.seconds
            here = {name: each for name, each in self._tenants.items() if number in each.cards and each.limited}
            observations[str(number)] = Observation(
                percents={name: each.percent for name, each in here.items()},
                window=sample.seconds,
                busy=busy,
                idle=1 - (sample.device_busy or 0),
                launched={name: name in self._launched for name, each in here.items() if each.counted},
            )
        pauses = self._pacer.step(observations, self.now)
        self._paused_until = {key: self.now + min(seconds, 2) for key, seconds in pauses.items()}
        self.paused_seconds.update({name: min(seconds, STEP) for (name, _), seconds in pauses.items() if seconds})
        self._launched, self._next_step = set(), self.now + STEP * self._random.uniform(1, 1.05)

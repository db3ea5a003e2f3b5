"""Runs programs under the limiter with no cluster: on a simulated card, or on a real one."""

import inspect
import json
import os
import re
import subprocess
import sys
import tempfile
import textwrap
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from gpuslice_agent.limits.budget import Budget
from gpuslice_sandbox import hardware
from gpuslice_sandbox.fleet import FleetDevice, FleetNode
from tests.limiter import client

CONTEXT_MIB = 256


class Program:
    """A running process. Its standard error goes to a file, so that nothing blocks on it."""

    def __init__(self, argv, env=None):
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._errors}
        self.process = subprocess.Popen(argv, env=env, text=True, **pipes)

    @property
    def errors(self):
        return os.pread(self._errors.fileno(), 2**20, 0).decode()

    def line(self):
        line = self.process.stdout.readline()
        assert line, f"it ended with status {self.process.wait()}: {self.errors}"
        return line.strip()

    def finish(self):
        output = self.process.stdout.read()
        assert self.process.wait() == 0, self.errors
        return output.splitlines()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        self.kill()
        errors = self.errors
        for file in (self.process.stdin, self.process.stdout, self._errors):
            file.close()
        assert not re.search("Sanitizer|runtime error", errors), errors


class Python(Program):
    def __call__(self, function, *arguments):
        """Runs a function there, among the names of the client module, and returns its result."""
        lines, first = inspect.getsourcelines(function)
        source = "\n" * (first - 1) + textwrap.dedent("".join(lines))
        print(json.dumps([function.__name__, source, inspect.getfile(function), arguments]), file=self.process.stdin)
        self.process.stdin.flush()
        reply = json.loads(self.line())
        assert "error" not in reply, reply["error"]
        return reply["result"]


def kernels_per_second(lines, skipping):
    """From what use-gpu prints, leaving out its first seconds."""
    marks = [(int(mark[1]), float(mark[2])) for line in lines if (mark := re.match(r"(\d+) kernels after (\S+)", line))]
    (first_count, first_time), *_, (count, time) = [mark for mark in marks if mark[1] >= skipping]
    return (count - first_count) / (time - first_time)


@dataclass(frozen=True)
class Machine:
    uuids: list[str]
    use_gpu: Path
    env: dict[str, str]


def simulated(folder, drivers, memory_mib=32768, count=2, **device):
    """`drivers` is where hardware.build_drivers has put them."""
    devices = [FleetDevice(model="Simulated", memory_mib=memory_mib, count=count, **device)]
    cards, node = hardware.cards_of(FleetNode(name="rig", devices=devices)), hardware.Hardware(folder)
    node.save(cards)
    env = {"LD_LIBRARY_PATH": str(drivers), "SIMULATED_DRIVER": str(node.driver_state)}
    return Machine([card.uuid for card in cards], drivers / "use-gpu", env)


@dataclass(frozen=True)
class Build:
    library: Path
    runtimes: tuple[str, ...] = ()
    """A sanitizer's libraries, which must be loaded first."""


class Slice:
    def __init__(self, rig, folder, limits_mib):
        self.budget = Budget(folder, limits_mib, CONTEXT_MIB)
        self.library = folder / "libgpuslice.so"
        self.library.symlink_to(rig.build.library)
        self.env = rig.env | {"LD_PRELOAD": " ".join([*rig.build.runtimes, str(self.library)])}
        self._rig = rig

    def use_gpu(self, *steps):
        return self.start([self._rig.machine.use_gpu, *steps])

    def start(self, argv):
        return self._rig.keep(Program(argv, self.env))

    def python(self, started=True, **env):
        no_leak_check = {"ASAN_OPTIONS": "detect_leaks=0"}  # CPython keeps much to the end.
        program = self._rig.keep(Python([sys.executable, client.__file__], self.env | no_leak_check | env))
        if started:
            program(client.start)
        return program


class Rig(ExitStack):
    def __init__(self, folder, machine, build):
        super().__init__()
        self.machine = machine
        self.build = build
        self.uuid = machine.uuids[0]
        self.env = dict(os.environ) | machine.env
        self._folder = folder

    def slice(self, *mib):
        """With an amount for each of the first cards."""
        return self.slice_of(dict(zip(self.machine.uuids, mib, strict=False)))

    def slice_of(self, mib_by_uuid):
        return Slice(self, Path(tempfile.mkdtemp(dir=self._folder)), mib_by_uuid)

    def unlimited(self, *steps):
        return self.keep(Program([self.machine.use_gpu, *steps], self.env))

    def keep(self, program):
        self.callback(program.close)
        return program

"""Which tickets are held while a container starts. A small program makes runc's system calls, one step at a time."""

import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from gpuslice_agent import processes

RUNTIME = """
import ctypes, os, sys
libc, bind, detach = ctypes.CDLL(None), 4096, 2
source, root, target = map(os.fsencode, sys.argv[1:])
opened = os.open(source, os.O_PATH)
steps = {
    "prepare": lambda: libc.mount(root, root, None, bind, None),
    "mount": lambda: libc.mount(b"/proc/self/fd/%d" % opened, root + target, None, bind, None),
    "change root": lambda: libc.chdir(root) or libc.pivot_root(b".", b".") or libc.umount2(b".", detach),
}
for step in sys.stdin:
    print(steps[step.strip()](), flush=True)
"""


class Runtime:
    def __init__(self, folder):
        self.ticket = uuid.uuid4().hex
        self.source, target = folder / f"{self.ticket}.json", folder / f"root{processes.SLICE_FILE}"
        target.parent.mkdir(parents=True)
        self.source.touch()
        target.touch()
        program = [sys.executable, "-c", RUNTIME, self.source, folder / "root", processes.SLICE_FILE]
        command = ["unshare", "--user", "--map-root-user", "--mount", *program]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def can(self, step):
        print(step, file=self.process.stdin, flush=True)
        return int(self.process.stdout.readline()) == 0


@pytest.fixture
def runtime(tmp_path):
    runtime = Runtime(tmp_path)
    with runtime.process:
        assert runtime.can("prepare")
        yield runtime


def test_a_ticket_is_held_from_the_mount_of_its_file_to_the_exit(runtime):
    assert runtime.ticket not in processes.holders()

    assert runtime.can("mount")
    runtime.source.unlink()
    assert processes.holders()[runtime.ticket] == [runtime.process.pid]
    assert runtime.ticket not in processes.by_ticket()

    assert runtime.can("change root")
    assert processes.holders()[runtime.ticket] == processes.by_ticket()[runtime.ticket] == [runtime.process.pid]

    runtime.process.communicate()
    assert runtime.ticket not in processes.holders()


def test_a_file_that_is_unlinked_cannot_be_mounted_though_the_runtime_has_it_open(runtime):
    """`Store.close` rests on this."""
    runtime.source.unlink()
    assert not runtime.can("mount")


def test_a_change_of_root_while_the_mounts_are_read_hides_no_ticket(runtime, monkeypatch):
    assert runtime.can("mount")
    overtaken = []

    def read_bytes(path):
        with path.open("rb") as file:
            if path == Path(f"/proc/{runtime.process.pid}/mountinfo") and not overtaken:
                overtaken.append(runtime.can("change root"))
            return file.read()

    monkeypatch.setattr(Path, "read_bytes", read_bytes)
    assert runtime.ticket in processes.holders()
    assert overtaken == [True]

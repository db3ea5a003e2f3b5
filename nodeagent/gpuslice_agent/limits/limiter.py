"""Puts the limiter on the node, and keeps a budget there for each allocation that has part of a GPU."""

import hashlib
import os
import shutil
from collections.abc import Collection, Iterable
from pathlib import Path

from gpuslice_agent.delivery.records import Delivery
from gpuslice_agent.files import write_if_changed
from gpuslice_agent.limits.budget import LEDGER, LIMITS, Budget
from gpuslice_agent.processes import LIMITER_FILE

BUILD = Path(__file__).with_name(LIMITER_FILE.name)
"""The wheel's build hook compiles it."""


class NotBuilt(Exception):
    pass


class Limiter:
    def __init__(self, state_dir: Path, context_mib: int, build: Path = BUILD) -> None:
        self.budgets: dict[str, Budget] = {}
        self._state_dir = state_dir
        self._builds = state_dir / "limiter"
        self._folders = state_dir / "budgets"
        self._context_mib = context_mib
        try:
            self._code = build.read_bytes()
        except FileNotFoundError:
            raise NotBuilt(f"{build} is missing; install gpuslice anew, on Linux with a C compiler") from None
        # Under the name of its content, so that a file which a process has mapped is never replaced.
        self._library = self._builds / f"libgpuslice-{hashlib.sha256(self._code).hexdigest()[:16]}.so"

    def user_namespace_obstacle(self) -> str | None:
        """A runtime clears noexec on the library's mount, except in a user namespace, where Linux locks the flag."""
        try:
            noexec = os.statvfs(self._state_dir).f_flag & os.ST_NOEXEC
        except FileNotFoundError:
            return None
        message = (
            f"slices do not start in pods with hostUsers: false, as {self._state_dir} is mounted noexec and the "
            "limiter could not load; mount it exec, or drain the node and set the chart's agent.stateDir"
        )
        return message if noexec else None

    def follow(self, deliveries: Iterable[Delivery]) -> None:
        """Gives each budget the size that was delivered. Where its containers were given different ones, the least."""
        sizes: dict[str, dict[str, int]] = {}
        limited = set()
        for delivery in deliveries:
            size = sizes.setdefault(delivery.budget, {})
            for held in delivery.devices:
                size[held.uuid] = min(held.memory_mib, size.get(held.uuid, held.memory_mib))
            if delivery.limited:
                limited.add(delivery.budget)
        for name, size in sizes.items():
            if name in self.budgets:
                self.budgets[name].resize(size)
            elif name in limited or (self._folders / name).exists():  # It may since have grown to whole devices.
                self.budgets[name] = Budget(self._folders / name, size, self._context_mib)

    def mounts(self, delivery: Delivery) -> list[tuple[Path, Path, bool]]:
        """The host's path, the container's, and whether it is writable. The limiter finds its files beside itself."""
        if not delivery.limited:
            return []
        preload, folder = self._builds / "ld.so.preload", self._folders / delivery.budget
        write_if_changed(self._library, self._code, 0o555)
        write_if_changed(preload, f"{LIMITER_FILE}\n")
        return [
            (self._library, LIMITER_FILE, False),
            (preload, Path("/etc/ld.so.preload"), False),
            (folder / LIMITS, LIMITER_FILE.with_name(LIMITS), False),
            (folder / LEDGER, LIMITER_FILE.with_name(LEDGER), True),
        ]

    def remove_budgets(self, but: Collection[str]) -> None:
        for name in self.budgets.keys() - but:
            self.budgets.pop(name).close()
        for folder in self._folders.glob("*"):
            if folder.name not in but:
                shutil.rmtree(folder)

    def remove_old_builds(self) -> None:
        for path in self._builds.glob("libgpuslice-*"):
            if path != self._library:
                path.unlink()

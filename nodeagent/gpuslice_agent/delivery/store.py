"""A delivery's files: its record, the copy that its container mounts, its CDI spec, and its budget."""

import json
import logging
from collections.abc import Collection, Iterable
from pathlib import Path

from pydantic import ValidationError

from gpuslice_agent import selinux
from gpuslice_agent.delivery import cdi
from gpuslice_agent.delivery.records import Delivery
from gpuslice_agent.delivery.specs import Specs
from gpuslice_agent.files import TEMPORARY, json_stems, write_atomically, write_if_changed
from gpuslice_agent.limits.limiter import Limiter
from gpuslice_agent.processes import SLICE_FILE
from gpuslice_agent.vendors.vendor import Edits

log = logging.getLogger(__name__)


def read_records(state_dir: Path) -> dict[str, Delivery]:
    deliveries = {}
    for path in (state_dir / "deliveries").glob("*.json"):
        try:
            deliveries[path.stem] = Delivery.model_validate_json(path.read_bytes())
        except ValidationError as error:
            log.error("%s is damaged, so its ticket is decided anew from its allocation: %s", path, error)
    return deliveries


class Store:
    def __init__(self, state_dir: Path, cdi_dir: Path, limiter: Limiter) -> None:
        self.deliveries = read_records(state_dir)
        self.specs = Specs(cdi_dir)
        self._records = state_dir / "deliveries"
        self._mounts = state_dir / "mounts"
        self._limiter = limiter
        self._limited: dict[str, Delivery] = {}
        """The deliveries that the budgets were last sized for."""
        self._inherited = set(self.deliveries)
        """The runtime may have created their containers with an earlier agent's limiter."""

    def record(self, deliveries: Iterable[Delivery]) -> None:
        """Comes first, so that nothing can start or grow that a restarted agent would not count."""
        for delivery in deliveries:
            write_atomically(self._records / f"{delivery.ticket}.json", delivery.model_dump_json(by_alias=True))
            self.deliveries[delivery.ticket] = delivery

    def apply_limits(self) -> None:
        if self.deliveries != self._limited:
            self._limiter.follow(self.deliveries.values())
            self._limited = dict(self.deliveries)

    def user_namespace_obstacle(self, deliveries: Iterable[Delivery]) -> str | None:
        """Why they would run without their limits in a pod that has its own users."""
        return self._limiter.user_namespace_obstacle() if any(each.limited for each in deliveries) else None

    def open(self, delivery: Delivery, edits: Edits) -> None:
        """Lets the container start, once its spec is announced. It writes only what has changed."""
        mounted = self._mounts / f"{delivery.ticket}.json"
        write_if_changed(mounted, delivery.model_dump_json(by_alias=True, exclude_none=True, indent=2) + "\n")
        mounts = [(mounted, SLICE_FILE, False), *self._limiter.mounts(delivery)]
        for source, _, _ in mounts:
            selinux.share_with_containers(source)
        self.specs.write(delivery.ticket, json.dumps(cdi.spec(delivery, edits, mounts)))

    def close(self, ticket: str) -> None:
        """After this no runtime can mount its file, even one that has it open, and so begin to start its container."""
        self.specs.remove(ticket)
        (self._mounts / f"{ticket}.json").unlink(missing_ok=True)

    def erase(self, ticket: str) -> None:
        (self._records / f"{ticket}.json").unlink(missing_ok=True)
        del self.deliveries[ticket]

    def collect(self, tickets: Collection[str]) -> None:
        """Removes what nothing can need. `tickets` are those whose containers kubelet may yet start."""
        undecided = set(tickets) - self.deliveries.keys()
        for ticket in (
            self.specs.tickets() | json_stems(self._mounts) | json_stems(self._records)
        ) - self.deliveries.keys():
            if ticket in undecided:  # Its record was lost. With no spec either, it is decided anew.
                self.specs.remove(ticket)
            else:
                self.close(ticket)
                (self._records / f"{ticket}.json").unlink(missing_ok=True)
        self.specs.remove_half_written()
        for folder in (self._mounts, self._records):
            for half_written in folder.glob(f"*{TEMPORARY}"):
                half_written.unlink()
        # A container whose record was lost still has its budget mapped, and there is no telling which that is.
        if not undecided & json_stems(self._mounts):
            self._limiter.remove_budgets(but={each.budget for each in self.deliveries.values()})
            if self._inherited.isdisjoint(self.deliveries):
                self._limiter.remove_old_builds()

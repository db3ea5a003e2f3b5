"""A delivery's three files: its record, the copy that its container mounts, and its CDI spec."""

import json
import logging
from pathlib import Path

from pydantic import ValidationError

from gpuslice_agent.delivery import cdi
from gpuslice_agent.delivery.records import Delivery
from gpuslice_agent.files import write_atomically
from gpuslice_agent.vendors.vendor import Edits
from gpuslice_crds import names

log = logging.getLogger(__name__)

_SPEC_PREFIX = f"{names.GROUP}-"


class Store:
    def __init__(self, state_dir: Path, cdi_dir: Path) -> None:
        self._records = state_dir / "deliveries"
        self._mounts = state_dir / "mounts"
        self._cdi_dir = cdi_dir
        self.deliveries: dict[str, Delivery] = {}
        for path in self._records.glob("*.json"):
            try:
                self.deliveries[path.stem] = Delivery.model_validate_json(path.read_bytes())
            except ValidationError as error:
                log.error("%s is damaged, so its ticket is decided anew from its allocation: %s", path, error)

    def record(self, delivery: Delivery) -> None:
        """Comes first, so that nothing can start that a restarted agent would not count."""
        write_atomically(self._records / f"{delivery.ticket}.json", delivery.model_dump_json(by_alias=True))
        self.deliveries[delivery.ticket] = delivery

    def open(self, delivery: Delivery, edits: Edits) -> None:
        """Lets the container start."""
        mounted = self._mounts / f"{delivery.ticket}.json"
        write_atomically(mounted, delivery.model_dump_json(by_alias=True, indent=2) + "\n")
        write_atomically(self._spec(delivery.ticket), json.dumps(cdi.spec(delivery, edits, mounted)))

    def opened_at(self, ticket: str) -> float | None:
        try:
            return self._spec(ticket).stat().st_mtime
        except FileNotFoundError:
            return None

    def open_tickets(self) -> set[str]:
        return {path.stem.removeprefix(_SPEC_PREFIX) for path in self._cdi_dir.glob(f"{_SPEC_PREFIX}*.json")}

    def close(self, ticket: str) -> None:
        """After this no container can start on it: not even one that the runtime has already created."""
        self._spec(ticket).unlink(missing_ok=True)
        (self._mounts / f"{ticket}.json").unlink(missing_ok=True)

    def erase(self, ticket: str) -> None:
        (self._records / f"{ticket}.json").unlink(missing_ok=True)
        del self.deliveries[ticket]

    def _spec(self, ticket: str) -> Path:
        return self._cdi_dir / f"{_SPEC_PREFIX}{ticket}.json"

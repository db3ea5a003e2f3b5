"""A ticket is what `Allocate` answers: a CDI device name that means nothing yet.

Kubelet's call names no pod, but its checkpoint records which container got which answer.
"""

import re
import secrets
from collections.abc import Iterable
from dataclasses import dataclass

from gpuslice_crds import names

CDI_KIND = f"{names.GROUP}/slice"
SLOTS = tuple(f"slot-{number}" for number in range(names.SLOTS_PER_HANDLE))

_CDI_NAME = re.compile(rf"{re.escape(CDI_KIND)}=([0-9a-f]{{32}})")


@dataclass(frozen=True)
class Ticket:
    id: str
    pod_uid: str
    container: str
    handle: str
    slots: frozenset[str]


def is_another_plugins(device_ids: Iterable[str]) -> bool:
    return not all(each.startswith("slot-") for each in device_ids)


def new_cdi_name() -> str:
    return f"{CDI_KIND}={secrets.token_hex(16)}"


def id_in(cdi_name: str) -> str | None:
    match = _CDI_NAME.fullmatch(cdi_name)
    return match[1] if match else None

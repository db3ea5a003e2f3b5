"""A ticket is what `Allocate` answers: a CDI device name that means nothing yet.

Kubelet's call names no pod, but its checkpoint records which container got which answer.
"""

import re
import secrets
from dataclasses import dataclass

from gpuslice_crds import names

CDI_KIND = f"{names.GROUP}/slice"

_CDI_NAME = re.compile(rf"{re.escape(CDI_KIND)}=([0-9a-f]{{32}})")


@dataclass(frozen=True)
class Ticket:
    id: str
    pod_uid: str
    container: str
    handle: str
    slots: frozenset[str]


def new_cdi_name() -> str:
    return f"{CDI_KIND}={secrets.token_hex(16)}"


def id_in(cdi_name: str) -> str | None:
    match = _CDI_NAME.fullmatch(cdi_name)
    return match[1] if match else None

"""The one reader of kubelet's private checkpoint. No public API maps a ticket to its container."""

import base64
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from google.protobuf.message import DecodeError

from gpuslice_agent.kubelet import tickets
from gpuslice_agent.kubelet.deviceplugin_pb2 import ContainerResponse
from gpuslice_agent.kubelet.tickets import Ticket
from gpuslice_crds import names

FILE_NAME = "kubelet_internal_checkpoint"


class UnknownCheckpoint(Exception):
    pass


@dataclass(frozen=True)
class Checkpoint:
    tickets: list[Ticket] = field(default_factory=list)
    other_plugins_pods: frozenset[str] = frozenset()
    """The UIDs of pods that got devices under one of our resource names, and no ticket."""
    registered: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By resource, the device IDs of the plugin that kubelet last heard from."""


def load(path: Path) -> Checkpoint:
    try:
        return parse(path.read_bytes())
    except FileNotFoundError:
        return Checkpoint()
    except OSError as error:
        raise UnknownCheckpoint(f"cannot read kubelet's {path}: {error.strerror}") from error


@lru_cache(maxsize=1)
def parse(content: bytes) -> Checkpoint:
    """Guesses nothing: a wrong guess would hand a container another's slice."""
    found, others = [], set()
    try:
        data = json.loads(content)["Data"]
        registered = {name: tuple(map(str, ids or ())) for name, ids in (data.get("RegisteredDevices") or {}).items()}
        for entry in data["PodDeviceEntries"] or []:
            if entry["ResourceName"] not in (*names.HANDLES, *names.AMOUNTS):
                continue
            reply = ContainerResponse.FromString(base64.b64decode(entry["AllocResp"] or "", validate=True))
            slots = frozenset(_text(slot) for on_numa_node in entry["DeviceIDs"].values() for slot in on_numa_node)
            issued = list(filter(None, (tickets.id_in(device.name) for device in reply.cdi_devices)))
            if not issued:
                others.add(_text(entry["PodUID"]))
            for ticket in issued:
                pod, container = _text(entry["PodUID"]), _text(entry["ContainerName"])
                found.append(Ticket(ticket, pod, container, entry["ResourceName"], slots))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, DecodeError) as error:
        problem = f"kubelet's {FILE_NAME} is in a form that this agent does not know ({error!r})"
        raise UnknownCheckpoint(f"{problem}; no new container starts until gpuslice is upgraded") from error
    return Checkpoint(found, frozenset(others), registered)


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"a {type(value).__name__} stands where text should")
    return value

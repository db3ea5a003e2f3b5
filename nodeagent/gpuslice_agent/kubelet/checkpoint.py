"""The one reader of kubelet's private checkpoint. No public API maps a ticket to its container."""

import base64
import json
from pathlib import Path

from google.protobuf.message import DecodeError

from gpuslice_agent.kubelet import tickets
from gpuslice_agent.kubelet.deviceplugin_pb2 import ContainerResponse
from gpuslice_agent.kubelet.tickets import Ticket
from gpuslice_crds import names

FILE_NAME = "kubelet_internal_checkpoint"


class UnknownCheckpoint(Exception):
    pass


def read(path: Path) -> list[Ticket]:
    try:
        return parse(path.read_bytes())
    except FileNotFoundError:
        return []
    except OSError as error:
        raise UnknownCheckpoint(f"cannot read kubelet's {path}: {error.strerror}") from error


def parse(content: bytes) -> list[Ticket]:
    """Guesses nothing: a wrong guess would hand a container another's slice."""
    found = []
    try:
        for entry in json.loads(content)["Data"]["PodDeviceEntries"] or []:
            if entry["ResourceName"] not in names.HANDLES:
                continue
            reply = ContainerResponse.FromString(base64.b64decode(entry["AllocResp"] or "", validate=True))
            slots = frozenset(slot for on_numa_node in entry["DeviceIDs"].values() for slot in on_numa_node)
            # An entry with no ticket is from another plugin that had the same resource name.
            for ticket in filter(None, (tickets.id_in(device.name) for device in reply.cdi_devices)):
                found.append(Ticket(ticket, entry["PodUID"], entry["ContainerName"], entry["ResourceName"], slots))
    except (ValueError, KeyError, TypeError, AttributeError, DecodeError) as error:
        problem = f"kubelet's {FILE_NAME} is in a form that this agent does not know ({error!r})"
        raise UnknownCheckpoint(f"{problem}; no new container starts until gpuslice is upgraded") from error
    return found

"""Whether another plugin has our handles.

Kubelet gives a resource name to whichever plugin registered last, and tells neither. Two that both insisted would
take turns at serving pods, so we never register over a live one.
"""

from collections.abc import Collection
from pathlib import Path

from gpuslice_agent.kubelet import sockets, tickets
from gpuslice_agent.kubelet.checkpoint import Checkpoint


def taken(state: Checkpoint, handles: Collection[str]) -> set[str]:
    """The handles whose last registration was another plugin's."""
    return {handle for handle in handles if tickets.is_another_plugins(state.registered.get(handle, ()))}


def has_live_rival(state: Checkpoint, handles: Collection[str], other_sockets: Collection[str]) -> bool:
    """A socket does not say which resource it serves, but each serves one. So count those left unexplained."""
    return len(other_sockets) > len(state.registered.keys() - handles)


def contested(folder: Path, state: Checkpoint, handles: Collection[str]) -> set[str]:
    """The handles that a live rival has."""
    lost = taken(state, handles)
    return lost if lost and has_live_rival(state, handles, sockets.of_other_plugins(folder)) else set()

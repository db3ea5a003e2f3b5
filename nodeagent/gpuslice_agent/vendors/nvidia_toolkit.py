"""How NVIDIA's driver gets into a container: by copying from the CDI spec that its container toolkit wrote."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import yaml

from gpuslice_agent.vendors.nvidia_driver import DriverFiles
from gpuslice_agent.vendors.vendor import Edits
from gpuslice_crds import names
from gpuslice_crds.base import Json
from gpuslice_crds.node import Device

log = logging.getLogger(__name__)

_CONTROL_NODES = ("/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools", "/dev/nvidia-modeset")


class Toolkit:
    def __init__(self, cdi_dirs: Sequence[Path], driver: DriverFiles) -> None:
        """The first folder wins."""
        self._cdi_dirs = cdi_dirs
        self._driver = driver

    def has_spec(self) -> bool:
        return any(self._specs())

    def edits(self, devices: Sequence[Device]) -> Edits:
        uuids = [device.uuid for device in devices]
        variables = {names.VISIBLE_DEVICES: ",".join(uuids)}
        specs = list(self._specs())
        for spec in specs:
            by_name = {device["name"]: device["containerEdits"] for device in spec["devices"]}
            if by_name.keys() >= set(uuids):
                merged = _merge([spec.get("containerEdits") or {}, *(by_name[uuid] for uuid in uuids)])
                return Edits(merged, variables, spec["cdiVersion"])
        nodes = {"deviceNodes": self._device_nodes(devices)}
        if specs:
            # Such as the GPU Operator's for its own pods, whose one device is all cards. Its libraries will do.
            return Edits((specs[0].get("containerEdits") or {}) | nodes, variables, specs[0]["cdiVersion"])
        # With no spec to copy, the libraries are left to NVIDIA's runtime, which reads the variable.
        return Edits(nodes, variables)

    def _device_nodes(self, devices: Sequence[Device]) -> list[Json]:
        cards = [f"/dev/nvidia{device.minor}" for device in devices if device.minor is not None]
        on_host = {path: self._driver.device_node(path) for path in (*cards, *_CONTROL_NODES)}
        return [
            {"path": path} | ({"hostPath": str(found)} if found and found != Path(path) else {})
            for path, found in on_host.items()
            if found or path in cards
        ]

    def _specs(self) -> Iterator[Json]:
        for folder in self._cdi_dirs:
            for path in _others_specs(folder):
                try:
                    spec = _load(path, path.stat().st_mtime_ns)
                except OSError:  # It went while we looked.
                    continue
                if spec:
                    yield spec


def _others_specs(folder: Path) -> list[Path]:
    """By name alone, which is quick: nearly all the files there are ours."""
    try:
        found = [entry.name for entry in os.scandir(folder) if not entry.name.startswith(names.GROUP)]
    except OSError:
        return []
    return [folder / name for name in sorted(found) if name.endswith((".json", ".yaml"))]


@lru_cache(maxsize=32)
def _load(path: Path, modified: int) -> Json | None:
    try:
        spec: Json = yaml.safe_load(path.read_bytes())
        complete = "cdiVersion" in spec and all({"name", "containerEdits"} <= set(each) for each in spec["devices"])
        versioned = complete and re.fullmatch(r"\d+\.\d+\.\d+", spec["cdiVersion"])
        return spec if versioned and spec["kind"].endswith("nvidia.com/gpu") else None
    except (yaml.YAMLError, KeyError, TypeError, AttributeError) as error:
        log.warning("skipping %s, which is no CDI spec: %r", path, error)
        return None


def _merge(edits: Sequence[Json]) -> Json:
    merged: Json = {}
    for field, value in (item for each in edits for item in each.items()):
        merged[field] = [*merged.get(field, []), *value] if isinstance(value, list) else value
    return merged

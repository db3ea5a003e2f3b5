"""How NVIDIA's driver gets into a container: by copying from the CDI spec that its container toolkit wrote."""

import logging
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import yaml

from gpuslice_agent.vendors.vendor import Edits
from gpuslice_crds import names
from gpuslice_crds.base import Json
from gpuslice_crds.node import Device

log = logging.getLogger(__name__)

_CONTROL_NODES = ("/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools", "/dev/nvidia-modeset")


class Toolkit:
    def __init__(self, cdi_dirs: Sequence[Path]) -> None:
        """The first folder wins."""
        self._cdi_dirs = cdi_dirs

    def edits(self, devices: Sequence[Device]) -> Edits:
        uuids = [device.uuid for device in devices]
        variables = {names.VISIBLE_DEVICES: ",".join(uuids)}
        for spec in self._specs():
            by_name = {device["name"]: device["containerEdits"] for device in spec["devices"]}
            if by_name.keys() >= set(uuids):
                merged = _merge([spec.get("containerEdits") or {}, *(by_name[uuid] for uuid in uuids)])
                return Edits(merged, variables, spec["cdiVersion"])
        # With no spec to copy, the libraries are left to NVIDIA's runtime, which reads the variable.
        paths = [f"/dev/nvidia{device.minor}" for device in devices if device.minor is not None]
        paths += [path for path in _CONTROL_NODES if Path(path).exists()]
        return Edits({"deviceNodes": [{"path": path} for path in paths]}, variables)

    def _specs(self) -> Iterator[Json]:
        for folder in self._cdi_dirs:
            for path in sorted(folder.glob("*")):
                if path.suffix not in (".json", ".yaml") or path.name.startswith(names.GROUP):
                    continue
                try:
                    spec = _load(path, path.stat().st_mtime_ns)
                except OSError:  # It went while we looked.
                    continue
                if spec:
                    yield spec


@lru_cache(maxsize=32)
def _load(path: Path, modified: int) -> Json | None:
    try:
        spec: Json = yaml.safe_load(path.read_bytes())
        complete = "cdiVersion" in spec and all({"name", "containerEdits"} <= set(each) for each in spec["devices"])
        return spec if complete and spec["kind"].endswith("nvidia.com/gpu") else None
    except (yaml.YAMLError, KeyError, TypeError, AttributeError) as error:
        log.warning("skipping %s, which is no CDI spec: %r", path, error)
        return None


def _merge(edits: Sequence[Json]) -> Json:
    merged: Json = {}
    for field, value in (item for each in edits for item in each.items()):
        merged[field] = [*merged.get(field, []), *value] if isinstance(value, list) else value
    return merged

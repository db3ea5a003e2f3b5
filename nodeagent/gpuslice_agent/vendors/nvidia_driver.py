"""Where NVIDIA's driver is: on the host itself, or in the GPU Operator's driver container."""

import platform
from dataclasses import dataclass
from pathlib import Path

from gpuslice_agent.files import beneath

NVML = "libnvidia-ml.so.1"

_OPERATORS_ROOT = Path("/run/nvidia/driver")
_LIBRARY_FOLDERS = (
    f"usr/lib/{platform.machine()}-linux-gnu",
    f"usr/lib/{platform.machine()}-linux-gnu/nvidia/current",  # Debian's, behind links that are absolute.
    "usr/lib64",
    "usr/lib",
    "lib64",
)


@dataclass(frozen=True)
class DriverFiles:
    host_root: Path = Path("/")
    configured_root: Path | None = None

    def root(self) -> Path:
        """On the host. It is looked for each time, since the GPU Operator's comes and goes."""
        return self.configured_root or (_OPERATORS_ROOT if self._nvml_in(_OPERATORS_ROOT) else Path("/"))

    def nvml(self) -> str:
        """What to load. The bare name leaves it to the loader's path."""
        root = self.root()
        return str(self._nvml_in(root) or NVML) if beneath(self.host_root, root) != Path("/") else NVML

    def device_node(self, path: str) -> Path | None:
        """On the host, or None if there is none. A driver container makes the nodes in its own /dev."""
        places = beneath(self.root(), path), Path(path)
        return next((place for place in places if beneath(self.host_root, place).exists()), None)

    def _nvml_in(self, root: Path) -> Path | None:
        paths = (beneath(self.host_root, root) / folder / NVML for folder in _LIBRARY_FOLDERS)
        return next(filter(Path.is_file, paths), None)

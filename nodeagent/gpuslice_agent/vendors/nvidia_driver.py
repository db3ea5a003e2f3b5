"""Where NVIDIA's driver is: on the host itself, in the GPU Operator's driver container, or in a platform's folder."""

import os
import platform
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gpuslice_agent.files import beneath, resolved_beneath

NVML = "libnvidia-ml.so.1"
GKE_ROOT = Path("/home/kubernetes/bin/nvidia")
VALIDATIONS = Path("/run/nvidia/validations")
"""Where the GPU Operator marks what is ready."""

_OPERATORS_ROOT = Path("/run/nvidia/driver")
_LIBRARY_FOLDERS = (
    f"usr/lib/{platform.machine()}-linux-gnu",
    f"usr/lib/{platform.machine()}-linux-gnu/nvidia/current",  # Debian's, behind links that are absolute.
    "usr/lib64",
    "usr/lib",
    "lib64",
    "usr/local/glibc/usr/lib",  # Talos.
    "usr/lib/nvidia/tesla",  # Bottlerocket, until mid-2026.
)
_LOADER_FILES = {
    "vulkan/icd.d/nvidia_icd.json": "/etc",
    "vulkan/icd.d/nvidia_layers.json": "/etc",
    "vulkan/implicit_layer.d/nvidia_layers.json": "/etc",
    "OpenCL/vendors/nvidia.icd": "/etc",
    "glvnd/egl_vendor.d/10_nvidia.json": "/usr/share",
    "egl/egl_external_platform.d/10_nvidia_wayland.json": "/usr/share",
    "egl/egl_external_platform.d/15_nvidia_gbm.json": "/usr/share",
    "nvidia/nvoptix.bin": "/usr/share",
}
"""What tells the loaders of graphics APIs about the driver, and under which folder a container gets it."""


@dataclass(frozen=True)
class DriverFiles:
    host_root: Path = Path("/")
    configured_root: Path | None = None

    def root(self) -> Path:
        """On the host. It is looked for each time, since the GPU Operator's comes and goes."""
        usual = (*self._validated_root(), _OPERATORS_ROOT, GKE_ROOT)
        return self.configured_root or next(filter(self._nvml_in, usual), Path("/"))

    def nvml(self) -> str:
        """What to load. The bare name leaves it to the loader's path."""
        root = self.root()
        return str(self._nvml_in(root) or NVML) if beneath(self.host_root, root) != Path("/") else NVML

    def device_node(self, path: str, root: Path | None = None) -> Path | None:
        """On the host, or None if there is none. A driver container makes the nodes in its own /dev."""
        return next(filter(self.exists, (beneath(root or self.root(), path), Path(path))), None)

    def loader_files(self, root: Path) -> Iterator[tuple[Path, str]]:
        """Each one's path on the host, and in a container."""
        for name, target in _LOADER_FILES.items():
            places = (root / folder / name for folder in ("etc", "usr/local/share", "usr/share"))
            if source := next(filter(self.exists, places), None):
                yield source, f"{target}/{name}"

    def exists(self, on_host: Path | str) -> bool:
        return os.path.exists(resolved_beneath(self.host_root, on_host))  # noqa: PTH110  Path.exists can raise.

    def as_on_host(self, path: Path) -> Path:
        return "/" / path.relative_to(self.host_root) if path.is_relative_to(self.host_root) else path

    def _validated_root(self) -> list[Path]:
        with suppress(OSError, ValueError):
            text = beneath(self.host_root, VALIDATIONS / "driver-ready").read_text()
            return [Path(root) for root in re.findall(r"^NVIDIA_DRIVER_ROOT=(/.*)$", text, re.MULTILINE)]
        return []

    def _nvml_in(self, root: Path) -> Path | None:
        paths = (beneath(self.host_root, root) / folder / NVML for folder in _LIBRARY_FOLDERS)
        return next(filter(os.path.isfile, paths), None)

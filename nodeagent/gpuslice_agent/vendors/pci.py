"""Where a device sits in the machine."""

from pathlib import Path


def numa_node(sysfs: Path, bus_id: str) -> int | None:
    """Only a hint for placement, so no failure here says anything about the device."""
    try:
        node = int((_folder(sysfs, bus_id) / "numa_node").read_text())
    except (OSError, ValueError):
        return None
    return node if node >= 0 else None


def render_nodes(sysfs: Path, bus_id: str) -> list[str]:
    """Its nodes in /dev/dri, which it has only while the driver's DRM module is loaded."""
    try:
        found = sorted(each.name for each in (_folder(sysfs, bus_id) / "drm").iterdir())
    except (OSError, ValueError):
        return []
    return [f"/dev/dri/{name}" for name in found if name.startswith(("card", "renderD"))]


def _folder(sysfs: Path, bus_id: str) -> Path:
    domain, address = bus_id.lower().split(":", 1)
    return sysfs / f"bus/pci/devices/{int(domain, 16):04x}:{address}"

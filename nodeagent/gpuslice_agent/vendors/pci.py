"""Where a device sits in the machine."""

from pathlib import Path


def numa_node(sysfs: Path, bus_id: str) -> int | None:
    """Only a hint for placement, so no failure here says anything about the device."""
    try:
        domain, address = bus_id.lower().split(":", 1)
        node = int((sysfs / f"bus/pci/devices/{int(domain, 16):04x}:{address}/numa_node").read_text())
    except (OSError, ValueError):
        return None
    return node if node >= 0 else None

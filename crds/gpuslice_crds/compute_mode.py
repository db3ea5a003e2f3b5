"""The values of the agent's --compute-mode."""

from enum import StrEnum


class ComputeMode(StrEnum):
    """What the compute that a slice has booked means while others want the device."""

    GUARANTEE = "guarantee"
    """It gets at least that, and a part of the rest."""
    CEILING = "ceiling"
    """It gets at most that."""

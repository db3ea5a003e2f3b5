"""The one request type that every dialect yields."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from gpuslice_crds.allocation import AllocationSpec
from gpuslice_crds.base import VENDORS
from gpuslice_crds.pods import Stage
from gpuslice_operator.placement.demand import Ask

if TYPE_CHECKING:
    from gpuslice_operator.dialects.gangs import Membership

_ENDS_KEPT = 300


class BadRequest(ValueError):
    """Names the field, what is wrong with it, and a spelling that works."""

    def __init__(self, path: str, problem: str) -> None:
        if len(problem) > 2 * _ENDS_KEPT:  # It may quote a value of any length, and the remedy comes last.
            problem = f"{problem[:_ENDS_KEPT]}...{problem[-_ENDS_KEPT:]}"
        super().__init__(f"{path}: {problem}")


@dataclass(frozen=True)
class Options:
    """What a manifest does not say, because the peer had it as a setting."""

    vendors: tuple[str, ...] = VENDORS
    gpushare_unit: Literal["GiB", "MiB"] = "GiB"
    hami_memory_factor: int = 1
    volcano_memory_factor: int = 1


DEFAULT_OPTIONS = Options()


@dataclass(frozen=True)
class ContainerReading:
    spec: AllocationSpec | None
    """None if the container turns out to ask for nothing."""
    resources: Mapping[str, int | None]
    """Its resources in canonical form, the handle among them; None removes one."""
    warnings: tuple[str, ...] = ()
    pods_device: bool = False
    """As in Ask."""


@dataclass(frozen=True)
class PodRequest:
    asks: tuple[Ask, ...] = ()
    """What its containers ask for themselves."""
    allocation: str | None = None
    """Or the declared allocation that it names,"""
    receivers: Mapping[str, Stage] = field(default_factory=dict)
    """and the containers that get it."""
    colocate: bool = False


@dataclass(frozen=True)
class PodReading:
    request: PodRequest | None
    resources: Mapping[str, Mapping[str, int | None]]
    """By container, as in ContainerReading."""
    warnings: tuple[str, ...] = ()
    gang: "Membership | None" = None

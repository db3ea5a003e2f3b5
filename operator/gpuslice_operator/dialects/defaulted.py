"""Amounts that a LimitRange has filled in. Kubernetes makes its `max` the default of every container."""

import re

from gpuslice_crds import names, pods
from gpuslice_crds.base import Json
from gpuslice_crds.pods import Container
from gpuslice_operator.dialects.amounts import Amounts

_ANNOTATION = "kubernetes.io/limit-ranger"
_ENTRY = re.compile(r"(.+) request for (?:init )?container (\S+)")


def unasked(pod: Json, container: Container, root: str) -> list[str]:
    """The container's amounts, if it asks for no device itself and a LimitRange has set them all."""
    note = pods.annotations(pod).get(_ANNOTATION)
    if not note:
        return []
    # A limit of the author's own becomes the request too, so a defaulted request means that neither was written.
    entries = (_ENTRY.fullmatch(each) for each in note.removeprefix("LimitRanger plugin set: ").split("; "))
    filled = {name for entry in entries if entry and entry[2] == container.name for name in entry[1].split(", ")}
    amounts = [name for name in container.resources if name in names.AMOUNTS]
    handles = (name for name in container.resources if name in names.HANDLES)
    return amounts if filled.issuperset(amounts) and all(map(Amounts(container, root).is_zero, handles)) else []

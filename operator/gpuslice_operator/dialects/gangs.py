"""The spellings of a gang: ours, coscheduling's and Kubernetes' own. None is ever inferred from an owner."""

from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from gpuslice_crds import names, pods
from gpuslice_crds.base import Json
from gpuslice_operator.dialects.annotations import Annotations
from gpuslice_operator.dialects.request import BadRequest

MOST_MEMBERS = 256
"""Of those that must start together. More may join."""
_LONGEST_NAME = 253

POD_GROUP = "scheduling.x-k8s.io/pod-group"
_OLD_PREFIXES = ("pod-group.scheduling.x-k8s.io", "pod-group.scheduling.sigs.k8s.io")
LABELS = (POD_GROUP, *(f"{prefix}/name" for prefix in _OLD_PREFIXES))

_VOLCANOS_AND_KAIS = ("scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name", "pod-group-name")
_KUEUES = "kueue.x-k8s.io/pod-group-name"
_VOLCANOS_FOR_ANY_POD = "podgroup-"


class Source(StrEnum):
    """The kind of object that has a gang's size, if its pods do not."""

    COSCHEDULING = "PodGroup.scheduling.x-k8s.io"
    WORKLOAD = "Workload.scheduling.k8s.io"
    POD_GROUP = "PodGroup.scheduling.k8s.io"


class Membership(NamedTuple):
    name: str
    size: int | None = None
    source: Source | None = None
    group: str = ""
    """Which of the source's groups has the size, as `sizes_in` names them."""


def read(pod: Json, root: str = "") -> Membership | None:
    """Raises BadRequest for ours. Another's spelling that is unsound is left to `about`, as it was never ours."""
    written = pods.annotations(pod)
    if names.GANG in written or names.GANG_SIZE in written:
        return _ours(Annotations(pod, root))
    found = _in_labels((pod.get("metadata") or {}).get("labels") or {}) or _in_spec(pod.get("spec") or {})
    return found if found and (found.size or found.source) and not of_another(pod) else None


def about(pod: Json, root: str) -> Iterator[str]:
    found = _in_labels((pod.get("metadata") or {}).get("labels") or {})
    if found and not (found.size or found.source):
        yield (
            f"{root}metadata.labels: pod group {found.name} has no sound min-available, so its pods start one by one; "
            f'write {_OLD_PREFIXES[0]}/min-available: "4", say'
        )


def of_another(pod: Json, with_kueue: bool = True) -> str | None:
    """The name of the gang in which Volcano, KAI or Kueue runs it."""
    metadata = pod.get("metadata") or {}
    for marks in (metadata.get("annotations"), metadata.get("labels")):
        for key in (*_VOLCANOS_AND_KAIS, *[_KUEUES] * with_kueue):
            if marks and (name := marks.get(key)) and not name.startswith(_VOLCANOS_FOR_ANY_POD):
                return str(name)
    return None


def sizes_in(source: Source, body: Json) -> dict[str, int]:
    """By group. One that is no gang has the size 1."""
    name, spec = body["metadata"]["name"], body.get("spec") or {}
    if source is Source.COSCHEDULING:
        return {name: spec.get("minMember") or 1}
    if source is Source.POD_GROUP:
        return {name: _min_count(spec.get("schedulingPolicy"))}
    return {f"{name}/{each['name']}": _min_count(each.get("policy")) for each in spec.get("podGroups") or ()}


def _min_count(policy: Json | None) -> int:
    return int(((policy or {}).get("gang") or {}).get("minCount") or 1)


def _ours(annotations: Annotations) -> Membership:
    name, size = annotations.text(names.GANG), annotations.text(names.GANG_SIZE)
    if not name or len(name) > _LONGEST_NAME or not name.isprintable():
        problem = f"a gang needs a name of at most {_LONGEST_NAME} printable characters; write {names.GANG}: train-1"
        raise BadRequest(annotations.path(names.GANG), problem)
    if not (number := _number(size)) or number > MOST_MEMBERS:
        problem = f"{size[:64]!r} is no number from 1 to {MOST_MEMBERS}" if size else "it is missing"
        raise BadRequest(annotations.path(names.GANG_SIZE), f'{problem}; write "4" if four pods must start together')
    return Membership(name, number)


def _in_labels(labels: dict[str, str]) -> Membership | None:
    if name := labels.get(POD_GROUP):
        return Membership(name, None, Source.COSCHEDULING, name)
    for prefix in _OLD_PREFIXES:
        if name := labels.get(f"{prefix}/name"):
            return Membership(name, _number(labels.get(f"{prefix}/min-available", "")))
    return None


def _in_spec(spec: Json) -> Membership | None:
    if name := (spec.get("schedulingGroup") or {}).get("podGroupName"):
        return Membership(name, None, Source.POD_GROUP, name)
    if reference := spec.get("workloadRef"):
        group = f"{reference.get('name')}/{reference.get('podGroup')}"
        name = "/".join(filter(None, (group, reference.get("podGroupReplicaKey"))))
        return Membership(name, None, Source.WORKLOAD, group)
    return None


def _number(text: str) -> int | None:
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else None

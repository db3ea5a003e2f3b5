"""What a report's rows stand for: workloads, namespaces, or the values of a label. No I/O."""

import re
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from pydantic import ConfigDict

from gpuslice_crds.base import Json, Model

_LABEL_KEY = re.compile(r"([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", re.ASCII)


class Reported(Model):
    """What is unknown is null, so that every row has every key."""

    model_config = ConfigDict(extra="forbid")

    def to_json(self) -> Json:
        return self.model_dump(mode="json", by_alias=True)


class Group(Reported):
    namespace: str | None = None
    workload: str | None = None
    label: str | None = None
    """Its value; empty for what lacks the label."""


class By(NamedTuple):
    what: Literal["workload", "namespace", "label"] = "workload"
    key: str = ""

    def __str__(self) -> str:
        return f"label={self.key}" if self.key else self.what

    def group(self, namespace: str, workload: str, labels: Iterable[Mapping[str, str]]) -> Group:
        """The first of `labels` that has the key counts."""
        if self.what == "label":
            return Group(label=next((each[self.key] for each in labels if self.key in each), ""))
        return Group(namespace=namespace, workload=workload if self.what == "workload" else None)


def parse(text: str) -> By:
    what, _, key = text.strip().partition("=")
    if what == "label" and _LABEL_KEY.fullmatch(key):
        return By("label", key)
    if text.strip() in ("workload", "namespace"):
        return By("workload" if what == "workload" else "namespace")
    raise ValueError(f"{text!r} is no grouping; write workload, namespace, or label=KEY such as label=team")

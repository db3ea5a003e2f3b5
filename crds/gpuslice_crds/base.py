"""What both kinds are made of: the model base, object metadata, conditions and validation rules."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from gpuslice_crds.vendors import VENDORS as VENDORS
from gpuslice_crds.vendors import Vendor as Vendor

Json = dict[str, Any]

READY = "Ready"


def _wire_name(field: str) -> str:
    return to_camel(field).replace("Mib", "MiB").replace("Uuids", "UUIDs").replace("Cpus", "CPUs")


class Model(BaseModel):
    """Immutable; snake_case in Python and camelCase on the wire."""

    model_config = ConfigDict(alias_generator=_wire_name, validate_by_name=True, frozen=True)

    def to_json(self) -> Json:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)

    def changed(self, **fields: object) -> Self:
        return self.model_copy(update=fields)


def rules(*checks: tuple[str, str]) -> Json:
    """CEL rules for the API server to enforce, each with the message for whoever breaks it."""
    return {"x-kubernetes-validations": [{"rule": rule, "message": message} for rule, message in checks]}


def between(low: float, high: float, example: str) -> Json:
    """A range whose refusal shows a value that works, which `minimum` and `maximum` cannot."""
    return rules((f"self >= {low} && self <= {high}", f"must be from {low} to {high}; write {example}"))


def keyed_by(key: str) -> Json:
    """Makes a list merge by `key` under server-side apply."""
    return {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key]}


class Metadata(Model):
    name: str
    namespace: str = ""
    uid: str = ""
    resource_version: str = "0"
    generation: int = 1
    creation_timestamp: str = ""
    deletion_timestamp: str | None = None
    labels: dict[str, str] = Field(default_factory=dict)
    annotations: dict[str, str] = Field(default_factory=dict)
    finalizers: tuple[str, ...] = ()


class Condition(Model):
    type: str = Field(description="What the condition is about.")
    status: Literal["True", "False", "Unknown"] = Field(description="Whether it holds.")
    reason: str = Field(description="Why, in one CamelCase word.")
    message: str = Field(description="Why, in a sentence, with amounts.")
    last_transition_time: str = Field(
        description="When the status last flipped.", json_schema_extra={"format": "date-time"}
    )

    @property
    def holds(self) -> bool:
        return self.status == "True"


def timestamp(seconds: float) -> str:
    """As Kubernetes writes them, which sorts as text."""
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"


def find_condition(conditions: Iterable[Condition], type_: str) -> Condition | None:
    return next((condition for condition in conditions if condition.type == type_), None)


def next_condition(
    previous: Iterable[Condition], type_: str, holds: bool, reason: str, message: str, now: float
) -> Condition:
    """Keeps the old time unless the status flips, so that an unchanged condition needs no write."""
    old = find_condition(previous, type_)
    return Condition(
        type=type_,
        status="True" if holds else "False",
        reason=reason,
        message=message,
        last_transition_time=old.last_transition_time if old and old.holds == holds else timestamp(now),
    )

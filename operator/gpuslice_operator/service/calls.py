"""The bodies of the scheduler's calls. They are checked before anything of them is kept."""

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator
from pydantic.alias_generators import to_camel, to_pascal

from gpuslice_crds.base import Json

LARGEST_BYTES = 2**23
"""Two versions of the largest object that etcd takes, or one and the names of 5,000 nodes, with room to spare."""
UNREADABLE = (AttributeError, LookupError, TypeError, ValueError)
"""What reading JSON of the wrong shape raises."""


class _Kubernetes(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, strict=True)


class _Metadata(_Kubernetes):
    name: str
    namespace: str
    uid: str
    resource_version: str
    creation_timestamp: str
    annotations: dict[str, str] | None = None


class _Named(_Kubernetes):
    name: str


class _Spec(_Kubernetes):
    containers: list[_Named]
    init_containers: list[_Named] | None = None
    scheduling_gates: list[_Named] | None = None
    node_selector: dict[str, str] | None = None
    node_name: str | None = None
    scheduler_name: str = ""
    priority: int = 0


class _Pod(_Kubernetes):
    """The fields that go into the ledger as they are. All others are read, and fail, before it changes."""

    metadata: _Metadata
    spec: _Spec


class _Call(BaseModel):
    model_config = ConfigDict(alias_generator=to_pascal, strict=True)


class AboutPod(_Call):
    pod: Json

    @field_validator("pod")
    @classmethod
    def _check(cls, pod: Json) -> Json:
        _Pod.model_validate(pod)
        return pod


class Filter(AboutPod):
    node_names: list[str]


class _Victim(_Call):
    uid: str = Field(alias="UID")


class Victims(_Call):
    pods: list[_Victim] | None
    violations: int = Field(default=0, alias="NumPDBViolations")


class Preempt(AboutPod):
    node_name_to_meta_victims: dict[str, Victims] | None


class Bind(_Call):
    pod_name: str
    pod_namespace: str
    pod_uid: str = Field(alias="PodUID")
    node: str


def problem_of(error: Exception) -> str:
    """Short, since it may quote the call."""
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc'])) or 'the body'}: {first['msg']}"[:300]
    return repr(error)[:300]

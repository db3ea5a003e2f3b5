"""The bodies of the calls that we serve. One that cannot be parsed is a 400; any later error is ours, and a 500."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator
from pydantic.alias_generators import to_pascal

from gpuslice_crds.base import Json
from gpuslice_operator.service import shapes
from gpuslice_operator.service.shapes import Name, Shape

log = logging.getLogger(__name__)

LARGEST_BYTES = 2**23
"""Two versions of the largest object that etcd takes, or one and the names of 5,000 nodes, with room to spare."""
UNREADABLE = (AttributeError, LookupError, TypeError, ValueError)
"""What reading JSON of the wrong shape raises."""
OUR_FAULT = "gpuslice has an internal error, with a traceback in the operator's log"

_Body = TypeVar("_Body", bound=BaseModel)


class Malformed(ValueError):
    """The caller's fault."""


class _Call(BaseModel):
    model_config = ConfigDict(alias_generator=to_pascal, strict=True)


class AboutPod(_Call):
    pod: Json

    @field_validator("pod")
    @classmethod
    def _check(cls, pod: Json) -> Json:
        shapes.StoredPod.model_validate(pod)
        return pod


class Filter(AboutPod):
    node_names: list[Name]


class _Victim(_Call):
    uid: str = Field(alias="UID")


class Victims(_Call):
    pods: list[_Victim] | None
    violations: int = Field(default=0, alias="NumPDBViolations")


class Preempt(AboutPod):
    node_name_to_meta_victims: dict[Name, Victims] | None


class Bind(_Call):
    pod_name: Name
    pod_namespace: Name
    pod_uid: Name = Field(alias="PodUID")
    node: Name


class _Request(Shape):
    uid: str
    operation: str | None = None


class Review(Shape):
    api_version: str
    request: _Request


class _PodCreation(_Request):
    namespace: str
    object: shapes.Pod


class PodCreation(Review):
    request: _PodCreation


class _PodUpdate(_Request):
    object: shapes.Pod
    old_object: shapes.OldPod


class PodUpdate(Review):
    request: _PodUpdate


class _ClaimRequest(_Request):
    object: shapes.OfClaims


class ClaimReview(Review):
    request: _ClaimRequest


class _Resource(Shape):
    group: str
    version: str
    resource: str


class _Identity(shapes.Metadata):
    name: str = ""
    namespace: str = ""


class _Object(Shape):
    kind: str
    metadata: _Identity


class _KopfsRequest(_Request):
    resource: _Resource
    user_info: Json
    object: _Object
    old_object: Json | None = None


class KopfsReview(Review):
    """What kopf reads before it calls a handler."""

    request: _KopfsRequest


def is_object_name(text: str) -> bool:
    """A mutating webhook sees names before the API server has checked them, and they go into a URL."""
    return re.fullmatch(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?", text) is not None


@contextmanager
def parsing() -> Iterator[None]:
    """Put nothing but a parser in it, or a bug would pass for bad input."""
    try:
        yield
    except ValueError as error:
        raise Malformed(problem_of(error)) from error


def check(model: type[_Body], body: object) -> _Body:
    with parsing():
        return model.model_validate(body)


async def read(model: type[_Body], request: web.Request) -> _Body:
    body = await request.read()
    with parsing():
        return model.model_validate_json(body)


def answering_errors(hint: str) -> Middleware:
    """`hint` says what to send instead."""

    @web.middleware
    async def answer(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            return await handler(request)
        except web.HTTPException:
            raise
        except Malformed as error:
            log.warning("cannot read a call to %s: %s", request.path, error)
            raise web.HTTPBadRequest(text=f"{error}: {hint}") from error
        except Exception as error:
            log.exception("cannot answer %s", request.path)
            raise web.HTTPInternalServerError(text=f"{OUR_FAULT}: {problem_of(error)}") from error

    return answer


def problem_of(error: Exception) -> str:
    """Short, since it may quote the call."""
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc'])) or 'the body'}: {first['msg']}"[:300]
    return repr(error)[:300]

"""Answers to an AdmissionReview."""

import base64
import json
from collections.abc import Sequence

from gpuslice_crds.base import Json
from gpuslice_operator.dialects.request import BadRequest


def allowing(review: Json, warnings: Sequence[str] = (), patch: Sequence[Json] = ()) -> Json:
    patching = {"patchType": "JSONPatch", "patch": base64.b64encode(json.dumps(patch).encode()).decode()}
    return _answer(review, {"allowed": True, "warnings": list(warnings)} | (patching if patch else {}))


def refusing(review: Json, error: BadRequest) -> Json:
    return _answer(review, {"allowed": False, "status": {"code": 400, "message": str(error)}})


def _answer(review: Json, response: Json) -> Json:
    response = response | {"uid": review["request"]["uid"]}
    return {"apiVersion": review["apiVersion"], "kind": "AdmissionReview", "response": response}

"""A webhook that only advises lets the object in when our own code fails, and logs why."""

import asyncio
from types import SimpleNamespace
from unittest.mock import Mock

import kopf
import pytest

from gpuslice_operator.admission import limit_ranges, warnings
from gpuslice_operator.ledger.ledger import Ledger
from gpuslice_operator.service.webhooks import Webhooks
from tests.support.manifests import allocation, deployment, pod

CALLS = {
    "deployments": (deployment(pod("web", mem=4000)), warnings, "about_pod"),
    "gpuallocations": (allocation("a", memory="1Gi"), warnings, "about_allocation"),
    "limitranges": ({"spec": {"limits": []}}, limit_ranges, "warnings"),
}


@pytest.mark.parametrize("error", [KeyError, ValueError, RuntimeError])
@pytest.mark.parametrize("plural", CALLS)
def test_an_error_of_ours_lets_the_object_in_and_is_logged(plural, error, monkeypatch, caplog):
    (body, module, function), handlers, notes = CALLS[plural], {}, []

    def validate(group, version, plural, param=None, **_):
        return lambda handler: handlers.setdefault(plural, (handler, param))

    monkeypatch.setattr(kopf.on, "validate", validate)
    monkeypatch.setattr(module, function, Mock(side_effect=error("planted")))
    Webhooks(Ledger(), []).register(kopf.OperatorRegistry())
    handler, param = handlers[plural]
    resource = SimpleNamespace(plural=plural)

    asyncio.run(handler(body=body, old=None, param=param, namespace="team", resource=resource, warnings=notes))

    assert ["internal error" in note for note in notes] == [True]
    assert "Traceback" in caplog.text
    assert "planted" in caplog.text

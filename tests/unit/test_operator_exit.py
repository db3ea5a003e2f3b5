import asyncio

import kopf
import pytest
import uvloop
from kopf._cogs.aiokits.aiotoggles import ToggleSet
from kopf._cogs.clients import watching

from gpuslice_operator.service.main import log_unless_abandoned


@pytest.mark.parametrize("handler", [None, log_unless_abandoned])
def test_a_watch_that_kopf_abandons_leaves_no_traceback(handler, monkeypatch, caplog):
    async def one_event(**_):
        yield {}

    async def stop_between_events():
        asyncio.get_running_loop().set_exception_handler(handler)
        arguments = {"settings": kopf.OperatorSettings(), "resource": None, "namespace": None}
        watches = [watching.infinite_watch(**arguments, operator_paused=ToggleSet(any)) for _ in range(50)]
        for watch in watches:  # Many, because the order in which they are closed is a matter of chance.
            await anext(watch)
        return watches

    monkeypatch.setattr(watching, "continuous_watch", one_event)
    uvloop.run(stop_between_events())

    assert ("Traceback" in caplog.text) is (handler is None), caplog.text[:3000]

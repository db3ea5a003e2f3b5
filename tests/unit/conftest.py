import logging

import pytest

from tests.support.busy_world import BusyLiveWorld, BusyWorld


@pytest.fixture
def no_error_logged(caplog):
    """The Controller logs what a reconciler raises, and goes on."""
    yield
    errors = [each for each in caplog.get_records("call") if each.levelno >= logging.ERROR]
    assert not errors, logging.Formatter().format(errors[0])


@pytest.fixture(params=[BusyWorld, BusyLiveWorld], ids=["stepped", "live"])
def make_world(request, no_error_logged):
    """The live one runs the operator's own Controller and Extender."""
    made = []

    def make(**options):
        made.append(request.param(**options))
        return made[-1]

    yield make
    for world in made:
        world.close()

"""How the controller divides the operator's one thread between news and a backlog."""

import asyncio
from unittest.mock import Mock

import pytest

from gpuslice_operator.service import controller
from gpuslice_operator.service.controller import Controller


def turns_between_cycles(voided):
    async def run():
        turns, cycles = 0, []
        broker = Mock(take_work=set, backlog_size=5000, catch_up=lambda now: cycles.append(turns) or True)
        running = asyncio.create_task((tested := Controller(broker, Mock())).run())
        while len(cycles) < 3 and turns < 1000:
            turns += 1
            broker.backlog_size -= voided
            tested.poke()
            await asyncio.sleep(0)
        running.cancel()
        return cycles[2] - cycles[1]

    return asyncio.run(run())


@pytest.mark.parametrize(("voided", "turns"), [(0, 1), (1, 6)])
def test_a_backlog_gives_way_only_to_news_that_shortens_it_and_still_moves(monkeypatch, voided, turns):
    monkeypatch.setattr(controller, "_BREATH_SECONDS", 0)  # A breath is then one turn of the event loop.
    assert turns_between_cycles(voided) == turns

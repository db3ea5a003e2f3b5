import asyncio

from gpuslice_agent import news


def test_a_loop_that_is_stopped_just_as_news_arrives_does_stop():
    async def play():
        event = asyncio.Event()
        waiting = asyncio.create_task(news.wait(event, 60))
        await asyncio.sleep(0.01)
        event.set()
        waiting.cancel()
        await asyncio.wait([waiting])
        assert waiting.cancelled()

    asyncio.run(play())

import asyncio

from cgwatch.daemon.streams import Tap, Taps
from cgwatch.history.hour import History
from tests.support.scenario import Scenario


class PromptTap(Tap):
    """The server's thread takes each chunk before the loop's thread goes on, as it may at any time."""

    def send(self, *chunks):
        for chunk in chunks:
            self._queue.put_nowait(chunk)


def test_the_stream_of_a_client_that_falls_behind_ends():
    scenario = Scenario()
    scenario.tick()
    taps = Taps(scenario.engine, History(scenario.engine.snapshot))

    async def read_late():
        async def read():
            return [chunk async for chunk in taps.stream(PromptTap())]

        reading = asyncio.create_task(read())
        await asyncio.sleep(0)
        for _ in range(200):
            taps.feed(scenario.frames[-1])
        return await asyncio.wait_for(reading, 10)

    assert 2 < len(asyncio.run(read_late())) < 200

import asyncio

from cgwatch.daemon.streams import Client, Streams
from tools.support.scenario import Scenario


class PromptClient(Client):
    """The server's thread takes each chunk before the loop's thread goes on, as it may at any time."""

    def send(self, *chunks):
        for chunk in chunks:
            self._queue.put_nowait(chunk)


def test_the_stream_of_a_client_that_falls_behind_ends():
    scenario = Scenario()
    scenario.tick()
    streams = Streams(scenario.engine)

    async def read_late():
        async def read():
            return [chunk async for chunk in streams.stream(PromptClient())]

        reading = asyncio.create_task(read())
        await asyncio.sleep(0)
        for _ in range(200):
            streams.feed(scenario.frames[-1])
        return await asyncio.wait_for(reading, 10)

    assert 2 < len(asyncio.run(read_late())) < 200

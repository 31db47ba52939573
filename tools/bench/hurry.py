"""Makes an agent's loop and history live faster than the node that they watch."""

import time
from types import SimpleNamespace

from cgwatch.daemon import loop
from cgwatch.sources import live, sampler


def hurry(factor, for_s):
    """For that many real seconds. Then the clocks, now far ahead, go on at the usual pace."""
    start_s, start_wall_s = time.monotonic(), time.time()

    def passed_s():
        real_s = time.monotonic() - start_s
        return real_s + min(real_s, for_s) * (factor - 1)

    def sleep(duration_s):
        time.sleep(duration_s / factor if time.monotonic() < start_s + for_s else duration_s)

    live.time = sampler.time = loop.time = SimpleNamespace(
        monotonic=lambda: start_s + passed_s(),
        time=lambda: start_wall_s + passed_s(),
        sleep=sleep,
    )

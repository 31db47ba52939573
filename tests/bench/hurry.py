"""Makes an agent's loop and history live faster than the node that they watch."""

import time
from types import SimpleNamespace

from cgwatch.daemon import loop
from cgwatch.sources import live, sampler


def hurry(factor):
    start_s, start_wall_s = time.monotonic(), time.time()

    def passed_s():
        return (time.monotonic() - start_s) * factor

    live.time = sampler.time = loop.time = SimpleNamespace(
        monotonic=lambda: start_s + passed_s(),
        time=lambda: start_wall_s + passed_s(),
        sleep=lambda duration_s: time.sleep(duration_s / factor),
    )

"""kill -9 at seeded moments, on a clock so fast that the store is nearly always in a write.

tests/kernel/test_history.py kills the real agent, in real time.
"""

import os
import random
import signal
import subprocess
import sys
import time
from contextlib import closing

import pytest

from cgwatch.history.chapters import read_frames
from cgwatch.history.schema import FILE_NAME, connect
from tools.support.kept import NIGHT_WALL_S, KeptNode


def live_until_killed(directory, wall_s):
    """Prints the time of each frame before it is taken. Waits for each write, as real time would."""
    with KeptNode(directory, wall_s, max_size="16Mi") as node:
        for number in range(10):
            node.deploy(f"web-{number}")
        while True:
            os.write(1, b"%f\n" % (node.frame.wall_s + 4))
            node.live(5, throttled=["web-0"], step_s=5)
            node.on_store(lambda _: None)


@pytest.mark.parametrize("count", [1, pytest.param(100, marks=pytest.mark.slow)])
def test_a_kill_loses_at_most_30_seconds_and_the_store_opens(tmp_path, count):
    rng, wall_s, losses_s = random.Random(count), NIGHT_WALL_S, []
    for _ in range(count):
        code = f"import tests.unit.history.test_kills as t; t.live_until_killed({str(tmp_path)!r}, {wall_s})"
        with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as agent:
            lines = [agent.stdout.readline() for _ in range(rng.randint(8, 80))]
            time.sleep(rng.uniform(0, 0.02))
            agent.send_signal(signal.SIGKILL)
            killed_wall_s = float([*lines, *agent.stdout][-1])
        with closing(connect(str(tmp_path / FILE_NAME))) as db:
            assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            (chapter,) = db.execute("SELECT max(id) FROM chapters").fetchone()
            losses_s.append(killed_wall_s - list(read_frames(db, [chapter]))[-1].wall_s)
        wall_s = killed_wall_s + 10
    print(f"{count} kills lost at most {max(losses_s):.0f} s")
    assert 0 <= min(losses_s) <= max(losses_s) <= 30

"""Command lines for the zoo's programs, and a client for its servers. Each program needs ZOO_LEDGER."""

import http.client
import os
import random
import sys
import threading
import time
from pathlib import Path

from tools.bench.zoo.jitter import even_shares
from tools.support.waiting import wait_for

HERE = Path(__file__).parent


def python(kind, *numbers):
    """One of the functions in programs.py."""
    return [sys.executable, str(HERE / "programs.py"), kind, *map(str, numbers)]


def gunicorn(port):
    """WEB_CONCURRENCY sets its workers."""
    program = str(Path(sys.executable).with_name("gunicorn"))
    return [program, "--pythonpath", str(HERE), "--bind", f"127.0.0.1:{port}", "programs:application"]


def java():
    """JAVA_TOOL_OPTIONS=-XX:ActiveProcessorCount=N sets its threads. It compiles first: start it without a limit."""
    return ["java", "-XX:-UsePerfData", str(HERE / "Spinner.java")]


class Client:
    """Asks a server on loopback for `cpu_ms` of work, from threads of this process, until the `with` block ends.

    With `every_ms` requests fall due on a schedule and latency counts from then, so a slow server cannot slow the load.
    Without it each connection asks again at once. With `vary`, a function from a Random to a factor for `cpu_ms`,
    requests differ in size and fall due at random; each Client sends the same ones.
    """

    def __init__(self, port, cpu_ms, every_ms=None, connections=1, vary=None):
        self._port, self._cpu_ms, self._every_ms, self._vary = port, cpu_ms, every_ms, vary
        self._stop = threading.Event()
        self._threads = [threading.Thread(target=self._run, args=(seed,), daemon=True) for seed in range(connections)]
        self._answered = []

    def __enter__(self):
        wait_for(self._ask, "server")  # or retries would put the connections out of step, and change the load
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def latencies_s(self, start_s, end_s):
        """Of the requests that fell due in that time, shortest first."""
        return sorted(done_s - due_s for due_s, done_s in self._answered if start_s <= due_s < end_s)

    def _run(self, seed):
        os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), -20)  # our own delays would count as the server's
        for due_s, factor in self._schedule(seed):
            if self._stop.wait(due_s - time.monotonic()):
                return
            if self._ask(factor):
                self._answered.append((due_s, time.monotonic()))

    def _schedule(self, seed):
        chance, next_s = random.Random(seed), time.monotonic()
        for share in even_shares(seed):
            if self._vary:
                next_s += chance.expovariate(1000 / self._every_ms)
                yield next_s, self._vary(chance)
            elif self._every_ms:
                yield next_s + share * min(100, self._every_ms / 2) / 1000, 1
                next_s += self._every_ms / 1000
            else:
                yield time.monotonic(), 1

    def _ask(self, factor=1):
        connection = http.client.HTTPConnection("127.0.0.1", self._port, timeout=30)
        try:
            connection.connect()
            connection.request("GET", f"/?ms={self._cpu_ms * factor}&sent={time.monotonic()}")
            return bool(connection.getresponse().read())
        except (OSError, http.client.HTTPException):
            return False
        finally:
            connection.close()

"""What runs inside the zoo's containers: `python programs.py KIND [NUMBER...]`, with its ledger in ZOO_LEDGER."""

import http.server
import multiprocessing
import os
import random
import sys
import threading
import time
from urllib.parse import parse_qsl, urlsplit

from jitter import even_shares
from ledger import WANTED, Ledger

LEDGER = Ledger(os.environ["ZOO_LEDGER"])


def spin():
    while True:
        LEDGER.work(0.001)


def threads(count):
    for _ in range(int(count) - 1):
        threading.Thread(target=spin, daemon=True).start()
    spin()


def processes(count):
    """WEB_CONCURRENCY and PYTHON_CPU_COUNT override the count, as they would for a server or a default Pool."""
    count = int(os.environ.get("WEB_CONCURRENCY") or os.environ.get("PYTHON_CPU_COUNT") or count)
    workers = [multiprocessing.Process(target=spin, daemon=True) for _ in range(count)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


def matrices(size=250):
    """OpenBLAS sizes its pool from the machine, unless OMP_NUM_THREADS or OPENBLAS_NUM_THREADS is set."""
    import numpy

    matrix = numpy.random.default_rng(0).random((int(size), int(size)))
    while True:
        matrix @ matrix
        LEDGER.mark_unseen()  # this thread's time alone: a pool's others also run while it waits
        LEDGER.count()


def pulses(cpu_ms, every_ms, process_count=1):
    """Work arrives on a fixed schedule, whether or not the last is done; the processes share each pulse."""
    first_s = time.monotonic()
    for _ in range(int(process_count) - 1):
        if os.fork() == 0:
            break
    for index, share in enumerate(even_shares(0)):
        due_s = first_s + (index * every_ms + share * min(100, every_ms / 2)) / 1000
        time.sleep(max(0, due_s - time.monotonic()))
        start_s = time.monotonic()
        LEDGER.work(cpu_ms / 1000 / process_count)
        LEDGER.mark(WANTED, max(due_s, start_s - every_ms / 1000), time.monotonic())


def loop(cpu_ms, rest_ms):
    """It sleeps after its work, so it does more the less it stalls."""
    jitter = random.Random(0)
    while True:
        start_s = time.monotonic()
        LEDGER.work(cpu_ms / 1000)
        LEDGER.mark(WANTED, start_s, time.monotonic())
        time.sleep((rest_ms + jitter.uniform(-5, 5)) / 1000)


def once(after_s, for_s):
    """One blip in an idle life."""
    LEDGER.count()
    time.sleep(after_s)
    start_s = time.monotonic()
    while time.monotonic() < start_s + for_s:
        LEDGER.work(0.001)
    LEDGER.mark(WANTED, start_s, time.monotonic())
    threading.Event().wait()


def _answer(query):
    fields = {name: float(value) for name, value in parse_qsl(query)}
    LEDGER.work(fields["ms"] / 1000)
    LEDGER.mark(WANTED, fields["sent"], time.monotonic())
    return b"done\n"


def application(environ, start_response):
    """For gunicorn. GET /?ms=N&sent=T burns N ms of CPU for a request that has waited since T."""
    body = _answer(environ["QUERY_STRING"])
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [body]


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = _answer(urlsplit(self.path).query)
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def server(port):
    """The same service from the standard library, in one thread."""
    http.server.HTTPServer.request_queue_size = 128
    http.server.HTTPServer(("127.0.0.1", int(port)), _Handler).serve_forever(poll_interval=3600)


if __name__ == "__main__":
    KINDS = {each.__name__: each for each in (spin, threads, processes, matrices, pulses, loop, once, server)}
    KINDS[sys.argv[1]](*map(float, sys.argv[2:]))

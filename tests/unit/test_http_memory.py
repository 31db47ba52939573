"""What scrapers cost, above all those that stop reading."""

import socket
import tracemalloc
from contextlib import ExitStack, closing

from cgwatch.server.http import MAX_CONNECTIONS, MAX_UNSENT_BYTES, Response, serve, shared
from tools.support.agent import get
from tools.support.waiting import wait_for

BODY_BYTES = 3 << 20


def stall(clients, port):
    client = clients.enter_context(socket.create_connection(("127.0.0.1", port), timeout=60))
    client.sendall(b"GET / HTTP/1.0\r\n\r\n")
    assert client.recv(12) == b"HTTP/1.1 200"


def test_clients_that_stop_reading_hold_a_bounded_amount():
    with closing(serve("127.0.0.1:0", {"/": lambda _: Response(bytes(BODY_BYTES))})) as server, ExitStack() as clients:
        tracemalloc.start()
        clients.callback(tracemalloc.stop)
        for _ in range(MAX_CONNECTIONS - 1):
            stall(clients, server.port)
        assert tracemalloc.get_traced_memory()[1] < MAX_UNSENT_BYTES + 4 * BODY_BYTES
        assert get(f"http://127.0.0.1:{server.port}/") == (200, bytes(BODY_BYTES))


def test_a_response_is_shared_until_its_key_changes_or_it_is_old(monkeypatch):
    rendered = []
    route = shared(
        lambda _: Response(b"%d" % len(rendered.append(1) or rendered)), lambda request: request.query["tick"]
    )
    with closing(serve("127.0.0.1:0", {"/": route})) as server:

        def scrape(tick):
            return get(f"http://127.0.0.1:{server.port}/?tick={tick}")[1]

        monkeypatch.setattr("cgwatch.server.http._SHARED_FOR_S", 600)
        assert [scrape(tick) for tick in (1, 1, 1, 2, 2)] == [b"1", b"1", b"1", b"2", b"2"]
        monkeypatch.setattr("cgwatch.server.http._SHARED_FOR_S", 0.05)
        first = scrape(3)
        wait_for(lambda: scrape(3) != first, "a fresh body")

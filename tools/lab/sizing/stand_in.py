"""A server on loopback for the answers that a real Prometheus does not give."""

import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlencode
from urllib.request import ProxyHandler, build_opener


def passed_on(store, path, form):
    """The real store's answer to a request."""
    with build_opener(ProxyHandler({})).open(store.url + path, urlencode(form).encode()) as response:
        return response.read()


@contextmanager
def stand_in(answer):
    """Yields its URL. `answer(path, form)` gives a status and the chunks of a body."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
            status, chunks = answer(self.path, {name: values[0] for name, values in form.items()})
            self.send_response(status)
            self.end_headers()
            with suppress(ConnectionError):
                self.wfile.writelines(chunks)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()

"""A loopback proxy in front of the test's API server, which can hold a controller's requests back."""

import http.client
import json
import ssl
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class Held:
    """A request that has left the controller and not reached the server."""

    def __init__(self, matches):
        self.matches = matches
        self.path = None
        self.status = None
        self.release = threading.Event()


class Proxy(ThreadingHTTPServer):
    def __init__(self, plane, kubeconfig):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream = plane.url.removeprefix("https://")
        self.tls = ssl.create_default_context(cafile=plane.certificate)
        self.holds = []
        self.flowing = {"pods": threading.Event(), "nodes": threading.Event()}  # clear one to make its watch lag
        for event in self.flowing.values():
            event.set()
        self.requests = []
        self.refuse = lambda method, path: None  # or the status to answer with
        config = json.loads(Path(kubeconfig).read_text())
        config["clusters"][0]["cluster"] = {"server": f"http://127.0.0.1:{self.server_port}"}
        self.kubeconfig = plane.directory / f"proxy-{self.server_port}.kubeconfig"
        self.kubeconfig.write_text(json.dumps(config))
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def hold(self, method, path_part):
        """Hold the next such request until its `release` is set."""
        self.holds.append(held := Held(lambda verb, path: verb == method and path_part in path))
        return held

    def __exit__(self, *_):
        for event in (*self.flowing.values(), *(held.release for held in self.holds)):
            event.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path))
        if status := self.server.refuse(self.command, self.path):  # which may also take its time
            self.send_response(status)
            self.end_headers()
            return
        held = next(
            (each for each in self.server.holds if not each.path and each.matches(self.command, self.path)), None
        )
        if held:
            held.path = self.path
            held.release.wait()
        headers = {name: self.headers[name] for name in ("Authorization", "Content-Type") if name in self.headers}
        upstream = http.client.HTTPSConnection(self.server.upstream, context=self.server.tls)
        with closing(upstream), suppress(OSError, http.client.HTTPException):
            upstream.request(self.command, self.path, body, headers)
            response = upstream.getresponse()
            if held:
                held.status = response.status
            self.send_response(response.status)
            self.end_headers()
            kind = self.path.partition("?")[0].rpartition("/")[2]
            gate = self.server.flowing.get(kind) if "watch=true" in self.path else None
            while chunk := response.read1(65536):
                if gate:
                    gate.wait()
                self.wfile.write(chunk)

    do_GET = do_PUT = do_POST = do_PATCH = do_DELETE = forward  # noqa: N815

    def log_message(self, *_):
        pass

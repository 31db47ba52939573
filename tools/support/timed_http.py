"""An HTTP server whose requests cost a fixed CPU time, and a client that keeps to a schedule.

python timed_http.py serve CPU_MS            prints its port
python timed_http.py ask PORT '[0.5, 1.2]'   prints each request's latency, counted from when it was due
"""

import json
import sys
import time
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer


def serve(cpu_ms):
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            end_s = time.thread_time() + float(cpu_ms) / 1000
            while time.thread_time() < end_s:
                sum(range(500))
            self.send_response_only(204)
            self.end_headers()

    server = HTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()


def ask(port, schedule):
    connection = HTTPConnection("127.0.0.1", int(port))
    start_s, latencies_s = time.monotonic(), []
    for due_s in json.loads(schedule):
        time.sleep(max(0, start_s + due_s - time.monotonic()))
        connection.request("GET", "/")
        connection.getresponse().read()
        latencies_s.append(time.monotonic() - start_s - due_s)
    print(json.dumps(latencies_s))


if __name__ == "__main__":
    {"serve": serve, "ask": ask}[sys.argv[1]](*sys.argv[2:])

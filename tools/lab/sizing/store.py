"""A real Prometheus or VictoriaMetrics on loopback, filled with the past by remote write."""

import http.client
from typing import NamedTuple

import numpy as np

from tools.lab.daemon import Daemon
from tools.lab.host import wait_for
from tools.lab.network import http_get
from tools.lab.tools import require
from tools.support.ports import free_port

_SLICE_S = 3600  # Prometheus takes no sample that is more than an hour older than its newest
_REQUEST_BYTES = 4 << 20


class Series(NamedTuple):
    labels: dict
    times_s: np.ndarray
    values: np.ndarray | float


class Store(Daemon):
    def __init__(self, directory, program="prometheus", flags=()):
        require(program)
        self.program, self.address = program, f"127.0.0.1:{free_port()}"
        self.url = f"http://{self.address}"
        if program == "prometheus":
            (directory / "empty.yaml").write_text("{}")
            own = [
                f"--config.file={directory / 'empty.yaml'}",
                f"--storage.tsdb.path={directory / 'prometheus'}",
                f"--web.listen-address={self.address}",
                "--web.enable-remote-write-receiver",
            ]
        else:
            own = [f"-storageDataPath={directory / 'victoria'}", f"-httpListenAddr={self.address}"]
        super().__init__([program, *own, *flags], directory / f"{program}.log")
        self._wait_ready()

    def write(self, series):
        encoded = [(_labels(each.labels), each) for each in series if len(each.times_s)]
        first_s, last_s = min(each.times_s[0] for _, each in encoded), max(each.times_s[-1] for _, each in encoded)
        for start_s in np.arange(first_s, last_s + 1, _SLICE_S):
            body = bytearray()
            for labels, each in encoded:
                part = slice(*each.times_s.searchsorted((start_s, start_s + _SLICE_S)))
                if part.start < part.stop:
                    values = each.values if np.isscalar(each.values) else each.values[part]
                    body += _field(1, labels + _samples(each.times_s[part], values))
                if len(body) > _REQUEST_BYTES:
                    self._post(body)
                    body.clear()
            if body:
                self._post(body)
        if self.program != "prometheus":
            # It holds new rows back for a moment, but writes them all out as it stops.
            self.process.terminate()
            self.process.wait()
            self.start()
            self._wait_ready()

    def _wait_ready(self):
        route = "/-/ready" if self.program == "prometheus" else "/health"
        wait_for(lambda: http_get(self.url + route), self.program, pause_s=0.05)

    def _post(self, message):
        # Snappy, with the whole message as one literal.
        body = _varint(len(message)) + b"\xfc" + (len(message) - 1).to_bytes(4, "little") + message
        connection = http.client.HTTPConnection(self.address)
        connection.request("POST", "/api/v1/write", body, {"Content-Encoding": "snappy"})
        response = connection.getresponse()
        assert response.status == 204, response.read()
        connection.close()


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number, content):
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


def _labels(labels):
    return b"".join(_field(1, _field(1, k.encode()) + _field(2, v.encode())) for k, v in sorted(labels.items()))


_SAMPLE = np.dtype([("head", "S3"), ("value", "<f8"), ("time", "<u8")])
_TIMES = {}


def _samples(times_s, values):
    """Protocol buffers by hand, since a library takes minutes for the benchmark's hundred million samples."""
    key = times_s.tobytes()
    if key not in _TIMES:
        milliseconds = (times_s * 1000).astype("<u8")
        # A field's tag, and a varint that is padded to seven bytes.
        groups = ((milliseconds >> 7 * index & 127 | 128 * (index < 6)) << 8 * (index + 1) for index in range(7))
        _TIMES[key] = sum(groups) | 0x10
    samples = np.empty(len(times_s), _SAMPLE)
    samples["head"], samples["value"], samples["time"] = b"\x12\x11\x09", values, _TIMES[key]
    return samples.tobytes()

"""A real Prometheus that scrapes every few seconds."""

import json
from urllib.parse import urlencode

import yaml

from tools.support.ports import free_port

from .daemon import Daemon
from .host import wait_for
from .network import http_get
from .tools import tool


class Prometheus(Daemon):
    def __init__(self, directory, *, netns, jobs, rule_files=(), host="127.0.0.1"):
        self.address = f"{host}:{free_port()}"
        config = {
            "global": {"scrape_interval": "3s", "evaluation_interval": "2s"},
            "scrape_configs": jobs,
            "rule_files": [str(path) for path in rule_files],
        }
        (directory / "prometheus.yaml").write_text(yaml.safe_dump(config))
        command = [
            tool("prometheus"),
            f"--config.file={directory / 'prometheus.yaml'}",
            f"--storage.tsdb.path={directory / 'data'}",
            f"--web.listen-address={self.address}",
        ]
        super().__init__(command, directory / "prometheus.log", netns)

    def wait_ready(self):
        def ready():
            if self.process.poll() is not None:
                raise RuntimeError(f"Prometheus exited: {self.log()}")
            return http_get(f"http://{self.address}/-/ready", self.netns)

        wait_for(ready, "Prometheus")

    def query(self, expression):
        """The result of an instant query, as Prometheus gives it."""
        url = f"http://{self.address}/api/v1/query?{urlencode({'query': expression})}"
        return json.loads(http_get(url, self.netns))["data"]["result"]

    def value(self, expression):
        """The value of the one series that matches, or None."""
        series = self.query(expression)
        assert len(series) <= 1, series
        return float(series[0]["value"][1]) if series else None

    def wait_for(self, expression, timeout_s=180):
        return wait_for(lambda: self.query(expression), expression, timeout_s)

"""`cgwatch run` as a real process on loopback ports."""

import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tools.support.real_node import CGWATCH
from tools.support.waiting import wait_for

_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def get(url):
    """The status and the body."""
    try:
        with _OPENER.open(url, timeout=60) as response:
            return response.status, response.read()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read()


def patched(code):
    """The command, with something done to it that no real machine does on request."""
    return [sys.executable, "-c", f"{code}\nfrom cgwatch.cli.main import main\nraise SystemExit(main())"]


class AgentProcess:
    """Use it in a `with`. On leaving, it must still be up, have printed only its log, and exit 0 on SIGTERM."""

    def __init__(self, *args, command=CGWATCH, start=subprocess.Popen):
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        ports = ["--listen", "127.0.0.1:0", "--api-listen", "127.0.0.1:0"]
        self.process = start([*command, "run", *ports, *map(str, args)], stderr=self._log)
        self.pid = self.process.pid

    def __enter__(self):
        try:
            (started,) = wait_for(lambda: self.process.poll() is not None or self.log("started"), "start", 120)
            self.port, self.api_port = started["metrics_port"], started["api_port"]
            self.url, self.api_url = f"http://127.0.0.1:{self.port}", f"http://127.0.0.1:{self.api_port}"
            wait_for(lambda: get(f"{self.api_url}/api/v1/report")[0] == 200, "first sample")
        except BaseException:
            self.process.kill()
            print(Path(self._log.name).read_text())
            raise
        return self

    def __exit__(self, error_type, *_):
        was_up = self.process.poll() is None
        self.process.terminate()
        start_s = time.monotonic()
        try:
            status = self.process.wait(30)
            self.exit_s = time.monotonic() - start_s
            if error_type:
                print(Path(self._log.name).read_text()[-5000:])
            else:
                assert (was_up, status, self.log()[-1]["event"]) == (True, 0, "stopped")
        finally:
            self.process.kill()
            self._log.close()

    def log(self, event=None):
        lines = Path(self._log.name).read_text().split("\n")[:-1]
        return [entry for entry in map(json.loads, lines) if event in (None, entry["event"])]

    def errors(self):
        """But for being short of CPU, which is this machine's doing."""
        return [entry for entry in self.log() if entry["level"] == "error" and entry["event"] != "sampling is slow"]

    def alarms(self):
        """Every finding above info that was ever logged, as (reason, pod)."""
        entries = (*self.log("finding opened"), *self.log("finding changed"))
        return {(each["reason"], each.get("pod")) for each in entries if each["severity"] != "info"}

    def samples(self):
        text = get(f"{self.url}/metrics")[1].decode()
        return [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def value(self, name, **labels):
        matching = (each for each in self.samples() if each.name == name and each.labels.items() >= labels.items())
        return next((each.value for each in matching), None)

    def report(self):
        return json.loads(get(f"{self.api_url}/api/v1/report")[1])

    def wait_sweeps(self, count):
        until = self.value("cgwatch_sweep_duration_seconds_count") + count
        wait_for(lambda: self.value("cgwatch_sweep_duration_seconds_count") >= until, f"{count} more sweeps", 180, 0.2)

    def descriptor_count(self):
        return len(os.listdir(f"/proc/{self.pid}/fd"))

"""What the tests of resizes share: one agent on the node, watched and asked from this machine."""

import json
import random
import sys
from contextlib import contextmanager

from cgwatch.engine.step import Engine
from cgwatch.model.settings import Settings
from cgwatch.rules.wishes import parse_plan, propose
from cgwatch.sources.agent import AgentSource
from cgwatch.topics.resize import drift, waiting
from cgwatch.topics.shared.landing.plan import predict
from tools.lab.host import wait_for

REASONS = (*drift.REASONS, *waiting.REASONS)


class Watcher:
    """It is shown no configuration files, as under the chart's default privilege."""

    def __init__(self, cluster, namespace, job, address, port):
        self.cluster, self.namespace, self.job = cluster, namespace, job
        self.metrics_url, self.api = f"http://{address}:{port}/metrics", f"http://{address}:{port + 1}"

    def log(self, pod=None):
        whole_lines = self.job.log().split("\n")[:-1]
        lines = [json.loads(line) for line in whole_lines if line.startswith("{")]
        return [line for line in lines if line.get("namespace") == self.namespace.name and pod in (None, line["pod"])]

    def receipts(self, pod=None):
        return [line for line in self.log(pod) if "outcome" in line]

    def opened(self, pod=None):
        return [line for line in self.log(pod) if line["event"] == "finding opened" and line["reason"] in REASONS]

    def findings(self, pod):
        found = json.loads(self.cluster.http_get(f"{self.api}/api/v1/report"))["findings"]
        return [f for f in found if (f["namespace"], f["pod"]) == (self.namespace.name, pod) and f["reason"] in REASONS]

    def wait_finding(self, pod, reason):
        def opened():
            return any(line["reason"] == reason for line in self.opened(pod))

        wait_for(lambda: opened() and [f for f in self.findings(pod) if f["reason"] == reason], f"{reason} on {pod}")
        return next(f for f in self.findings(pod) if f["reason"] == reason)

    def wait_clear(self, pod):
        wait_for(lambda: not self.findings(pod), f"the findings on {pod} to close", pause_s=3)

    def wait_outcomes(self, pod, *outcomes):
        def arrived():
            assert tuple(receipt["outcome"] for receipt in self.receipts(pod)) == outcomes
            return True

        wait_for(arrived, f"the receipts of {pod}")

    def verify(self, pod, *arguments):
        """The command's exit status and JSON."""
        command = ("verify", f"{self.namespace}/{pod}", "--agent", self.api, "-o", "json", *arguments)
        result = self.cluster.run(sys.executable, "-m", "cgwatch", *command, check=False)
        assert result.stdout, result.stderr
        return result.returncode, json.loads(result.stdout)

    def view(self):
        """The agent's present view of the node."""
        with self.cluster.network():
            source = AgentSource(self.api)
        engine = Engine(Settings(), ())
        engine.step(source.next_frame(()))
        source.close()
        return engine.node

    def pods(self, node):
        ours = (view for view in node.pods.values() if view.subject.namespace == self.namespace.name)
        return {view.subject.pod: view for view in ours}

    def plan(self, node, pod, container, text):
        """What `verify --plan` works out, without the cost of a process."""
        view = self.pods(node)[pod]
        return predict(propose(view.pod, container, parse_plan(text)), view, node)


@contextmanager
def watcher(cluster, namespace):
    node, port = cluster.node, random.SystemRandom().randrange(21000, 29000)
    address = node.address
    inputs = ("--root", "/mnt", "--cgroup-root", "/sys/fs/cgroup", "--proc-root", "/proc")
    listen = ("--listen", f"{address}:{port}", "--api-listen", f"{address}:{port + 1}")
    with (
        node.spawn("exec " + node.cgwatch_command("run", *inputs, *listen, api=True)) as job,
        # One stream, since each new shell on the emulated node is dear.
        cluster.spawn(*node.shell, f"tail --pid={job.pid} -n +1 -F {job.log_path}") as mirrored,
    ):
        try:
            wait_for(lambda: '"started"' in mirrored.log(), "the agent", timeout_s=600)
            wait_for(lambda: cluster.http_get(f"http://{address}:{port}/readyz"), "the agent's first report")
        except TimeoutError as error:
            error.add_note(mirrored.log())
            raise
        yield Watcher(cluster, namespace, mirrored, address, port)

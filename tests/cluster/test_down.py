"""Workloads that are down on the lab's node, side by side, as `kubectl cgwatch` and the default chart see them."""

import base64
import json

import pytest

from tests.support.laptop import install_programs
from tools.bench.down import parts
from tools.lab import pods
from tools.lab.host import wait_for

pytestmark = pytest.mark.slow

SLOW_START = pods.python(
    "import http.server as h, time\nwhile time.process_time() < 8: pass\n"
    "h.HTTPServer(('', 8080), h.SimpleHTTPRequestHandler).serve_forever()"
)
PREFORK = pods.python(
    "import os, time\nfor n in range(4):\n  if not os.fork(): break\nelse: time.sleep(9999)\n"
    "time.sleep(20 if n == 2 else 9999)\nheld = []\nwhile True: held.append(b'x' * (4 << 20)); time.sleep(0.3)"
)
OUTSIDE = {
    "exits": ("crash", "status 1"),
    "bad-command": ("runtime-error", "no-such-program"),
    "pending": ("unscheduled", "Insufficient cpu"),
    "no-image": ("not-started", "lab.local/missing:7"),
    "no-secret": ("not-started", 'secret "db-password" not found'),
    "unready": ("unready", "Readiness probe failed"),
}


def workloads():
    probe, boot = parts.tcp_probe(8080, periodSeconds=10, failureThreshold=4), {"cpu": "100m"}
    secret = {"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": "db-password", "key": "password"}}}
    scratch = {"name": "scratch", "emptyDir": {"sizeLimit": "1Mi"}}
    return [
        parts.app("boot-live", SLOW_START, boot, livenessProbe=probe),
        parts.app("boot-startup", SLOW_START, boot, startupProbe=probe),
        parts.app("wrong-port", parts.httpd(9090), livenessProbe=parts.tcp_probe(8080, periodSeconds=8)),
        parts.app("exits", "sleep 3; exit 1"),
        parts.app("bad-command", ("no-such-program",)),
        parts.app("pending", pods.SLEEP, requests={"cpu": "64"}),
        parts.app("no-image", pods.SLEEP, image="lab.local/missing:7"),
        parts.app("no-secret", pods.SLEEP, env=[secret]),
        parts.app("unready", pods.SLEEP, readinessProbe=parts.tcp_probe(8080)),
        parts.java("heap-full", "Hoard", limits={"memory": "256Mi"}),
        parts.app("prefork", PREFORK, {"memory": "128Mi"}),
        parts.job("oom-job", "sleep 5; tail /dev/zero", {"memory": "32Mi"}),
        parts.job("evicted", "dd if=/dev/zero of=/scratch/x bs=1M count=9; sleep 9999", volume=scratch),
    ]


class Operator:
    def __init__(self, cluster, release, namespace, directory):
        self.cluster, self.namespace = cluster, namespace
        path = f"{install_programs(directory)}:{cluster.environment()['PATH']}"
        self._environment = {"PATH": path, "CGWATCH_AGENT_NAMESPACE": release.namespace.name, "COLUMNS": "400"}

    def __call__(self, *words):
        command = ("kubectl", "cgwatch", *words, "-n", self.namespace.name)
        return self.cluster.run(*command, env=self._environment, check=False)

    def findings(self):
        result = self("check", "-o", "json")
        document = json.loads(result.stdout)
        found = [*(each for node in document["nodes"] for each in node["findings"]), *document["unplaced"]]
        return [each for each in found if each["workload"]]

    def finding(self, name, reason, cause, words="", severity=None):
        """Wait for it. One `check` serves as long as it has what is asked for."""

        def found():
            def is_it(each):
                kind = each["evidence"].get("kind") or each["cause"]
                is_named = (each["workload"]["name"], each["reason"]) == (name, reason) and kind.startswith(cause)
                return is_named and words in each["message"] and severity in (None, each["severity"])

            if not any(map(is_it, getattr(self, "seen", ()))):
                self.seen = self.findings()
            own = [each for each in self.seen if each["workload"]["name"] == name]
            assert any(map(is_it, own)), own
            return next(filter(is_it, own))

        return wait_for(found, f"{reason} of {name}", 300, pause_s=5)


@pytest.fixture(scope="module")
def operator(cluster, default_agent, module_namespace, tmp_path_factory):
    classes = {name: base64.b64encode(code).decode() for name, code in parts.java_classes().items()}
    config = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "classes"}, "binaryData": classes}
    module_namespace.apply(config, *workloads())
    return Operator(cluster, default_agent, module_namespace, tmp_path_factory.mktemp("bin"))


@pytest.mark.parametrize("name", OUTSIDE)
def test_what_is_down_for_a_reason_outside_our_field_is_listed(operator, name):
    finding = operator.finding(name, "ContainerDown", *OUTSIDE[name])
    assert finding["severity"] == "info"
    assert finding["fix"]["command"].startswith("kubectl")


@pytest.mark.parametrize("name", ["pending", "unready"])
def test_neither_command_gives_it_an_all_clear(operator, name):
    for command in ("check", "explain"):
        result = operator(command, f"deployment/{name}")
        assert result.returncode == 2, result.stdout + result.stderr
        assert "ContainerDown" in result.stdout
        assert not any(words in result.stdout for words in ("none needed", "No findings"))


@pytest.mark.parametrize(
    ("name", "reason", "cause"), [("evicted", "ContainerDown", "volume-limit"), ("oom-job", "OOMKilled", "")]
)
def test_a_pod_that_has_ended_is_explained_without_since(operator, name, reason, cause):
    finding = operator.finding(name, reason, cause, severity="warning")
    result = operator("explain", finding["pod"])
    assert result.returncode == 1
    assert reason in result.stdout.splitlines()[0]


def test_a_probe_on_the_wrong_port(operator):
    finding = operator.finding("wrong-port", "ContainerDown", "probe-port", "listens on 9090", "warning")
    assert '"tcpSocket":{"port":9090}' in finding["fix"]["command"]


@pytest.mark.parametrize("name", ["boot-live", "boot-startup"])
def test_a_limit_makes_the_start_outlast_the_probe(operator, name):
    finding = operator.finding(name, "ContainerDown", "stalled-start", "CPU limit of 100m", "warning")
    assert "--limits=cpu=1" in finding["fix"]["command"]
    assert "failureThreshold" in finding["fix"]["text"]


def test_one_worker_takes_the_memory(operator):
    operator.finding("prefork", "OOMKilled", "one-process", "The whole container was killed with it")


def test_a_jvm_with_a_full_heap(operator):
    finding = operator.finding("heap-full", "ContainerDown", "heap-full", "Its log confirms", "warning")
    assert "-XX:MaxRAMPercentage=75.0" in finding["fix"]["text"]

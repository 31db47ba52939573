"""Workloads that are down on the lab's node, side by side, as `kubectl cgwatch` and the default chart see them."""

import pytest

from tools.bench.down import parts
from tools.bench.down.operator import Operator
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


@pytest.fixture(scope="module")
def operator(cluster, default_agent, module_namespace):
    module_namespace.apply(parts.java_classes(), *workloads())
    return Operator(cluster, default_agent, module_namespace)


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


@pytest.mark.reconfigures
def test_everyday_changes_raise_no_warning(cluster, default_agent, namespace):
    """A rollout, a Job that fails once, a start that its CPU limit slows within its probe's budget, and a drain."""
    probe = parts.tcp_probe(8080, periodSeconds=5)
    start = parts.tcp_probe(8080, periodSeconds=5, failureThreshold=60)
    marks = {"name": "marks", "hostPath": {"path": "/tmp"}}
    namespace.apply(
        parts.app("web", parts.httpd(8080), livenessProbe=probe, readinessProbe=probe),
        parts.app("slow", SLOW_START, {"cpu": "100m"}, startupProbe=start, livenessProbe=probe),
        parts.job("retried", f"rmdir /marks/{namespace} || {{ mkdir /marks/{namespace}; exit 1; }}", None, marks, 1),
    )
    namespace.kubectl("rollout", "status", "deployment/web", "--timeout=200s")
    namespace.kubectl("rollout", "restart", "deployment/web")
    for condition, what in (("complete", "job/retried"), ("available", "deployment/slow")):
        namespace.kubectl("wait", f"--for=condition={condition}", what, "--timeout=280s")
    namespace.kubectl("rollout", "status", "deployment/web", "--timeout=200s")
    assert namespace.get("job", "retried")["status"]["failed"] == 1
    operator = Operator(cluster, default_agent, namespace)
    wait_for(lambda: not operator.findings(), "the start to leave the window", 200, pause_s=5)
    try:
        cluster.kubectl("drain", cluster.node.name, "--pod-selector=app in (web,slow)", "--timeout=200s")
        operator.finding("web", "ContainerDown", "unscheduled", "unschedulable", "info")
    finally:
        cluster.kubectl("uncordon", cluster.node.name)
    result = operator("check", "--since", "15m")
    assert "slow" in result.stdout
    assert result.returncode != 1, result.stdout

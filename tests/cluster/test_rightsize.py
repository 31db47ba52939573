"""`rightsize` end to end: real pods, the kubelet's cAdvisor, the agent and Prometheus. The tests run in order."""

import json
import re
import time
from urllib.parse import urlsplit

import pytest

from tests.support.laptop import install_programs
from tools.lab import pods
from tools.lab.host import wait_for
from tools.lab.sizing.kube_state import kube_state_metrics

pytestmark = pytest.mark.slow

MIB = 1 << 20
SPAN_S = 240
NOTHING = [None] * 4
# Work is counted in CPU time, so that the emulator's speed does not matter.
WORKER = """
import time
held = b"x" * ({mebibytes} << 20)
while True:
    start, used = time.monotonic(), time.process_time()
    while time.process_time() < used + {work_s}: sum(range(300))
    time.sleep(max(0, start + 1 - time.monotonic()))
"""
LEAK = """
import time
held = []
while True:
    held.append(b"x" * (1 << 18))
    time.sleep(1)
"""


def deployment(name, command, cpu, memory):
    requests, limits = ({"cpu": cpu[index], "memory": memory[index]} for index in (0, 1))
    return pods.deployment(name, pods.container(command=command, requests=requests, limits=limits))


class Shop:
    """Four Deployments, and each way to ask about them."""

    def __init__(self, cluster, namespace, programs, sources):
        self.cluster, self.namespace, self.programs, self.sources = cluster, namespace, programs, sources

    def run(self, source, *flags):
        program, *own = self.sources[source]
        command = (self.programs / program, "rightsize", f"-n={self.namespace}", f"--since={SPAN_S}s", *own, *flags)
        result = self.cluster.run(*command, check=False)
        print(source, *flags, " ".join(result.stdout.split()), result.stderr)
        assert result.returncode in (0, 1), result.stderr
        return result.stdout

    def rows(self, source):
        return {row["workload"]["name"]: row for row in json.loads(self.run(source, "-o", "json"))["rows"]}

    def wait_for_history(self, names, span_s, meanwhile=lambda: None):
        """Until the pods of these Deployments have run for so long."""
        for name in names:
            self.namespace.kubectl("rollout", "status", f"deployment/{name}", "--timeout=300s")
        end_s = time.monotonic() + span_s
        meanwhile()
        time.sleep(max(0, end_s - time.monotonic()))  # the history is the condition


@pytest.fixture(scope="module")
def shop(request, cluster, default_agent, module_namespace, prometheus, tmp_path_factory):
    module_namespace.apply(
        deployment("idle", pods.SLEEP, ("200m", "1"), ("256Mi", "512Mi")),
        deployment(
            "throttled", pods.python(WORKER.format(mebibytes=40, work_s=0.08)), ("50m", "200m"), ("56Mi", "96Mi")
        ),
        deployment("leaking", pods.python(LEAK), ("15m", "1"), ("64Mi", "512Mi")),
        deployment("fine", pods.python(WORKER.format(mebibytes=40, work_s=0.05)), ("70m", "1"), ("56Mi", "96Mi")),
    )
    with cluster.spawn("kubectl", "proxy", "--port=0") as proxy:
        api = wait_for(lambda: re.search(r"127\.0\.0\.1:\d+", proxy.log()), "kubectl proxy", pause_s=0.2)[0]
        with kube_state_metrics(cluster, f"http://{api}", module_namespace.name) as kube_state:
            cadvisor = job("cadvisor", api, metrics_path=f"/api/v1/nodes/{cluster.node.name}/proxy/metrics/cadvisor")
            plain = prometheus(netns=cluster.netns, jobs=[cadvisor, job("kube-state-metrics", kube_state)])
            host = urlsplit(cluster.kubectl("config", "view", "-o=jsonpath={.clusters[0].cluster.server}")).hostname
            ours = prometheus(netns=cluster.netns, jobs=[cadvisor, default_agent.scrape_job()], host=host)
            agents = f"--agent-namespace={default_agent.namespace}"
            sources = {
                "plain series": ("cgwatch", f"--prometheus=http://{plain.address}"),
                "our series": ("kubectl-cgwatch", f"--prometheus=http://{ours.address}"),
                "service": ("kubectl-cgwatch", f"--prometheus={behind_a_service(default_agent.namespace, ours)}"),
                "agents": ("kubectl-cgwatch", agents),
            }
            shop = Shop(cluster, module_namespace, install_programs(tmp_path_factory.mktemp("bin")), sources)
            shop.wait_for_history(
                ("idle", "throttled", "leaking", "fine"), SPAN_S + 15, lambda: request.getfixturevalue("installed")
            )
            yield shop
    default_agent.namespace.kubectl("delete", "pod,service", "prometheus", "--wait=false")


def job(name, address, **fields):
    every = {"scrape_interval": "10s", "scrape_timeout": "10s"}
    return {"job_name": name, "honor_labels": True, "static_configs": [{"targets": [address]}]} | every | fields


def behind_a_service(namespace, server):
    """A pod that passes each connection on to the server."""
    relay = ("nc", "-ll", "-p", "9090", "-e", "nc", *server.address.split(":"))
    namespace.start(pods.pod("prometheus", pods.container(command=relay), labels={"app": "prometheus"}))
    namespace.kubectl("expose", "pod", "prometheus", "--port=80", "--target-port=9090")
    return f"service/{namespace}/prometheus:80"


def advised(row):
    return list(row["advised"].values())


SOURCES = ("plain series", "our series", "agents")


@pytest.mark.parametrize("source", SOURCES)
def test_each_deployment_gets_its_row(shop, source):
    rows = shop.rows(source)
    assert advised(rows["idle"]) == [0.1, None, 128 * MIB, 256 * MIB]
    assert list(rows["idle"]["needed"].values()) == [0.01, None, 16 * MIB, 32 * MIB]
    assert "throttled" in rows["throttled"]["reason"]
    assert rows["throttled"]["advised"]["cpu_request_cores"] > 0.08
    assert rows["throttled"]["advised"]["cpu_limit_cores"] >= 0.6
    assert "leak" in rows["leaking"]["reason"]
    assert advised(rows["leaking"])[2:] == [None, None]
    assert (advised(rows["fine"]), rows["fine"]["reason"]) == (NOTHING, "well sized")


def test_prometheus_is_reached_through_its_service(shop):
    assert shop.rows("service").keys() == {"idle", "throttled", "leaking", "fine"}


def test_the_guide_leads_to_patches_that_cure_the_stall(shop, guide, default_agent):
    page = guide("right-sizing", default_agent, shop.namespace)
    page.names |= {"http://prometheus:9090": shop.sources["our series"][1].partition("=")[2], "7d": f"{SPAN_S}s"}
    page.follow(5)
    shop.wait_for_history(("idle", "throttled"), 90)
    page.follow()
    (cured,) = json.loads(shop.run("our series", "deployment/throttled", "--since=80s", "-o", "json"))["rows"]
    assert not cured["harmed"]
    assert cured["use"]["cpu_stall_share"] < 0.1


@pytest.mark.parametrize("source", SOURCES)
def test_a_second_run_advises_only_the_next_step_of_a_cut(shop, source):
    rows = {name: advised(row) for name, row in shop.rows(source).items() if name != "leaking"}
    assert rows == {"idle": [0.05, None, 64 * MIB, 128 * MIB], "throttled": NOTHING, "fine": NOTHING}


def test_the_report_of_a_workload_shows_its_rollout(shop, default_agent, tmp_path):
    flags = (f"-n={shop.namespace}", "--since=10m", f"--agent-namespace={default_agent.namespace}")
    command = (shop.programs / "kubectl-cgwatch", "report", tmp_path / "page.html", "deployment/throttled", *flags)
    assert shop.cluster.run(*command, check=False).returncode == 1
    page = (tmp_path / "page.html").read_text()
    assert "1 pod created, 1 pod deleted" in page
    assert "CPUThrottled" in page

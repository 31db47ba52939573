"""The guides for a slow and a dead pod, followed word for word; and what Prometheus makes of the same pods."""

import json
from string import Template

import pytest

from tools.bench.causes.development import GROW, MAPPED_READS, file_of, memory
from tools.bench.causes.stage import Case, Scene, open_gate, python, staged
from tools.lab.chart import ALERTS, DASHBOARD
from tools.lab.host import wait_for

pytestmark = pytest.mark.slow

SHOP = Scene(
    "shop",
    [
        Case("search", MAPPED_READS, None, memory(32), "da", file_of(64), container={"requests": {"cpu": "500m"}}),
        Case("worker", python(GROW.format(after_s=0, step_kib=640, rest_s=0.5)), limits=memory(64)),
        Case("migrate", "sleep 5; exit 1"),
    ],
    latency_ms=8,
)


@pytest.fixture(scope="module")
def monitor(cluster, agent, prometheus):
    release = agent({"config": {"cpu": {"startup": "0s"}}})
    server = prometheus(netns=cluster.netns, jobs=[release.scrape_job()], rule_files=[ALERTS])
    server.release = release
    with staged(cluster, SHOP, "shop") as server.namespace:
        open_gate(cluster.node)
        for reason in ("MemoryStalled", "OOMKilled"):
            server.wait_for(f'cgwatch_finding{{namespace="shop", reason="{reason}"}} >= 2')
        yield server


def test_the_alerts_are_raised(monitor):
    for name, pod in (("CgwatchStalled", "search"), ("CgwatchMemoryShort", "worker")):
        monitor.wait_for(f'ALERTS{{alertname="{name}", namespace="shop", pod="{pod}"}}')


def test_the_dashboard_shows_where_the_time_went(monitor):
    panels = {panel["title"]: panel for panel in json.loads(DASHBOARD.read_text())["panels"]}

    def shown(title, pod):
        chosen = {"node": ".+", "namespace": "shop", "pod": pod, "__rate_interval": "30s"}
        return [monitor.query(Template(each["expr"]).substitute(chosen)) for each in panels[title]["targets"]]

    def is_lost_to_memory():
        _, by_memory, by_disk = (float(series["value"][1]) for (series,) in shown("Where the time went", "search"))
        return by_memory > 0.1 > by_disk

    wait_for(is_lost_to_memory, "its first reading of the file, a wait for the disk, to leave the window", 60)
    assert "cache-thrash" in [each["metric"].get("cause") for each in shown("Findings and their causes", "search")[0]]
    assert "OOMKilled" in [each["metric"]["reason"] for each in shown("Findings and their causes", "worker")[0]]
    wait_for(lambda: any(float(each["value"][1]) for each in shown("OOM kills", "worker")[0]), "it to run again", 120)
    stalled = {each["metric"]["pod"] for each in shown("Worst stalls", "")[0] if float(each["value"][1]) > 0.1}
    assert "search" in stalled


def test_the_guide_for_a_dead_pod(guide, monitor):
    guide("dead-pod", monitor.release, monitor.namespace).follow(patience_s=60)


def test_the_guide_for_a_slow_pod(guide, monitor):
    guide("slow-pod", monitor.release, monitor.namespace).follow(patience_s=90)

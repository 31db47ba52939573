import math
import shutil
import subprocess

import pytest
from prometheus_client import parser
from prometheus_client.openmetrics import parser as openmetrics_parser

from cgwatch.engine.step import Engine
from cgwatch.model.settings import Settings
from cgwatch.output.metrics import AgentHealth, Metrics
from cgwatch.sources.node import open_node
from cgwatch.sources.session import Session
from cgwatch.topics.catalog import CHECKS
from tools.support.pods import container, pod
from tools.support.scenario import Scenario

OPENMETRICS = "application/openmetrics-text;version=1.0.0"
MEMORY = {"memory_current_bytes": 3 << 20, "memory_inactive_file_bytes": 1 << 20}


def node_of(pod_count, name="web"):
    scenario = Scenario()
    for number in range(pod_count):
        scenario.add(pod(f"{name}{number}", container(cpu=(100, 200)), container("side")))
        for each in ("app", "side"):
            scenario.set(f"{name}{number}", each, **MEMORY)
    scenario.set(f"{name}0", cpu_quota_us=5000)
    scenario.tick(10)
    return scenario


def text_of(report, metrics, accept=""):
    return metrics.render(report, AgentHealth(), report.monotonic_s, accept)[0].decode()


def samples(text, parse=parser.text_string_to_metric_families):
    return [sample for family in parse(text) for sample in family.samples]


def of_container(text, name):
    prefix = "cgwatch_container_"
    chosen = (each for each in samples(text) if each.name.startswith(prefix) and each.labels["container"] == name)
    return {each.name.removeprefix(prefix): each.value for each in chosen}


def test_the_series_budget():
    report = node_of(110).report
    counts = {level: len(samples(text_of(report, Metrics(level)))) for level in ("findings", "standard", "full")}
    assert counts["findings"] <= 100
    assert counts["standard"] == counts["findings"] + 9 * 220  # it has no io.pressure
    assert counts["standard"] < counts["full"] <= counts["findings"] + 36 * 330


def test_base_units_unlimited_and_unknown():
    scenario, metrics = node_of(1), Metrics("standard")
    text_of(scenario.report, metrics)
    scenario.set("web0", "side", cpu_usage_us=2_500_000, nr_periods=None, nr_throttled=None)
    assert of_container(text_of(scenario.tick(), metrics), "side") == {
        "cpu_usage_seconds_total": 2.5,
        "cpu_stalled_seconds_total": 0,
        "memory_stalled_seconds_total": 0,
        "cpu_limit_cores": math.inf,
        "memory_working_set_bytes": 2 << 20,
        "memory_limit_bytes": math.inf,
        "oom_kills_total": 0,
    }


def test_the_limit_is_the_tightest_level_and_burst_shows_where_it_is_granted():
    scenario = node_of(1)
    scenario.set("web0", None, cpu_quota_us=2000)
    scenario.set("web0", cpu_burst_us=1000, nr_bursts=4, burst_used_us=3000)
    values = of_container(text_of(scenario.tick(), Metrics("standard")), "app")
    assert (values["cpu_limit_cores"], values["cpu_burst_limit_seconds"], values["cpu_burst_periods_total"]) == (
        0.02,
        0.001,
        4,
    )


def test_a_muted_finding_and_a_gone_pod_leave_no_series():
    scenario, metrics = node_of(2), Metrics("full")
    findings = [each for each in samples(text_of(scenario.report, metrics)) if each.name == "cgwatch_finding"]
    labels = {"reason": "LimitDrift", "resource": "cpu", "namespace": "default", "pod": "web0", "container": "app"}
    assert [(each.labels, each.value) for each in findings] == [(labels, 2)]
    scenario.declare(pod("web0", container(cpu=(100, 200)), container("side"), annotations={"cgwatch/mute": "*"}))
    scenario.delete(pod("web1"))
    text = text_of(scenario.tick(), metrics)
    assert ("LimitDrift" in text, "web1" in text, "web0" in text) == (False, False, True)


def test_odd_names_stay_labels_in_both_formats():
    report, metrics = node_of(1, name='a"\\\n} 1\x1b').report, Metrics("full")
    plain = samples(text_of(report, metrics))
    strict = samples(text_of(report, metrics, OPENMETRICS), openmetrics_parser.text_string_to_metric_families)
    assert {each.labels["pod"] for each in plain if "pod" in each.labels} == {'a"\\\\n} 1\\x1b0'}
    assert [(each.name, each.labels) for each in strict] == [(each.name, each.labels) for each in plain]


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool")
@pytest.mark.parametrize("level", ["findings", "standard", "full"])
def test_promtool_has_no_remark(capture, level):
    settings = Settings(root=str(capture("resize-faults") / "root"), pods=str(capture("resize-faults") / "pods.json"))
    report = Session(open_node(settings), Engine(settings, CHECKS)).last_report(0)
    text = text_of(report, Metrics(level))
    result = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True, text=True)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")

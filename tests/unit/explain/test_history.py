"""Histories and their plots."""

import pytest

from cgwatch.history.summary import FineSummary
from cgwatch.model.explanation import PlotColumn
from cgwatch.output.plot import ASCII, draw
from tools.support.loads import count, node_with
from tools.support.pods import container, pod


def follow(scenario, history, ticks, **rates):
    for _ in range(ticks):
        count(scenario, **rates)
        report = scenario.tick()
        history.add(scenario.frames[-1], report)


def test_a_long_run_is_thinned_and_keeps_its_means():
    scenario, history = node_with(), FineSummary()
    follow(scenario, history, 1500, cpu_usage_us=0.1)
    follow(scenario, history, 1500, cpu_usage_us=0.02)
    (series,) = history.timeline().series.values()
    assert len(series.points) <= 720
    assert sum(point.span_s for point in series.points) == pytest.approx(2999)
    assert sum(point.values["cpu_used_s"] * point.span_s for point in series.points) == pytest.approx(180, abs=0.2)


def test_no_rate_is_taken_across_a_restart():
    scenario, history = node_with(), FineSummary()
    follow(scenario, history, 3, cpu_usage_us=0.01)
    scenario.add(pod("web", container(cpu=(100, 200), restartCount=1)))
    scenario.set("web", cpu_usage_us=9_000_000)
    follow(scenario, history, 3, cpu_usage_us=0.01)
    (series,) = history.timeline().series.values()
    assert [round(point.values["cpu_used_s"], 3) for point in series.points] == [0.01] * 4


def test_a_bar_that_uses_the_whole_limit_touches_its_line():
    columns = [
        PlotColumn(0.2, 0.2, 0.8),
        PlotColumn(0.08, 0.2, 0.0),
        PlotColumn(None, None, None),
        PlotColumn(0.0, 0.2, 0.3),
    ]
    assert [line.plain for line in draw(columns, "a", "b", ASCII)] == [
        "  limit |-- -",
        "        |#",
        "        |#",
        "        |#",
        "        |##",
        "        |##",
        "stalled |:  .",
        "         a  b",
    ]

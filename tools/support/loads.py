"""Counters as the kernel moves them under simple loads, for a Scenario."""

from cgwatch.model.process import Inspection, Process
from cgwatch.topics.cpu import CHECKS
from cgwatch.topics.cpu.diagnosis import diagnose
from tools.support.pods import container, pod
from tools.support.scenario import Scenario


def node_with(*pods, watched_s=0, **options):
    """With `watched_s` the agent has been running for that long; without, this is a fresh look."""
    scenario = Scenario(CHECKS, **options)
    for each in pods or [pod("web", container(cpu=(100, 200)))]:
        scenario.add(each)
    scenario.tick(1 + watched_s)
    return scenario


def count(scenario, name="web", container="app", seconds=1.0, **rates):
    """Rates a second: in seconds for times, else in periods."""
    amounts = {key: round(rate * seconds * (1e6 if key.endswith("_us") else 1)) for key, rate in rates.items()}
    scenario.count(name, container, **amounts)


def saturate(scenario, name="web", limit=0.2, cpus=1, seconds=1.0):
    """One step in which so many CPUs spend the quota in every period. The pod's equal quota throttles too."""
    rates = {"cpu_usage_us": limit, "nr_periods": 10, "nr_throttled": 10, "cpu_pressure_full_us": 1 - limit / cpus}
    held = cpus - limit
    count(scenario, name, "app", seconds, **rates, throttled_us=held, throttled_local_us=held)
    count(scenario, name, None, seconds, **rates, throttled_us=held * 0.7, throttled_local_us=held * 0.7)


def spin(scenario, ticks, step_s=1.0, **how):
    for _ in range(ticks):
        step(scenario, step_s)
        saturate(scenario, seconds=step_s, **how)
        scenario.tick()


def run(scenario, ticks, name="web", **rates):
    for _ in range(ticks):
        count(scenario, name, **rates)
        scenario.tick()


def step(scenario, step_s):
    """Make the next frame come so long after the last."""
    scenario.frame.monotonic_s += step_s - 1
    scenario.frame.wall_s += step_s - 1


def inspected(scenario, *processes, name="web"):
    """Each process is a dict of the fields that differ from a busy Python interpreter's."""
    usual = {"name": "python", "runtime": "python", "thread_count": 1, "busy_threads": 1, "started_wall_s": 0}
    found = tuple(Process(pid=pid, **usual | fields) for pid, fields in enumerate(processes, 10))
    scenario.frame.answers.append(Inspection(scenario.cgroup_id(name), 1.0, found))


def view(scenario, name="web", container="app"):
    running = scenario.engine.node.running()
    return next(pair for pair in running if (pair[1].subject.pod, pair[1].subject.container) == (name, container))


def diagnosis(scenario, name="web", container="app"):
    return diagnose(*view(scenario, name, container), scenario.engine.node)


def history(scenario):
    return [(change.kind, change.finding.severity, change.finding.cause) for change in scenario.changes]


def was_alarmed(scenario):
    return any(change.finding.severity != "info" for change in scenario.changes)

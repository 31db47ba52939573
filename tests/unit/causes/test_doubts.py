"""Waits that make no finding, and allow no all-clear either."""

import json
from pathlib import Path

import msgspec
import pytest

from cgwatch.model.frame import Collect, Collected
from tools.support.loads import count
from tools.support.pods import container, pod
from tools.support.scenario import Scenario

MEMORY = Path(__file__).with_name("recordings") / "memory.cgw"
NOISY = Path(__file__).parents[2] / "fixtures/recordings/noisy.cgw"


def kinds(result):
    return [each["kind"] for each in json.loads(result.out)["doubts"]]


def test_io_pressure_that_nothing_explains_is_a_doubt_about_that_pod_alone(cgwatch):
    """This recording holds no look at the threads, so the wait is not known to be idle."""
    result = cgwatch("explain", "io-uring", "--from", MEMORY)

    assert result.status == 2
    assert "none needed" not in result.out
    assert "io-uring/app waits for I/O that no disk traffic explains" in result.err
    assert kinds(cgwatch("explain", "io-uring", "--from", MEMORY, "-o", "json")) == ["unexplained"]
    assert kinds(cgwatch("check", "--from", MEMORY, "-o", "json")) == ["unexplained"]
    assert kinds(cgwatch("explain", "full-of-cache", "--from", MEMORY, "-o", "json")) == []


@pytest.mark.parametrize(
    ("is_blocked_at", "status"),
    [(lambda _: False, 0), (lambda _: True, 2), (lambda _: None, 2), (lambda second: second > 100, 2)],
    ids=["idle", "hung", "threads unreadable", "idle, then hung"],
)
def test_only_a_wait_whose_threads_sleep_is_cleared(cgwatch, tmp_path, is_blocked_at, status):
    node = Scenario()
    node.add(pod("web"))
    node.set("web", io_pressure_full_us=0, io=())
    for second in range(180):
        count(node, io_pressure_full_us=0.98)
        for want in (each for each in node.wants if isinstance(each, Collect)):
            value = msgspec.Raw(msgspec.json.encode(is_blocked_at(second)))
            node.frame.collected.append(Collected(want.name, want.cgroup_id, node.frame.monotonic_s, value))
        node.tick()

    assert cgwatch("check", "--from", node.save(tmp_path / "node.cgw")).status == status


def test_the_agents_own_wait_is_a_doubt_and_no_warning(cgwatch):
    document = json.loads(cgwatch("check", "--from", NOISY, "-o", "json").out)

    own = [each for each in document["findings"] if each["container"] == "agent"]
    assert [(each["severity"], each["fix"]) for each in own] == [("info", None)]
    assert ["cgwatch itself waits for a CPU" in each["why"] for each in document["doubts"]] == [True]


@pytest.mark.parametrize(("kind", "patches_template"), [("DaemonSet", False), ("StatefulSet", True)])
def test_the_wait_on_one_node_does_not_size_a_daemon_set(cgwatch, tmp_path, kind, patches_template):
    node = Scenario()
    node.add(
        pod("web", container(cpu=(50, None)), ownerReferences=[{"kind": kind, "name": "logs", "controller": True}])
    )
    for _ in range(90):
        count(node, cpu_usage_us=0.2, cpu_pressure_full_us=0.7)
        node.tick()

    result = cgwatch("explain", "web", "--from", node.save(tmp_path / "node.cgw"))

    assert "CPUContended" in result.out
    assert (f"{kind.lower()}/logs" in result.out or f"{kind.lower()} logs" in result.out) == patches_template

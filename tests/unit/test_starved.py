"""An agent that is short of CPU samples less often, says so, and is not taken for hung."""

from contextlib import closing
from types import SimpleNamespace

import pytest

from cgwatch.config.load import Config
from cgwatch.daemon import loop
from cgwatch.server import liveness
from cgwatch.sources import live
from cgwatch.sources.node import open_node
from cgwatch.sources.pace import Pace
from tools.support.agent import get
from tools.support.kept import KeptNode


def rests_s(costs_s):
    """The rest after each tick, at an interval of a second."""
    pace, now_s, rests = Pace(1.0), 0.0, []
    pace.rest_s(now_s)
    for cost_s in costs_s:
        pace.start(now_s)
        rests.append(pace.rest_s(now_s + cost_s))
        now_s += cost_s + rests[-1]
    return rests


def test_the_beat_is_kept_also_after_one_long_pause():
    assert rests_s([0.25, 0.25, 60, 0.25, 0.25]) == [0.75, 0.75, 0, 0.75, 0.75]


def test_slow_ticks_are_followed_by_as_much_rest_until_they_are_quick_again():
    assert rests_s([2, 2, 2, 3, 0.25]) == [0, 0, 2, 3, 0.75]


def test_rest_never_makes_a_gap_of_more_than_ten_seconds():
    assert rests_s([8, 8, 8, 12]) == [0, 0, 2, 0]


def test_the_source_says_so_once(capture, monkeypatch):
    clock, events = SimpleNamespace(now_s=0.0, sleep=lambda _: None), []
    clock.monotonic = lambda: clock.now_s
    monkeypatch.setattr(live, "time", clock)
    settings = Config(None, {}, {"root": str(capture("healthy-systemd-crun") / "root"), "live": True}).settings
    with closing(open_node(settings, on_error=lambda event, _: events.append(event))) as source:
        for _ in range(8):
            source.next_frame(())
            clock.now_s += 2
    assert events == ["sampling is slow"]


@pytest.mark.parametrize(
    ("cpu_share", "hung_at_s"), [(0, 20), (1, 40), (0.01, 610)], ids=["blocked", "spinning", "starved"]
)
def test_when_a_silent_agent_fails_its_probe(monkeypatch, cpu_share, hung_at_s):
    clock = stopped_clock(monkeypatch, cpu_share)
    with KeptNode() as node:
        node.tick()
        while get(f"{node.url}/healthz")[0] == 200 and clock.now_s < 1000:
            clock.now_s += 10
        assert clock.now_s == hung_at_s
        node.tick()
        assert get(f"{node.url}/healthz")[0] == 200


def test_a_starved_agent_lives_but_gives_no_all_clear(monkeypatch, cgwatch):
    clock = stopped_clock(monkeypatch, cpu_share=0.01)
    with KeptNode() as node:
        node.deploy("calm")
        node.live(60)
        clock.now_s += 60
        assert get(f"{node.url}/healthz")[0] == 200
        result = cgwatch("check", "--agent", node.url)
    assert result.status == 2
    assert "has taken no sample for 1m" in result.out


def stopped_clock(monkeypatch, cpu_share):
    """The agent's clocks, on which its loop gets this share of a CPU. The test moves `now_s`."""
    clock = SimpleNamespace(now_s=0, pthread_getcpuclockid=lambda _: 0)
    clock.monotonic, clock.clock_gettime = lambda: clock.now_s, lambda _: clock.now_s * cpu_share
    for module in (liveness, loop):
        monkeypatch.setattr(module, "time", clock)
    return clock

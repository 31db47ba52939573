"""What the commands and the history say of a rescue, and of a kill that had none."""

import json

import pytest

from cgwatch.history.marks import Marker
from cgwatch.model.frame import Frame
from cgwatch.model.text import format_time
from tools.support.agent import get
from tools.support.kept import KeptNode

from .world import MIB, World, ramp


@pytest.fixture(scope="module")
def leaking():
    world = World()
    world.start("web", ramp(0.5, from_mib=80))
    world.start("other")
    world.run(1)
    world.first = world.pod("web")
    world.run(110)
    return world


@pytest.mark.parametrize("command", [("check",), ("explain", "web")], ids=str)
def test_check_and_explain_say_what_was_raised_what_it_bought_and_what_lasts(cgwatch, leaking, tmp_path, command):
    result = cgwatch(*command, "--from", leaking.save(tmp_path / "node.cgw"))
    said = " ".join(result.out.split())
    assert "raised its memory limit from 128Mi to 192Mi" in said
    assert "as a leak does, so that bought about 2m" in said
    assert "kubectl -n default set resources deployment/web -c app --requests=memory=32Mi --limits=memory=192Mi" in said


def test_a_container_that_was_not_rescued_hears_nothing_of_it(cgwatch, leaking, tmp_path):
    assert "rescued" not in cgwatch("explain", "other", "--from", leaking.save(tmp_path / "node.cgw")).out


def test_the_history_has_a_line_for_it(leaking):
    marker = Marker()
    frames = (Frame(0.0, 0.0, pods=[each]) for each in (leaking.first, leaking.pod("web")))
    marks = [each.message for frame in frames for each in marker.marks(frame, leaking.report)]
    assert "rescue: memory limit from 128Mi to 192Mi" in marks


@pytest.mark.parametrize(
    ("program", "is_in_time"), [(ramp(4, 127), True), (ramp(12, 127, after_s=25), True), (lambda age_s: 40, False)]
)
def test_a_post_mortem_says_whether_a_rescue_would_have_been_in_time(cgwatch, tmp_path, program, is_in_time):
    world = World()
    world.start("web", program, ceiling=None)
    world.run(35)
    world.count("web", oom_kills=1, oom_events=1)
    world.count("web", None, oom_kills=1, oom_events=1)
    world.run(3)
    document = json.loads(cgwatch("check", "--from", world.save(tmp_path / "node.cgw"), "-o", "json").out)
    (kill,) = (each for each in document["findings"] if each["reason"] == "OOMKilled")
    assert kill["evidence"]["rescue_in_time"] is is_in_time
    assert ("A rescue would have been in time" in kill["message"]) is is_in_time


def test_rightsize_and_the_metrics_know_of_it_through_the_agent(cgwatch, leaking):
    with KeptNode() as node:
        node.add(leaking.stored["web"])
        node.set("web", memory_current_bytes=150 * MIB, memory_anon_bytes=150 * MIB, memory_inactive_file_bytes=0)
        node.live(600)
        span = ("--since", "10m", "--until", format_time(node.frame.wall_s))
        (row,) = json.loads(cgwatch("rightsize", "--agent", node.url, *span, "-ojson").out)["rows"]
        scrape = get(f"{node.url}/metrics")[1].decode()
    assert (row["harmed"], row["current"]["memory_limit_bytes"]) == (True, 128 * MIB)
    assert row["reason"].startswith("rescued from an OOM kill")
    assert row["advised"]["memory_limit_bytes"] >= 192 * MIB
    (series,) = (line for line in scrape.splitlines() if line.startswith("cgwatch_container_memory_rescued_from"))
    assert float(series.split()[-1]) == 128 * MIB

"""A new topic is one folder and one line in the catalogue. Here a copy of the source gets one, and runs."""

import json
import shutil
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

import cgwatch
from tools.support.agent import AgentProcess
from tools.support.waiting import wait_for

POD = "odd-numbers"
STALL_SHARE = 0.6


def with_dummy_topic(directory):
    """Return the command that runs a copy of cgwatch which has the topic."""
    package = shutil.copytree(Path(cgwatch.__file__).parent, directory / "cgwatch")
    shutil.copytree(Path(__file__).with_name("dummy_topic"), package / "topics/link")
    catalog = package / "topics/catalog.py"
    text = catalog.read_text().replace("from cgwatch.topics import (", "from cgwatch.topics import (link,")
    catalog.write_text(text.replace("    io.TOPIC,\n", "    io.TOPIC,\n    link.TOPIC,\n"))
    code = f"import sys; sys.path.insert(0, {str(directory)!r}); from cgwatch.cli.main import main; sys.exit(main())"
    return [sys.executable, "-c", code]


def stall(processes, stopped):
    """Keep the made-up counters of these processes rising."""
    start_s = time.monotonic()
    while not stopped.wait(0.02):
        age_s = time.monotonic() - start_s
        for process in processes:
            (process / "next").write_text(f"{STALL_SHARE * age_s} {int(50 * age_s)}")
            (process / "next").replace(process / "link")


def output(command, *args):
    result = subprocess.run([*command, *map(str, args)], capture_output=True, text=True, timeout=120, check=False)
    assert result.stdout or result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def node(capture, tmp_path_factory):
    """A running agent on whose node one pod waits for the link. The other pods' files cannot be read."""
    directory = tmp_path_factory.mktemp("topic")
    copy = shutil.copytree(capture("healthy-systemd-runc-1.4"), directory / "copy", symlinks=True)
    pods = json.loads((copy / "pods.json").read_text())["items"]
    (uid,) = (each["metadata"]["uid"].replace("-", "_") for each in pods if each["metadata"]["name"] == POD)
    pids = [pid for path in copy.glob(f"root/sys/**/*{uid}.slice/*/cgroup.procs") for pid in path.read_text().split()]
    processes = [copy / "root/proc" / pid for pid in pids]
    for process in processes:
        process.mkdir(exist_ok=True)
        (process / "peer").write_text("10.0.0.7")
    (copy / "root/proc/table").write_text("42")
    command, stopped = with_dummy_topic(directory), threading.Event()
    threading.Thread(target=stall, args=(processes, stopped), daemon=True).start()
    flags = ("--root", copy / "root", "--pods", copy / "pods.json", "--live", "--history-dir", directory / "history")
    with AgentProcess(*flags, command=command) as agent:
        wait_for(lambda: (agent.value("cgwatch_container_link_stalled_seconds_total") or 0) > 8, "a stall", 120)
        run = partial(output, command)
        yield SimpleNamespace(agent=agent, run=run, past=("--agent", agent.api_url, "--since", "5m"))
    stopped.set()


def test_its_series_and_its_finding_are_in_the_metrics(node):
    assert node.agent.value("cgwatch_finding_info", reason="LinkStalled", cause="drops", pod=POD) == 1
    assert node.agent.value("cgwatch_pod_link_drops_total", pod=POD) > 0
    assert node.agent.value("cgwatch_node_link_entries") == 42


def test_what_cannot_be_read_is_unknown(node):
    assert node.agent.value("cgwatch_pod_link_drops_total", pod="mixed") is None
    assert node.agent.errors() == []


def test_its_stall_is_in_the_history(node):
    worst = json.loads(node.run("top", *node.past, "-o", "json"))["containers"][0]

    assert (worst["pod"], worst["resource"], worst["cause"]) == (POD, "link", "drops")
    assert worst["stall_share"] == pytest.approx(STALL_SHARE, abs=0.2)


def test_explain_gives_its_cause_what_it_asked_for_and_its_plot(node):
    told = node.run("explain", POD, *node.past)

    assert "Cause: the link drops its packets." in told
    assert "Its peer is 10.0.0.7." in told
    assert "Drops a second, " in told


def test_the_page_has_its_lane_its_plot_and_its_column(node):
    page = node.run("report", *node.past, "-")

    assert "Stalled on the link: peak" in page
    assert "the link drops its packets" in page
    assert "Drops a second: peak" in page
    assert "<th>Drops</th>" in page


def test_a_late_client_and_its_recording_have_what_was_collected_before(node, tmp_path):
    node.run("record", "--agent", node.agent.api_url, "--duration", "2s", tmp_path / "late.cgw")

    assert "Its peer is 10.0.0.7." in node.run("explain", POD, "--from", tmp_path / "late.cgw")


def test_its_reason_can_be_asked_for(node):
    found = json.loads(node.run("check", "--agent", node.agent.api_url, "--only", "LinkStalled", "-o", "json"))

    assert [each["reason"] for each in found["findings"]] == ["LinkStalled"]

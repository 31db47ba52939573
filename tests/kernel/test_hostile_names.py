"""What a container can do inside its own cgroup stays its own business, and its text stays text."""

import json
import os
import sys

from tools.support.agent import AgentProcess, get
from tools.support.pods import container, container_id, pod
from tools.support.real_node import SPIN
from tools.support.waiting import wait_for

NAME = "[red]\"'<b>\x1b[2J\udcff$(x)"
CROWD = r"""
import ctypes, threading, time
threading.stack_size(128 << 10)
for _ in range(2000):
    threading.Thread(target=time.sleep, args=(600,), daemon=True).start()
ctypes.CDLL(None).prctl(15, b'[red]\n"\x1b[2J\xff')
print(flush=True)
while True:
    pass
"""


def outputs(cgwatch, agent, subject, tmp_path):
    recording = tmp_path / "past.cgw"
    assert cgwatch("record", recording, "--agent", agent.api_url, "--since", "1h").status == 0
    commands = [["check"], ["top", "--once"], ["advise"], ["advise", "-o", "csv"], ["explain", subject], ["report"]]
    results = [cgwatch(*command, "--from", recording) for command in commands]
    assert [each.err for each in results if each.status == 2] == []
    return [*(each.out for each in results), get(f"{agent.url}/metrics")[1].decode(), json.dumps(agent.log())]


def test_thousands_of_children_and_threads(node, cgwatch, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    uid = node.add(pod("web", container(cpu=(100, 1000))))["metadata"]["uid"]
    own = node.layout.directory(node.path("web"))
    stray = f"kubepods-burstable-pod{uid.replace('-', '_')}.slice:cri-containerd:{container_id(uid, 'app')}"
    for name in (NAME, "kubepods", "container", *map(str, range(2000))):
        (own / name).mkdir()
    for top in node.cgroups.tops:  # with no controller of its own, or v2 would let no process into its parent
        (top / node.path("web") / stray).mkdir()
    node.cgroups.start(f"{node.path('web')}/{stray}", ["sleep", "600"])
    with node.start("web", [sys.executable, "-IS", "-c", CROWD], stdout=-1).stdout as ready:
        ready.readline()
    node.add(pod("web", container(cpu=(100, 100)), generation=2))
    os.rmdir(own / "container")
    with AgentProcess(*node.args) as agent:
        wait_for(agent.alarms, "the finding")
        assert agent.alarms() == {("CPUThrottled", "web")}
        assert (agent.report()["node"]["runtime_driver"], agent.value("cgwatch_containers")) == ("cgroupfs", 1)
        assert agent.descriptor_count() < 100
        assert not any("\x1b" in text for text in outputs(cgwatch, agent, "web", tmp_path))


def test_a_units_name_stays_text(node, cgwatch, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path, shown = f"{NAME}.service", "/[red]\"'<b>\\x1b[2J\\xff$(x).service"
    node.make(path)
    node.cgroups.set_quota(path, 100)
    node.cgroups.start(path, SPIN)
    with AgentProcess("--cgroup-root", node.root) as agent:
        wait_for(lambda: agent.value("cgwatch_finding", container=shown[1:]), "the finding")
        texts = outputs(cgwatch, agent, shown, tmp_path)
    pages = [page.read_text() for page in tmp_path.glob("*.html")]
    assert not any("\x1b" in text for text in (*texts, *pages))
    assert all(shown in text for text in texts[:3])
    assert not any("'<b>" in page for page in (texts[5], *pages))

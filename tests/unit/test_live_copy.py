"""`--live` on a copy of a real node that a script goes on writing."""

import shutil
import threading
from contextlib import closing

import pytest

from cgwatch.config.load import Config
from cgwatch.kernel.native import Inotify, Reader
from cgwatch.model.frame import Capture, CaptureFast
from cgwatch.sources.node import open_node
from tools.support.agent import AgentProcess
from tools.support.waiting import wait_for


@pytest.fixture
def copy(capture, tmp_path):
    return shutil.copytree(capture("healthy-systemd-runc-1.4"), tmp_path / "copy", symlinks=True)


@pytest.fixture
def source(copy, monkeypatch):
    monkeypatch.setattr(Inotify, "fired", lambda _: set())  # as on a directory that is mounted from elsewhere
    flags = {"root": str(copy / "root"), "pods": str(copy / "pods.json"), "live": True, "interval": "100ms"}
    with closing(open_node(Config(None, {}, flags).settings)) as opened:
        yield opened


def limited_container(source):
    """Its id and its directory, after the first frame."""
    frame = source.next_frame(())
    ids = (each.id for each in frame.cgroups if each.kind == "container" and each.id in frame.samples)
    cgroup_id = next(each for each in ids if frame.samples[each].cpu_limit_cores < 100)
    return cgroup_id, source.sampler.directories([cgroup_id])[cgroup_id]


def by_rename(path, text):
    path.with_name("next").write_text(text)
    path.with_name("next").replace(path)


@pytest.mark.parametrize("write", [by_rename, lambda path, text: path.write_text(text)], ids=["renamed", "in place"])
def test_every_change_is_in_the_next_frame_though_the_container_is_idle(source, write):
    cgroup_id, directory = limited_container(source)
    for value in (1000, 2000, 3000):
        write(directory / "cpu.max", f"{value} 100000\n")
        write(directory / "memory.current", f"{value}\n")
        (changed_id, sample), *others = source.next_frame(()).samples.items()
        assert (changed_id, sample.cpu_quota_us, sample.memory_current_bytes) == (cgroup_id, value, value)
        assert others == []


def test_a_directory_goes_and_comes_back(source, tmp_path):
    cgroup_id, directory = limited_container(source)
    directory.rename(tmp_path / "away")
    assert source.next_frame(()).gone_cgroup_ids == [cgroup_id]
    (tmp_path / "away").rename(directory)
    assert cgroup_id in source.next_frame(()).samples


def test_a_directory_is_made_again_between_two_ticks(source, tmp_path):
    _, directory = limited_container(source)
    shutil.copytree(directory, tmp_path / "spare")
    (tmp_path / "spare/memory.current").write_text("7\n")
    shutil.rmtree(directory)
    shutil.copytree(tmp_path / "spare", directory)
    assert [each.memory_current_bytes for each in source.next_frame(()).samples.values()] == [7]


def test_a_second_capture_does_not_run_out_its_clients_time_behind_the_first(source, monkeypatch):
    cgroup_id, _ = limited_container(source)
    both, real = threading.Barrier(2, timeout=30), Reader.capture
    monkeypatch.setattr(Reader, "capture", lambda *args: (both.wait(), real(*args))[1])
    answers = list(source.next_frame([CaptureFast((cgroup_id,), 0.02)] * 2).answers)
    wait_for(lambda: answers.extend(source.next_frame(()).answers) or len(answers) == 2, "both captures", 40)
    assert [type(each) for each in answers] == [Capture, Capture]


def test_the_agent_opens_and_closes_a_finding(copy, source):
    _, directory = limited_container(source)
    before = (directory / "cpu.max").read_text()
    with AgentProcess("--root", copy / "root", "--pods", copy / "pods.json", "--live", "--interval=100ms") as agent:
        by_rename(directory / "cpu.max", "7700 100000\n")
        wait_for(lambda: agent.log("finding opened"), "the finding")
        by_rename(directory / "cpu.max", before)
        wait_for(lambda: agent.log("finding closed"), "its end")
        assert agent.errors() == []

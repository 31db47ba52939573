"""The reader and discovery on this machine's real cgroups."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
from msgspec import structs

from cgwatch.kernel.discovery import Discovery
from cgwatch.kernel.layout import find_layout
from cgwatch.kernel.native import Inotify, Reader
from cgwatch.model.sample import UNLIMITED
from cgwatch.sources.sampler import Sampler
from tests.support.oracle import read_sample
from tools.support.pods import container, pod
from tools.support.real_node import SPIN
from tools.support.waiting import wait_for

KEPT = pytest.mark.parametrize("max_kept", [None, 0], ids=["descriptors kept", "no descriptor to spare"])


@pytest.fixture
def layout(node):
    node.add(pod("web", container(cpu=(100, 200), memory=(None, 100_000_000))))
    return find_layout(node.settings())


def follow(reader, layout, path):
    inode = layout.directory(path).stat().st_ino
    reader.follow({inode: path})
    return inode


@KEPT
def test_values_are_the_files(node, layout, max_kept):
    path = node.path("web")
    spinner = node.start("web", SPIN)
    with closing(Reader(layout, max_kept_descriptors=max_kept)) as reader:
        inode = follow(reader, layout, path)
        wait_for(lambda: (sample := reader.sweep().get(inode)) and sample.nr_throttled > 2, "throttling")
        spinner.send_signal(signal.SIGSTOP)

        def agrees():
            with closing(Reader(layout)) as fresh:
                follow(fresh, layout, path)
                return (sample := fresh.sweep()[inode]) == read_sample(layout, path) and sample

        sample = wait_for(agrees, "the counters to rest")
        assert reader.totals.errors == 0
        assert (reader.totals.kept_descriptors == 0) == (max_kept == 0)
    page = os.sysconf("SC_PAGE_SIZE")
    assert (sample.cpu_limit_cores, sample.memory_max_bytes) == (0.2, 100_000_000 // page * page)
    assert sample.throttled_us > 0
    assert 20_000 < sample.cpu_usage_us < 60_000_000


@KEPT
def test_only_what_changed_is_reported(node, layout, max_kept):
    with closing(Reader(layout, max_kept_descriptors=max_kept)) as reader:
        inode = follow(reader, layout, node.path("web", "sandbox"))
        assert [list(reader.sweep()) for _ in range(70)] == [[inode], *[[]] * 69]
        node.cgroups.set_request(node.path("web", "sandbox"), 500)
        node.cgroups.set_quota(node.path("web", "sandbox"), 50)
        sample = (reader.sweep() | reader.sweep())[inode]
    assert (sample.cpu_limit_cores, sample.memory_max_bytes) == (0.05, UNLIMITED)
    assert sample.cpu_shares == 512 or sample.cpu_weight == 20


@KEPT
def test_a_new_cgroup_at_an_old_path_is_not_taken_for_the_old_one(node, layout, max_kept):
    path = node.path("web")
    with closing(Reader(layout, max_kept_descriptors=max_kept)) as reader:
        follow(reader, layout, path)
        reader.sweep()
        node.remove(path)
        node.make(path)
        assert [reader.sweep() for _ in range(3)] == [{}] * 3
        assert reader.totals[1:] == (0, 0)
        inode = follow(reader, layout, path)
        assert reader.sweep()[inode].cpu_quota_us == UNLIMITED


def test_an_empty_cgroup_is_populated_in_the_first_sample_that_shows_it_at_work(node, layout):
    with closing(Reader(layout, interval_s=0.001)) as reader:  # so that no regular full read comes first
        inode = follow(reader, layout, node.path("web"))
        assert reader.sweep()[inode].populated == 0
        node.start("web", SPIN)
        sample = wait_for(lambda: (sample := reader.sweep().get(inode)) and sample.cpu_usage_us and sample, "work")
    assert sample.populated == 1


def test_a_capture_sees_single_periods(node, layout):
    node.start("web", SPIN)
    with closing(Reader(layout)) as reader:
        inode = follow(reader, layout, node.path("web"))
        wait_for(lambda: read_sample(layout, node.path("web")).nr_throttled, "throttling")
        capture = reader.capture(1.0)
    (trace,) = capture.traces
    assert (trace.cgroup_id, len(trace.cpu_usage_us)) == (inode, len(capture.offsets_us))
    assert capture.offsets_us == sorted(set(capture.offsets_us))
    assert trace.cpu_usage_us == sorted(trace.cpu_usage_us)
    assert 0 < trace.nr_periods[-1] - trace.nr_periods[0] <= capture.offsets_us[-1] / 100_000 + 2


@pytest.mark.parametrize("with_inotify", [True, False])
def test_discovery_follows_the_tree(node, layout, monkeypatch, with_inotify):
    if not with_inotify:
        monkeypatch.setattr(Inotify, "watch", lambda *_: None)
    with closing(Discovery(layout, with_units=False)) as discovery:

        def refreshed():
            discovery.refresh(0)
            return {path: each.id for path, each in discovery.cgroups.items()}

        before = refreshed()
        assert not discovery.refresh(1)
        node.add(pod("new", container(cpu=(100, 200))))
        path = node.path("new")
        assert len(refreshed()) == len(before) + 3
        node.make(f"{path}/container")
        old_id = refreshed()[f"/{path}/container"]
        node.remove(node.path("new", None))
        node.make(f"{path}/container")
        assert refreshed()[f"/{path}/container"] != old_id
        node.make(node.path("new", "sandbox"))
        assert len(refreshed()) == len(before) + 4
        node.delete("new")
        assert refreshed() == before


def test_with_few_descriptors_those_read_at_every_glance_are_kept(node, layout):
    paths = {layout.directory(path).stat().st_ino: path for path in (node.path("web"), node.path("web", "sandbox"))}
    with closing(Reader(layout, max_kept_descriptors=3)) as reader:
        reader.follow(paths)
        reader.sweep()
        reader.glance(deep=True)
        opened = [each.resolve() for each in Path("/proc/self/fd").iterdir()]
        memory_use = [each for each in opened if each.name in ("memory.current", "memory.usage_in_bytes")]
        assert {each.parent.name for each in memory_use} == {Path(path).name for path in paths.values()}
        assert reader.totals.kept_descriptors == 3


def test_a_glance_names_only_what_cannot_wait_and_changes_no_sample(node, layout):
    paths = {layout.directory(path).stat().st_ino: path for path in (node.path("web"), node.path("web", "sandbox"))}
    app, sandbox = paths
    with closing(Reader(layout)) as reader:
        reader.follow(paths)
        reader.sweep()
        assert reader.glance(deep=True) == []
        node.cgroups.set_quota(paths[sandbox], 50)
        assert (reader.glance(deep=False), reader.glance(deep=True)) == ([], [sandbox])
        assert reader.sweep(set()) == {}
        assert reader.sweep({sandbox})[sandbox].cpu_limit_cores == 0.05

        node.start("web", SPIN)
        wait_for(lambda: reader.glance(deep=True) == [app], "the onset of throttling")
        throttled = reader.sweep({app})[app].nr_throttled
        wait_for(lambda: read_sample(layout, paths[app]).nr_throttled > throttled > 0, "more throttling")
        assert reader.glance(deep=True) == []


def reads_of(reader, look):
    before = reader.totals.reads
    look()
    return reader.totals.reads - before


def test_watched_settings_are_read_only_after_a_write_which_any_glance_finds(node, layout):
    path = node.path("web")
    with closing(Reader(layout, watches=True)) as reader, closing(Reader(layout)) as polling:
        inode = follow(reader, layout, path)
        follow(polling, layout, path)
        assert reader.sweep() == polling.sweep()
        ours, theirs = (reads_of(each, partial(each.glance, deep=True)) for each in (reader, polling))
        assert ours == theirs - 2
        for write in (
            lambda: node.cgroups.set_quota(path, 50),
            lambda: node.cgroups.set_request(path, 500),
            lambda: node.set_memory_limit(path, 50 << 20),
        ):
            assert reader.glance(deep=False) == []
            write()
            assert reader.glance(deep=False) == [inode]
            swept = reader.sweep({inode})[inode]
            # A new quota starts the timer, which counts a period or two even in an empty cgroup.
            assert swept == structs.replace(read_sample(layout, path), nr_periods=swept.nr_periods)


def test_a_write_to_another_file_is_no_news(node, layout):
    with closing(Reader(layout, watches=True)) as reader:
        follow(reader, layout, node.path("web"))
        reader.sweep()
        node.start("web", ["sleep", "60"])
        assert reader.glance(deep=False) == []


def test_limits_are_polled_after_inotify_has_lost_events(node, layout):
    paths = {layout.directory(path).stat().st_ino: path for path in (node.path("web"), node.path("web", "sandbox"))}
    app, sandbox = paths
    with closing(Reader(layout, watches=True)) as reader:
        reader.follow(paths)
        reader.sweep()
        files = ("cpu.shares", "cpu.cfs_quota_us") if layout.v1 else ("cpu.weight", "cpu.max")
        with ExitStack() as stack:  # two files in turns, since the kernel merges equal events
            opened = [stack.enter_context((layout.directory(paths[sandbox]) / name).open("r+b", 0)) for name in files]
            values = [each.read() for each in opened]
            for _ in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) // 2 + 1):
                for each, value in zip(opened, values, strict=True):
                    each.write(value)
        node.cgroups.set_quota(paths[app], 50)
        assert app in reader.glance(deep=True)
        assert reader.sweep()[app].cpu_limit_cores == 0.05


_WITH_FEW_WATCHES = """
import sys
from cgwatch.kernel.layout import find_layout
from cgwatch.kernel.native import Reader
from cgwatch.model.settings import Settings
with open("/proc/sys/user/max_inotify_watches", "w") as limit:  # of this user namespace alone
    limit.write(sys.argv[2])
layout = find_layout(Settings(cgroup_root=sys.argv[1]))
paths = {layout.directory(path).stat().st_ino: path for path in sys.argv[3:]}
reader = Reader(layout, watches=True)
reader.follow(paths)
print(len(reader.sweep()), flush=True)
sys.stdin.read()
print(*(paths[each] for each in reader.glance(deep=True)))
"""


def test_all_limits_are_polled_after_a_watch_was_refused(node, layout):
    if subprocess.run(["unshare", "--map-root-user", "true"], check=False).returncode:
        pytest.skip("it takes a user namespace")
    paths, enough_for_one = [node.path("web"), node.path("web", "sandbox")], "3" if layout.v1 else "1"
    command = ["unshare", "--map-root-user", sys.executable, "-c", _WITH_FEW_WATCHES, node.root, enough_for_one, *paths]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "2\n"
        for path in paths:
            node.cgroups.set_quota(path, 50)
        assert process.communicate(timeout=60)[0].split() == paths


@pytest.mark.parametrize(("user_watches", "is_watched"), [(8192, False), (30000, True)])
def test_scarce_watches_are_left_to_the_kubelet(node, layout, tmp_path, user_watches, is_watched):
    (sysctls := tmp_path / "proc/sys/fs/inotify").mkdir(parents=True)
    (sysctls / "max_user_watches").write_text(f"{user_watches}\n")
    with closing(Sampler(replace(layout, proc=tmp_path / "proc"), 1.0, with_units=False)) as sampler:
        inode = follow(sampler.reader, layout, node.path("web"))
        sampler.reader.sweep()
        node.cgroups.set_quota(node.path("web"), 50)
        assert sampler.reader.glance(deep=False) == [inode] * is_watched
        assert sampler.reader.glance(deep=True) == [inode]


def test_a_limit_that_is_taken_away_is_seen(node, layout):
    """On cgroup v2 the parent takes the controller, so no file of the cgroup itself is written."""
    with closing(Reader(layout, watches=True)) as reader:
        paths = {layout.directory(path).stat().st_ino: path for path in (node.path("web"), node.path("web", None))}
        app, _ = paths
        reader.follow(paths)
        reader.sweep()
        if layout.v1:
            node.cgroups.write(node.path("web"), "cpu.cfs_quota_us", "-1")
        else:
            for change in ("-cpu", "+cpu"):
                node.cgroups.write(node.path("web", None), "cgroup.subtree_control", change)
        assert app in reader.glance(deep=True)
        assert reader.sweep()[app].cpu_quota_us == UNLIMITED

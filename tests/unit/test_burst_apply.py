"""The apply and its journal on plain files, where a crash or a rival can be placed at any instant."""

import errno
import itertools
import math

import pytest

from cgwatch.burst.apply import BurstApplier
from cgwatch.burst.files import BurstFiles
from cgwatch.burst.journal import BurstJournal
from cgwatch.burst.plan import Grant
from cgwatch.burst.undo import undo_burst
from cgwatch.kernel.layout import Layout
from cgwatch.model.cgroup import Cgroup
from cgwatch.model.errors import UserError
from cgwatch.model.finding import Subject
from cgwatch.model.settings import Settings

POD = "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod12_34.slice"
APP = f"{POD}/cri-containerd-abc.scope"


class Files(BurstFiles):
    """A write replaces a cgroup file's whole content, which it does not for a plain one."""

    def write(self, cgroup_id, path, burst_us):
        if self.read(cgroup_id, path):
            (self._layout.directory(path) / "cpu.max.burst").write_text("")
        return super().write(cgroup_id, path, burst_us)


class Node:
    def __init__(self, root):
        self.layout = Layout(root, root / "proc", live=True, unified=root / "cgroup", v1={})
        self.journal = BurstJournal(str(root))
        self.journal.path.parent.mkdir(parents=True)
        self.files = Files(self.layout)
        self.make(POD)
        self.make(APP)

    def make(self, path, burst_us=0, period_us=100_000):
        directory = self.layout.directory(path)
        directory.mkdir(parents=True, exist_ok=True)
        (directory / "cpu.max").write_text(f"{period_us // 2} {period_us}\n")
        (directory / "cpu.max.burst").write_text(f"{burst_us}\n")

    def burst(self, path):
        return int((self.layout.directory(path) / "cpu.max.burst").read_text())

    def grants(self, burst_us, *paths):
        cgroups = [Cgroup(self.layout.directory(path).stat().st_ino, path, "pod") for path in paths or (POD, APP)]
        return [Grant(Subject("shop", "web"), cgroup, burst_us) for cgroup in cgroups]

    def applier(self, dry_run=False):
        return BurstApplier(self.files, self.journal, dry_run)


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path)


def test_it_writes_once_and_leaves_no_journal_when_done(node):
    applier = node.applier()
    assert len(applier.apply(node.grants(30_000))) == 2
    applier.forget_old_readings(math.inf)
    assert applier.apply(node.grants(30_000)) == []
    assert (node.burst(POD), node.burst(APP)) == (30_000, 30_000)
    applier.apply([])
    assert (node.burst(POD), node.burst(APP)) == (0, 0)
    assert not node.journal.path.exists()


class Killed(BaseException):
    pass


@pytest.mark.parametrize("fatal_step", range(11))
def test_the_next_writer_cleans_up_after_a_kill_at_any_step(node, monkeypatch, fatal_step):
    steps = itertools.count()

    def mortal(function):
        def call(*arguments):
            if next(steps) == fatal_step:
                raise Killed
            return function(*arguments)

        return call

    def life():
        applier = node.applier()
        for burst_us in (30_000, 10_000, 50_000):
            applier.apply(node.grants(burst_us))

    with monkeypatch.context() as patch:
        patch.setattr(node.files, "write", mortal(node.files.write))
        patch.setattr(node.journal, "save", mortal(node.journal.save))
        with pytest.raises(Killed):
            life()
    node.applier().apply([])
    assert (node.burst(POD), node.burst(APP)) == (0, 0)


def test_a_value_that_appears_after_the_plan_is_not_overwritten(node):
    applier, grants = node.applier(), node.grants(30_000, APP)
    assert applier.access(grants[0].cgroup) == "free"
    node.make(APP, 7000)
    assert applier.apply(grants) + applier.apply(grants) + applier.apply([]) == []
    assert (applier.access(grants[0].cgroup), node.burst(APP)) == ("taken", 7000)


def test_a_value_that_replaced_ours_is_not_reset(node):
    node.applier().apply(node.grants(30_000))
    node.make(APP, 7000)
    node.applier().apply([])
    assert (node.burst(POD), node.burst(APP)) == (0, 7000)


def test_the_same_value_from_someone_else_is_not_adopted(node):
    node.make(APP, 30_000)
    applier = node.applier()
    applier.apply(node.grants(30_000, APP))
    applier.apply([])
    assert node.burst(APP) == 30_000


def test_a_value_that_the_kernel_doubled_with_the_period_is_still_ours(node):
    node.applier().apply(node.grants(30_000))
    node.make(APP, 60_000, period_us=200_000)
    node.applier().apply([])
    assert node.burst(APP) == 0


def test_a_new_cgroup_at_an_old_path_is_not_ours(node, tmp_path):
    node.applier().apply(node.grants(30_000))
    node.layout.directory(APP).rename(tmp_path / "gone")
    node.make(APP, 30_000)
    node.applier().apply([])
    assert node.burst(APP) == 30_000


def test_a_kernel_without_burst_gains_no_file(node):
    file = node.layout.directory(APP) / "cpu.max.burst"
    file.unlink()
    applier, grants = node.applier(), node.grants(30_000, APP)
    assert (applier.access(grants[0].cgroup), applier.apply(grants)) == ("missing", [])
    assert not file.exists()
    assert not node.journal.path.exists()


@pytest.mark.parametrize(
    "path",
    [
        "/system.slice/sshd.service",
        "/system.slice/kubepods-burstable-pod12_34.slice:cri-containerd:abc",
        "/kubepods.slice",
        "/kubepods.slice/kubepods-burstable.slice",
        f"{POD}/../../../system.slice",
    ],
)
def test_only_pods_cgroups_are_written(node, path):
    node.make(path)
    assert node.applier().apply(node.grants(30_000, path)) == []
    assert node.burst(path) == 0


@pytest.mark.parametrize(
    "path",
    [
        "/kubepods/pod12-34/abc",
        "/kubepods/burstable/pod12-34",
        "/kubepods.slice/kubepods-pod12_34.slice/crio-abc.scope/container",
        "/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-burstable.slice/kubelet-kubepods-burstable-pod1.slice",
    ],
)
def test_every_layout_is_written(node, path):
    node.make(path)
    node.applier().apply(node.grants(30_000, path))
    assert node.burst(path) == 30_000


def test_a_dry_run_tells_each_change_once_and_writes_nothing(node):
    applier = node.applier(dry_run=True)
    told = []
    for grants in (node.grants(30_000, APP), node.grants(30_000, APP), [], []):
        applier.forget_old_readings(math.inf)
        told += [(write.before_us, write.after_us) for write in applier.apply(grants)]
        assert node.burst(APP) == 0
        assert not node.journal.path.exists()
    assert told == [(0, 30_000), (30_000, 0)]


def test_with_a_full_disk_nothing_is_granted_but_burst_is_still_withdrawn(node, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    node.applier().apply(node.grants(30_000))
    monkeypatch.setattr(node.journal, "save", full)
    for grants, left_us in ((node.grants(50_000), 30_000), ([], 0)):
        with pytest.raises(OSError, match="No space"):
            node.applier().apply(grants)
        assert (node.burst(POD), node.burst(APP)) == (left_us, left_us)


def test_a_damaged_journal_is_named(node):
    node.journal.path.write_text('{"version": 1, "entr')
    with pytest.raises(UserError, match=r"burst\.json is damaged"):
        node.applier()


def test_undo_without_a_journal_says_and_makes_nothing(tmp_path):
    assert undo_burst(Settings(root=str(tmp_path)), dry_run=False) == []
    assert list(tmp_path.iterdir()) == []

"""What the survey makes of processes and of the cgroup tree."""

from contextlib import closing

import pytest

from cgwatch.kernel.discovery import Discovery
from cgwatch.kernel.layout import find_layout
from cgwatch.kernel.native import Inotify
from cgwatch.model.cgroup import Cgroup
from cgwatch.model.settings import Settings
from tests.support.node_files import NodeFiles

TOP = Cgroup(1, "/kubepods", "kubepods")
POD = Cgroup(2, "/kubepods/pod1", "pod", 1)
CONTAINER = Cgroup(3, "/kubepods/pod1/c", "container", 2)
TREE = (TOP, POD, CONTAINER)


@pytest.fixture
def node(tmp_path):
    return NodeFiles(tmp_path)


@pytest.fixture
def v1_node(node):
    node.remove("/sys/fs/cgroup")
    for cgroup in TREE:
        node.write(f"/sys/fs/cgroup/cpu,cpuacct{cgroup.path}/cgroup.procs", "")
    return node


@pytest.mark.parametrize(
    "traits",
    [
        {"uid": 1000},
        {"inner_pid": 7},
        {"cgroup": f"/../../kubepods-burstable-pod{'a' * 8}_bbbb_cccc_dddd_{'e' * 12}.slice/cri-containerd-1.scope"},
    ],
)
def test_a_workload_named_kubelet_is_not_the_kubelet(node, traits):
    node.process(10, "kubelet", **traits)
    assert node.survey().kubelet is None


def test_a_restarted_kubelet_is_found_at_once_and_is_not_settled(node):
    node.process(10, "kubelet")
    assert node.survey().kubelet.settled
    node.remove("/proc/10")
    node.process(20, "kubelet", started_s=990)
    kubelet = node.survey().kubelet
    assert (kubelet.pid, kubelet.settled) == (20, False)


def test_a_kubelet_that_could_not_be_read_once_is_found_again(node):
    node.process(10, "kubelet")
    assert [node.survey() for _ in range(13)][-1].kubelet.pid == 10
    node.write("/proc/10/stat", "")
    assert node.survey().kubelet is None
    node.process(10, "kubelet")
    assert node.survey().kubelet.pid == 10


def test_a_kubelet_whose_flags_are_unknown_is_not_given_the_default_driver(node):
    node.process(10, "kubelet", "--cgroup-driver=systemd")
    (node.root / "proc/10/cmdline").unlink()
    assert node.survey().kubelet is None


def test_koordlet_is_unknown_without_the_hosts_processes_and_is_found_within_a_minute(node):
    assert node.survey().koordlet_running is None
    node.process(2, "kthreadd")
    assert node.survey().koordlet_running is False
    node.process(30, "koordlet", inner_pid=1)
    assert [node.survey() for _ in range(6)][-1].koordlet_running


def test_a_change_in_a_healthy_cgroup_is_seen_within_a_round_and_its_repair_at_once(node):
    for cgroup in TREE:
        node.cgroup(cgroup.path)
    assert node.survey(TREE).populated_ids == {1, 2, 3}
    node.cgroup(POD.path, controllers="cpu memory pids")
    node.cgroup(CONTAINER.path, populated=False, controllers="")
    survey = [node.survey(TREE) for _ in range(29)][-1]
    assert (survey.lacks, survey.empty_ids) == ({2: ("cpuset",)}, {3})
    node.cgroup(POD.path)
    assert node.survey(TREE).lacks == {}


def test_a_pod_that_was_long_empty_is_populated_as_soon_as_its_container_is(node):
    for cgroup in (TOP, POD):
        node.cgroup(cgroup.path, populated=cgroup is TOP)
    assert [node.survey(TREE[:2]) for _ in range(5)][-1].empty_ids == {2}
    node.cgroup(CONTAINER.path, populated=False)
    assert node.survey(TREE).empty_ids == {2, 3}
    for cgroup in TREE:
        node.cgroup(cgroup.path)
    assert node.survey(TREE).populated_ids == {1, 2, 3}


def test_a_cgroup_that_has_gone_is_neither_empty_nor_populated(node):
    survey = node.survey(TREE)
    assert not survey.empty_ids | survey.populated_ids


def test_on_v1_processes_below_a_container_count(v1_node):
    assert v1_node.survey(TREE).empty_ids == {1, 2, 3}
    v1_node.write(f"/sys/fs/cgroup/cpu,cpuacct{CONTAINER.path}/init.scope/cgroup.procs", "12\n")
    assert v1_node.survey(TREE).populated_ids == {1, 2, 3}


def test_on_v1_a_controller_that_is_mounted_out_of_sight_is_not_missing(v1_node):
    assert v1_node.survey().root_lacks is None
    v1_node.write("/proc/cgroups", "#subsys_name h n enabled\ncpu 1 1 1\nmemory 0 39 0\npids 4 1 1\ncpuset 3 1 1\n")
    assert v1_node.survey().root_lacks == ("memory",)


def test_dying_cgroups_inside_a_container_are_not_the_nodes(node):
    node.write("/sys/fs/cgroup/cgroup.stat", "nr_descendants 9\nnr_dying_descendants 30250\n")
    node.write(f"/sys/fs/cgroup{CONTAINER.path}/cgroup.stat", "nr_dying_descendants 30000\n")
    assert node.survey(TREE).dying_cgroups == 200


def test_on_v1_the_dying_are_those_without_a_directory(v1_node):
    v1_node.write("/proc/cgroups", "memory 5 22563 1\n")
    for index in range(70):
        v1_node.write(f"/sys/fs/cgroup/memory/docker/{index}/tasks", "")
    assert v1_node.survey().dying_cgroups == 22_400


def test_refused_watches_are_asked_for_ever_more_rarely_and_the_tree_is_still_followed(node, monkeypatch):
    asked = []
    monkeypatch.setattr(Inotify, "watch", lambda _, path: asked.append(path))
    node.cgroup("/kubepods/pod1")
    with closing(Discovery(find_layout(Settings(root=str(node.root))), with_units=False)) as discovery:
        for now_s in range(3600):
            discovery.refresh(now_s)
        node.cgroup("/kubepods/pod2")
        discovery.refresh(3600)
        assert "/kubepods/pod2" in discovery.cgroups
    assert 5 < len(asked) < 20

import zlib

import pytest

from cgwatch.kernel import tree
from cgwatch.kernel.tree import find_cgroups
from cgwatch.model.errors import UserError

UID = "c4fe6f5c-d22d-46e8-af19-47dcfb5c7313"
U_ID = UID.replace("-", "_")
HASH = "874715d8cf7f0f5abe7337002a38be18"
ID, OTHER = "a3" * 32, "b4" * 32
SLICE = f"kubepods-burstable-pod{U_ID}.slice"
SYSTEMD_POD = f"/kubepods.slice/kubepods-burstable.slice/{SLICE}"
PLAIN_POD = f"/kubepods/burstable/pod{UID}"
KIND_POD = f"/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-burstable.slice/kubelet-{SLICE}"
STRAY = f"{SLICE}:cri-containerd:{ID}"


class Paths:
    def __init__(self, paths):
        self.paths = paths
        self.listed = []

    def children(self, path, _inode):
        self.listed.append(path)
        names = {each[len(path) + 1 :].split("/")[0] for each in self.paths if each.startswith(path + "/")}
        return {name: zlib.crc32(f"{path}/{name}".encode(errors="surrogateescape")) for name in sorted(names)}

    def inner(self, path, inode):
        return inode + 1 if f"{path}/container" in self.paths else None


def find(*paths, kind="container", with_units=False):
    return [each for each in find_cgroups(Paths(paths), 0, with_units).values() if each.kind == kind]


@pytest.mark.parametrize(
    ("path", "driver", "runtime"),
    [
        (f"{SYSTEMD_POD}/cri-containerd-{ID}.scope", "systemd", "containerd"),
        (f"/kubepods.slice/kubepods-pod{U_ID}.slice/cri-containerd-{ID}.scope", "systemd", "containerd"),
        (f"{SYSTEMD_POD}/docker-{ID}.scope", "systemd", "docker"),
        (f"{SYSTEMD_POD}/crio-{ID}.scope", "systemd", "crio"),
        (f"{SYSTEMD_POD}/crio-{ID}", None, "crio"),
        (f"{SYSTEMD_POD}/cri-containerd-{ID}", None, "containerd"),
        (f"{SYSTEMD_POD}/{ID}", "cgroupfs", None),
        (f"{PLAIN_POD}/{ID}", "cgroupfs", None),
        (f"/kubepods/pod{UID}/crio-{ID}", "cgroupfs", "crio"),
        (f"/kubepods/pod{UID}/kata_{ID}", None, "kata"),
        (f"{KIND_POD}/cri-containerd-{ID}.scope", "systemd", "containerd"),
        (f"/kubelet{PLAIN_POD}/{ID}", "cgroupfs", None),
        (f"/docker/{OTHER}{PLAIN_POD}/{ID}", "cgroupfs", None),
        (f"/system.slice/docker-{OTHER}.scope{KIND_POD}/cri-containerd-{ID}.scope", "systemd", "containerd"),
        (f"/kubepods{PLAIN_POD}/{ID}", "cgroupfs", None),
        (f"/container.slice{PLAIN_POD}/{ID}", "cgroupfs", None),
        (f"/system.slice/k3s.service{SYSTEMD_POD}/cri-containerd-{ID}.scope", "systemd", "containerd"),
        (
            "/kubepods.slice.slice/kubepods.slice-kubepods_burstable.slice.slice"
            f"/kubepods.slice-kubepods_burstable.slice-kubepods_burstable_pod{U_ID}.slice.slice/crio-{ID}.scope",
            "systemd",
            "crio",
        ),
    ],
)
def test_path_shapes(path, driver, runtime):
    (container,) = find(path)
    (pod,) = find(path, kind="pod")
    assert (container.path, container.pod_uid, container.container_id) == (path, UID, ID)
    assert (container.driver, container.runtime, container.stray) == (driver, runtime, False)
    assert (container.parent_id, pod.driver) == (pod.id, "systemd" if pod.path.endswith(".slice") else "cgroupfs")


def test_a_static_pod_goes_by_its_hash():
    assert find(f"/kubepods.slice/kubepods-pod{HASH}.slice/cri-containerd-{ID}.scope")[0].pod_uid == HASH


def test_conmon_is_no_container_and_cruns_child_is_the_inner_one():
    paths = f"{SYSTEMD_POD}/crio-conmon-{ID}.scope", f"{SYSTEMD_POD}/crio-{ID}.scope/container"
    (container,), (inner,) = find(*paths), find(*paths, kind="inner")
    assert (inner.path, inner.parent_id) == (paths[1], container.id)


@pytest.mark.parametrize("parent", ["", "/system.slice", "/podruntime.slice/containerd.service"])
def test_the_colon_names_of_a_mismatch_lie_outside_kubepods(parent):
    (stray,) = find(SYSTEMD_POD, f"{parent}/{STRAY}")
    assert (stray.stray, stray.pod_uid, stray.container_id, stray.driver) == (True, UID, ID, "cgroupfs")


@pytest.mark.parametrize("with_units", [False, True])
@pytest.mark.parametrize("made_up", [STRAY, f"kubepods/pod{HASH}/{ID}"])
@pytest.mark.parametrize(
    "own",
    [f"{SYSTEMD_POD}/cri-containerd-{OTHER}.scope", f"/docker/{OTHER}", "/user.slice/user@1.service", "/lxc.payload.x"],
)
def test_nothing_that_a_workload_makes_in_its_own_cgroup_counts(own, made_up, with_units):
    assert ID not in [each.container_id for each in find(SYSTEMD_POD, f"{own}/{made_up}", with_units=with_units)]


def test_a_containers_children_are_never_listed():
    lister = Paths([f"{PLAIN_POD}/{ID}/kube-proxy"])
    find_cgroups(lister, 0, with_units=True)
    assert lister.listed == ["", "/kubepods", "/kubepods/burstable", PLAIN_POD]


def test_units_are_listed_only_on_request_and_their_names_stay_text():
    path = "/system.slice/a\x1b[2J\udcff.service"
    assert find(path, kind="unit") == []
    assert find(path, kind="unit", with_units=True)[1].path == "/system.slice/a\\x1b[2J\\xff.service"


def test_too_many_cgroups_are_refused(monkeypatch):
    monkeypatch.setattr(tree, "MAX_CGROUPS", 5)
    with pytest.raises(UserError, match=r"more than 5 cgroups; the count ran out in /many"):
        find(*(f"/many/{number}" for number in range(6)))

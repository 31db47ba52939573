"""The drivers and policy that each dialect of configuration stands for."""

import json
import os

import pytest

from cgwatch.kernel.layout import find_layout
from cgwatch.kernel.survey.config_files import ConfigFiles, UnreadableError
from cgwatch.kernel.survey.containerd import read_containerd_config
from cgwatch.model.settings import Settings
from cgwatch.model.survey import DriverSetting, KubeletPolicy
from tests.support.distributions import SHAPES, SNAP, write_shape
from tests.support.node_files import CONTAINERD_FILE, KUBELET_FILE, NodeFiles, containerd_toml

V2_KEY = 'plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options.SystemdCgroup'
V3_KEY = 'plugins."io.containerd.cri.v1.runtime".containerd.runtimes.runc.options.SystemdCgroup'


@pytest.fixture
def node(tmp_path):
    return NodeFiles(tmp_path)


def read_by(node, release):
    files = ConfigFiles(find_layout(Settings(root=str(node.root))))
    return read_containerd_config(files, CONTAINERD_FILE, release, absent_is_empty=False).default


def test_drop_ins_override_the_kubelets_file_and_flags_override_both(node):
    node.process(10, "kubelet", "--config", KUBELET_FILE, "--config-dir=/etc/k.d", "--cpu-cfs-quota=false")
    node.write(KUBELET_FILE, "cgroupDriver: cgroupfs\ncpuCFSQuota: true\ncpuCFSQuotaPeriod: 10ms\n")
    node.write("/etc/k.d/10-a.conf", "cgroupDriver: cgroupfs\ncpuManagerPolicy: static\n")
    node.write("/etc/k.d/20/b.conf", json.dumps({"cgroupDriver": "systemd"}, indent="\t"))
    node.write("/etc/k.d/30-c.conf.bak", "cgroupDriver: cgroupfs\n")
    survey = node.survey()
    assert survey.kubelet.setting == DriverSetting("systemd", "/etc/k.d/20/b.conf", "cgroupDriver")
    assert survey.kubelet_policy == KubeletPolicy(False, 10_000, "static", "None")


@pytest.mark.parametrize("text", [None, "a: [", "- a list", "\0"])
def test_of_an_unreadable_kubelet_file_only_the_flags_are_known(node, text):
    node.process(10, "kubelet", f"--config={KUBELET_FILE}", "--cgroup-driver", "systemd")
    if text:
        node.write(KUBELET_FILE, text)
    survey = node.survey()
    assert survey.kubelet.setting == DriverSetting("systemd", None, "--cgroup-driver")
    assert (survey.kubelet_policy, survey.kubelet.cgroups_per_qos) == (KubeletPolicy(), None)


def test_drop_ins_out_of_sight_make_the_file_unknown_too(node):
    node.process(10, "kubelet", f"--config={KUBELET_FILE}", "--config-dir=/etc/k.d")
    node.write(KUBELET_FILE, "cgroupDriver: systemd\n")
    assert node.survey().kubelet.setting is None


def test_a_pipe_in_place_of_a_file_is_not_waited_for(node):
    node.process(10, "kubelet", "--config=/pipe")
    os.mkfifo(node.root / "pipe")
    assert node.survey().kubelet.setting is None


def test_no_other_argument_leaves_proc(node):
    node.process(10, "kubelet", "--token=hunter2")
    node.process(11, "containerd", "--password", "hunter2")
    assert "hunter2" not in repr(node.survey())


def test_an_edit_is_seen_and_nothing_else_changes_a_survey(node):
    node.process(11, "containerd")
    node.write(CONTAINERD_FILE, 'imports = ["conf.d/*.toml"]\n' + containerd_toml(True))
    first = node.survey()
    assert [node.survey() for _ in range(40)] == [first] * 40
    node.write("/etc/containerd/conf.d/a.toml", containerd_toml(False))
    assert node.survey().runtime.setting == DriverSetting("cgroupfs", "/etc/containerd/conf.d/a.toml", V2_KEY)


@pytest.mark.parametrize(
    ("text", "driver", "key"),
    [
        (containerd_toml(True), "systemd", V2_KEY),
        (containerd_toml(False), "cgroupfs", V2_KEY),
        (containerd_toml(True, version=3), "systemd", V3_KEY),
        (containerd_toml(True, version=4), "systemd", V3_KEY),
        ("version = 2\n# SystemdCgroup = true\n", "cgroupfs", V2_KEY),
        (containerd_toml(True).replace("= true", '= "true"'), "cgroupfs", V2_KEY),
    ],
)
def test_what_every_release_of_containerd_agrees_on(node, text, driver, key):
    node.write(CONTAINERD_FILE, text)
    assert node.survey().runtime.setting == DriverSetting(driver, CONTAINERD_FILE, key)


def test_an_import_replaces_the_table_before_containerd_2_and_merges_from_then_on(node):
    node.process(11, "containerd")
    node.write(CONTAINERD_FILE, 'imports = ["/etc/containerd/a.toml"]\n' + containerd_toml(True))
    registry = '[plugins."io.containerd.grpc.v1.cri".registry]\nconfig_path = "/x"\n'
    node.write("/etc/containerd/a.toml", f'version = 2\nimports = ["config.toml"]\n{registry}')
    assert read_by(node, (1, 7)) == DriverSetting("cgroupfs", "/etc/containerd/a.toml", V2_KEY)
    assert read_by(node, (2, 1)) == DriverSetting("systemd", CONTAINERD_FILE, V2_KEY)
    assert node.survey().runtime.setting is None  # its release is unknown


RELEASES = [(1, 7, 24), (2, 0, 1), (2, 1, 9), (2, 2, 0), (2, 3, 4), (2, 9, 0), None]
OLD, NEW = (containerd_toml(True, version=version).partition("\n")[2] for version in (2, 3))
OLD_KATA = '[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.kata]\nruntime_type = "io.containerd.kata.v2"\n'


@pytest.mark.parametrize(
    ("text", "drivers"),
    [
        (OLD, "ccccs??"),
        (OLD.replace('"io.containerd.grpc.v1.cri"', "cri"), "scccs??"),
        (f"version = 2\n{NEW}", "csssss?"),
        (f"version = 2\n{NEW}{OLD_KATA}", "ccssss?"),
        (f"version = 3\n{OLD}", "?cccs??"),
        (f"version = 4\n{OLD}", "????ccc"),
    ],
)
def test_which_table_each_release_of_containerd_reads(node, text, drivers):
    """One letter for each release: systemd, cgroupfs or unknown."""
    node.write(CONTAINERD_FILE, text)

    def letter(release):
        try:
            return read_by(node, release).driver[0]
        except UnreadableError:
            return "?"

    assert "".join(map(letter, RELEASES)) == drivers


@pytest.mark.parametrize("release", RELEASES[1:])
def test_no_release_reads_conf_d_unless_it_is_imported(node, release):
    node.write(CONTAINERD_FILE, containerd_toml(False, version=3))
    node.write("/etc/containerd/conf.d/a.toml", containerd_toml(True, version=3))
    assert read_by(node, release).driver == "cgroupfs"


def test_each_handler_has_its_own_driver(node):
    cri = 'plugins."io.containerd.grpc.v1.cri".containerd'
    node.write(
        CONTAINERD_FILE,
        containerd_toml(True)
        + f'[{cri}]\ndefault_runtime_name = "nvidia"\n'
        + f'[{cri}.runtimes.nvidia]\nruntime_type = "io.containerd.runc.v2"\n'
        + f'[{cri}.runtimes.runsc]\nruntime_type = "io.containerd.runsc.v1"\n',
    )
    runtime = node.survey().runtime
    assert runtime.setting == DriverSetting("cgroupfs", CONTAINERD_FILE, V2_KEY.replace("runc", "nvidia"))
    assert runtime.handlers == {"runc": DriverSetting("systemd", CONTAINERD_FILE, V2_KEY)}


@pytest.mark.parametrize("text", [None, "[broken", 'disabled_plugins = ["cri"]', 'imports = ["/gone.toml"]'])
def test_an_unreadable_containerd_configuration_is_not_the_default_one(node, text):
    node.process(11, "containerd")
    if text:
        node.write(CONTAINERD_FILE, text)
    assert node.survey().runtime.setting is None


def test_containerd_without_a_file_uses_cgroupfs_if_we_have_its_view(node):
    node.process(11, "containerd")
    (node.root / "proc/11/root").symlink_to(node.root)
    assert node.survey().runtime.setting == DriverSetting("cgroupfs", CONTAINERD_FILE, V2_KEY)


def test_k3s_is_read_from_its_own_files_beside_another_containerd(node):
    etc = "/var/lib/rancher/k3s/agent/etc"
    node.process(9, "containerd")
    node.process(10, "k3s-server", "server")
    node.process(11, "containerd", parent=10)
    node.write(CONTAINERD_FILE, containerd_toml(False))
    node.write(f"{etc}/containerd/config.toml", containerd_toml(True, version=3))
    node.write(f"{etc}/kubelet.conf.d/00-k3s-defaults.conf", "cgroupDriver: systemd\n")
    survey = node.survey()
    assert (survey.kubelet.pid, survey.kubelet.setting.driver) == (10, "systemd")
    assert (survey.runtime.pid, survey.runtime.setting.driver) == (11, "systemd")
    assert survey.kubelet_policy == KubeletPolicy()  # --kubelet-arg may have set anything


def test_rke2_names_its_containerd_by_the_endpoint(node):
    file = "/var/lib/rancher/rke2/agent/etc/containerd/config.toml"
    node.process(9, "containerd")
    node.process(10, "kubelet", "--container-runtime-endpoint=unix:///run/k3s/containerd/containerd.sock")
    node.process(11, "containerd", "-c", file)
    node.write(CONTAINERD_FILE, containerd_toml(False))
    node.write(file, containerd_toml(True))
    assert node.survey().runtime.setting == DriverSetting("systemd", file, V2_KEY)


def test_crio_drop_ins(node):
    node.process(10, "kubelet", "--container-runtime-endpoint=unix:///var/run/crio/crio.sock")
    node.process(11, "crio")
    node.write("/etc/crio/crio.conf", "[crio.image]\n")
    assert node.survey().runtime.setting.driver == "systemd"
    node.write("/etc/crio/crio.conf.d/99-addon", '[crio.runtime]\ncgroup_manager = "cgroupfs"\n')
    expected = DriverSetting("cgroupfs", "/etc/crio/crio.conf.d/99-addon", "crio.runtime.cgroup_manager")
    assert node.survey().runtime.setting == expected


@pytest.mark.parametrize(
    ("flags", "options", "expected"),
    [
        ((), ["native.cgroupdriver=cgroupfs"], ("cgroupfs", "/etc/docker/daemon.json")),
        (("--exec-opt", "native.cgroupdriver=cgroupfs"), [], ("cgroupfs", None)),
        ((), [], ("systemd", "/etc/docker/daemon.json")),
    ],
)
def test_docker(node, flags, options, expected):
    node.process(1, "systemd")
    node.process(10, "kubelet", "--container-runtime-endpoint=unix:///run/cri-dockerd.sock")
    node.process(11, "dockerd", *flags)
    node.process(12, "containerd")
    node.write("/etc/docker/daemon.json", json.dumps({"exec-opts": options}))
    setting = node.survey().runtime.setting
    assert (setting.driver, setting.file) == expected


@pytest.mark.parametrize("name", SHAPES)
def test_each_distribution_is_read_as_its_daemons_read_it(node, monkeypatch, name):
    shape = SHAPES[name]
    monkeypatch.setattr(
        "cgwatch.kernel.survey.read_version", lambda *_: shape.release and ".".join(map(str, shape.release))
    )
    write_shape(node, shape)
    survey = node.survey()
    assert (survey.kubelet.setting.driver, survey.runtime.setting.driver) == shape.drivers
    assert survey.runtime.setting.file == shape.runtime_file


@pytest.mark.parametrize("name", SHAPES)
def test_where_the_release_is_unknown_no_distribution_is_misread(node, name):
    write_shape(node, SHAPES[name])
    setting = node.survey().runtime.setting
    assert setting is None or setting.driver == SHAPES[name].drivers[1]


@pytest.mark.parametrize("hidden", [f"{SNAP}/7394/args/kubelet", "/proc/10/comm"])
def test_a_bystanding_containerd_is_not_taken_for_that_of_a_kubelet_out_of_sight(node, hidden):
    write_shape(node, SHAPES["microk8s"])
    (node.root / hidden.lstrip("/")).unlink()
    runtime = node.survey().runtime
    assert runtime is None or runtime.setting.driver == "cgroupfs"

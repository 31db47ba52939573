"""Our reading of containerd's configuration against `containerd config dump`. Needs no cluster."""

import random
import tomllib

import pytest

from cgwatch.kernel.layout import find_layout
from cgwatch.kernel.survey.config_files import ConfigFiles, UnreadableError
from cgwatch.kernel.survey.containerd import read_containerd_config
from cgwatch.model.settings import Settings
from cgwatch.rules.platforms import parse_version
from tests.support.distributions import NEW, OLD, SHAPES, default, handler
from tests.support.node_files import NodeFiles
from tools.lab import debian, disk
from tools.lab.host import run

pytestmark = pytest.mark.slow  # what Debian's testing suite has changes without notice


@pytest.fixture(scope="module", params=["trixie", "forky"])
def containerd(request):
    """The command, on the guest's C library."""
    disk.build()
    libraries = disk.ROOT / "usr/lib/x86_64-linux-gnu"
    binary = debian.unpacked(request.param, "containerd") / "usr/bin/containerd"
    command = (libraries / "ld-linux-x86-64.so.2", "--library-path", libraries, binary)
    return command, parse_version(run(*command, "--version").stdout.split()[2])


def theirs(containerd, path):
    """The default handler's driver; None if containerd refuses the files or has no such handler."""
    command, release = containerd
    result = run(*command, "--config", path, "config", "dump", check=False)
    if result.returncode:
        return None
    plugin = "io.containerd.cri.v1.runtime" if release >= (2, 0) else "io.containerd.grpc.v1.cri"
    section = tomllib.loads(result.stdout)["plugins"][plugin]["containerd"]
    found = section["runtimes"].get(section["default_runtime_name"])
    return found and ("systemd" if found.get("options", {}).get("SystemdCgroup") else "cgroupfs")


def ours(containerd, node, path):
    files = ConfigFiles(find_layout(Settings(root="/", cgroup_root=str(node.root / "sys/fs/cgroup"))))
    try:
        setting = read_containerd_config(files, str(path), containerd[1], absent_is_empty=False).default
    except UnreadableError:
        return None
    return setting and setting.driver


def test_the_distributions(containerd, tmp_path):
    for name, shape in SHAPES.items():
        node = NodeFiles(tmp_path / name)
        for path, text in shape.files.items():
            node.write(path, text.replace('imports = ["/', f'imports = ["{node.root}/'))
        for path in (
            node.root / each.lstrip("/") for each in shape.files if each.endswith(".toml") and "host-" not in each
        ):
            expected = theirs(containerd, path)
            assert expected or containerd[1] < (2, 0), path  # some are written for containerd 2
            assert expected in (None, ours(containerd, node, path)), path


def random_file(rng):
    text = rng.choice(["", "version = 2\n", "version = 2\n", "version = 3\n"]) + "{imports}"
    # With both names of the old table in one file, containerd 2 picks one at random.
    for plugin in rng.sample([rng.choice([OLD, OLD, "plugins.cri"]), NEW], rng.choice([0, 1, 1, 2])):
        if rng.random() < 0.3:
            text += default(plugin, rng.choice(["runc", "gpu"]))
        for name in rng.sample(["runc", "gpu"], rng.randrange(3)):
            text += handler(
                plugin,
                name,
                **rng.choice([{}, {"SystemdCgroup": True}, {"SystemdCgroup": True}, {"SystemdCgroup": False}]),
            )
    return text


def test_random_files_and_imports(containerd, tmp_path):
    rng, compared = random.Random(1), 0
    for index in range(400):
        node = NodeFiles(tmp_path / str(index))
        texts = [random_file(rng) for _ in range(rng.randint(1, 3))]
        node.write("/config.toml", texts[0].format(imports='imports = ["conf.d/*.toml"]\n'))
        for number, text in enumerate(texts[1:]):
            node.write(f"/conf.d/{number}.toml", text.format(imports=""))
        if expected := theirs(containerd, node.root / "config.toml"):
            compared += 1
            assert ours(containerd, node, node.root / "config.toml") == expected, "\n--\n".join(texts)
    print(f"containerd {containerd[1]}: {compared} configurations agree")
    assert compared > 100

"""The script that krew puts on the PATH, when the Python behind it changes. A small wheel stands in for cgwatch's."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from tools.lab.host import REPO

WHEEL = {
    "plugin.py": "def main():\n    print('it ran')\n",
    "cgwatch-0.dist-info/METADATA": "Metadata-Version: 2.1\nName: cgwatch\nVersion: 0\n",
    "cgwatch-0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    "cgwatch-0.dist-info/entry_points.txt": "[console_scripts]\nkubectl-cgwatch = plugin:main\n",
    "cgwatch-0.dist-info/RECORD": "",
}


@pytest.fixture
def plugin(tmp_path):
    """Runs the wrapper with `python3` in the given folder of tmp_path, and nowhere else on the PATH."""
    shutil.copy(REPO / "release/kubectl-cgwatch", tmp_path)
    (tmp_path / "runtime.txt").touch()
    with zipfile.ZipFile(tmp_path / "cgwatch-0-py3-none-any.whl", "w") as wheel:
        for name, text in WHEEL.items():
            wheel.writestr(name, text)
    (tmp_path / "tools").mkdir()
    for tool in ("dirname", "readlink", "touch"):
        (tmp_path / "tools" / tool).symlink_to(shutil.which(tool))

    def run(python_folder):
        environment = os.environ | {"PATH": f"{tmp_path / python_folder}:{tmp_path / 'tools'}"}
        return subprocess.run([tmp_path / "kubectl-cgwatch"], env=environment, capture_output=True, text=True)

    return run


def install_python(folder):
    folder.mkdir()
    (folder / "python3").symlink_to(os.path.realpath(sys.executable))


def test_it_outlives_the_python_that_installed_it(plugin, tmp_path):
    install_python(tmp_path / "old")
    assert plugin("old").stdout == "it ran\n"

    shutil.rmtree(tmp_path / "old")
    without = plugin("old")
    assert without.stderr == "cgwatch: needs Python 3.11 or later on the PATH, as python3\n"
    assert without.returncode == 2

    install_python(tmp_path / "new")
    assert plugin("new").stdout == "it ran\n"
    assert plugin("new").stderr == "", "it installed itself once more"

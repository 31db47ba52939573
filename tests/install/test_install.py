"""The package as users get it: from a wheel, an sdist or git, and used away from the checkout."""

import hashlib
import json
import os
import sys
import zipfile

import pytest
import yaml

from cgwatch import __version__
from tests.support.clone import fresh_clone
from tools.lab.host import CACHE, REPO, run, stale
from tools.lab.tools import client, require


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    return fresh_clone(tmp_path_factory.mktemp("repository"))


@pytest.fixture(scope="module")
def sources(repository, tmp_path_factory):
    built = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", f"--outdir={built}", repository)
    ((wheel,), (sdist,)) = built.glob("*.whl"), built.glob("*.tar.gz")
    return {"wheel": wheel, "sdist": sdist, "git": f"git+file://{repository}"}


@pytest.fixture(scope="module")
def install(tmp_path_factory):
    """Installs into one environment, so that the dependencies are fetched once. Returns a way to run there."""
    venv = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", venv)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def use(program, *arguments, **options):
        return run(venv / "bin" / program, *arguments, cwd=venv, env=environment, **options)

    def install(source, **variables):
        use("pip", "uninstall", "--yes", "cgwatch")
        run(venv / "bin/pip", "install", "--no-cache-dir", source, env=environment | variables)
        return use

    return install


def test_the_wheel_is_abi3_and_whole(sources, repository):
    assert "-cp311-abi3-linux_" in sources["wheel"].name
    names = set(zipfile.ZipFile(sources["wheel"]).namelist())
    package = repository / "agent"
    tracked = run("git", "-C", package, "ls-files").stdout.splitlines()
    assert {*tracked, "cgwatch/_native.abi3.so"} == {name for name in names if name.startswith("cgwatch/")}
    assert any(name.endswith("licenses/LICENSE") for name in names)


@pytest.mark.parametrize(
    "source", ["wheel", *(pytest.param(name, marks=pytest.mark.slow) for name in ("sdist", "git"))]
)
def test_the_demo_runs(sources, install, source):
    use = install(sources[source])
    use("python", "-c", "import cgwatch._native")
    assert "CPUThrottled" in use("cgwatch", "demo").stdout


def test_a_laptop_needs_no_compiler(sources, install):
    use = install(sources["sdist"], CGWATCH_NO_NATIVE="1", CC="false")
    assert use("python", "-c", "import cgwatch._native", check=False).returncode == 1
    assert "explain" in use("kubectl-cgwatch", "--help").stdout
    recording = REPO / "agent/cgwatch/demo/node.cgw"
    replay = use("cgwatch", "check", "--from", recording, check=False)
    assert replay.returncode == 1, replay.stderr
    assert "CPUThrottled" in replay.stdout


def test_the_workflow_passes_actionlint():
    with stale("linters", "actionlint shellcheck") as needed:
        if needed:
            require("micromamba")
            run("micromamba", "create", "-yq", "-p", CACHE / "linters", "-c", "conda-forge", "actionlint", "shellcheck")
    shellcheck = CACHE / "linters/bin/shellcheck"
    run(CACHE / "linters/bin/actionlint", f"-shellcheck={shellcheck}", *(REPO / ".github/workflows").iterdir())
    run(shellcheck, REPO / "release/build", REPO / "release/kubectl-cgwatch", REPO / ".ci/run")


@pytest.mark.slow
def test_the_release_but_for_the_image_which_the_lab_builds(repository, install, tmp_path):
    run("make", "-C", repository, "release", "PARTS=wheels chart krew sbom", f"HELM={client('helm')}", timeout=900)
    dist = repository / "dist"
    run("sha256sum", "--check", "SHA256SUMS", cwd=dist)
    (wheel,) = dist.glob("*manylinux*.whl")
    install(wheel)("python", "-c", "import cgwatch.kernel.native")
    assert "kind: DaemonSet" in run(client("helm"), "template", dist / f"cgwatch-{__version__}.tgz").stdout

    sbom = json.loads((dist / f"cgwatch-{__version__}.cdx.json").read_text())
    assert sbom["metadata"]["component"]["version"] == __version__
    assert "httpx2" in [each["name"] for each in sbom["components"]]

    (platform,) = yaml.safe_load((dist / "cgwatch.yaml").read_text())["spec"]["platforms"]
    archive = dist / platform["uri"].rpartition("/")[2]
    assert hashlib.sha256(archive.read_bytes()).hexdigest() == platform["sha256"]
    run("tar", "-xf", archive, "-C", tmp_path)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/kubectl-cgwatch").symlink_to(tmp_path / platform["bin"])  # as krew does
    assert "explain" in run(tmp_path / "bin/kubectl-cgwatch", "--help", timeout=600).stdout
    assert run(tmp_path / "bin/kubectl-cgwatch", "--help").stderr == ""

"""An API server that says no gives one line that names the cause."""

import json
import sys

import pytest


@pytest.fixture(scope="module")
def powerless(control_plane):
    return control_plane.token_kubeconfig(control_plane.create_namespace("nobody").name, "default")


def complaint(control_plane, kubeconfig, *command):
    result = control_plane.run(sys.executable, "-m", "cgwatch", *command, f"--kubeconfig={kubeconfig}", check=False)
    assert result.returncode == 2
    (line,) = result.stderr.splitlines()
    return line


@pytest.mark.parametrize(
    ("command", "refused"),
    [(("check", "--node-name=a"), "pods"), (("top", "--once", "--node-name=a"), "pods"), (("undo",), "nobody")],
)
def test_a_missing_right_is_named(control_plane, powerless, command, refused):
    line = complaint(control_plane, powerless, *command)
    assert "system:serviceaccount:nobody:default" in line
    assert refused in line


def test_a_bad_token_is_named(control_plane, powerless, tmp_path):
    config = json.loads(powerless.read_text())
    config["users"][0]["user"]["token"] = "expired"
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    assert "Unauthorized" in complaint(control_plane, tmp_path / "kubeconfig", "check", "--node-name=a")

"""`report` and `record` never replace a good file with half of one."""

import resource
import signal
import subprocess
from pathlib import Path

import pytest

from tools.support.real_node import CGWATCH

RECORDING = Path(__file__).parents[2] / "fixtures/recordings/noisy.cgw"


def with_little_room():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))


@pytest.mark.parametrize("command", [["report"], ["record", "--force"]], ids=lambda each: each[0])
def test_a_write_that_fails_leaves_the_old_file(tmp_path, command):
    (path := tmp_path / "out").write_text("<!doctype html> the good one")
    result = subprocess.run(
        [*CGWATCH, *command, path, "--from", RECORDING], capture_output=True, text=True, preexec_fn=with_little_room
    )
    assert (result.returncode, result.stderr) == (2, "cgwatch: File too large\n")
    assert path.read_text() == "<!doctype html> the good one"
    assert list(tmp_path.iterdir()) == [path]


def test_a_replaced_file_keeps_its_mode_and_the_link_to_it(tmp_path, cgwatch):
    (path := tmp_path / "page.html").write_text("<!doctype html>")
    path.chmod(0o640)
    (link := tmp_path / "latest.html").symlink_to(path)
    cgwatch("report", link, "--from", RECORDING)
    assert link.is_symlink()
    assert "cgwatch report" in path.read_text()
    assert path.stat().st_mode & 0o777 == 0o640

import functools
import json
import os
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

from cgwatch.api.schema import DOCUMENTS
from cgwatch.cli.main import main
from tools.support.documents import schema_faults

# Seeded, and with no clock in the verdict.
settings.register_profile("steady", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("steady")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI has root and a lab, so a skip there is a test that was lost."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"skipped in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def capture(tmp_path_factory):
    """`capture("resize-faults")` is a directory with that node's `root/`, `pods.json` and `node.json`."""

    @functools.cache
    def unpack(name):
        directory = tmp_path_factory.mktemp(name)
        with tarfile.open(Path(__file__).parent / "fixtures/captures" / f"{name}.tar.xz") as archive:
            archive.extractall(directory, filter="data")
        return directory

    return unpack


@pytest.fixture
def cgwatch(capsys):
    """`cgwatch("check", ...)` runs a command in this process, and gives its `status`, `out` and `err`.

    Whatever it prints with `-o json` must fit its schema.
    """

    def run(*args):
        status = main([str(arg) for arg in args])
        out, err = capsys.readouterr()
        if args and args[0] in DOCUMENTS and {"json", "json-summary"} & set(args):
            assert not schema_faults(args[0], json.loads(out))
        return SimpleNamespace(status=status, out=out, err=err)

    return run

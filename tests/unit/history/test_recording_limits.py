"""A recording past a limit is refused in one line."""

import gzip
import os

import pytest

from tests.unit.history.night import FORMATS

HEADER, FIRST_FRAME = gzip.decompress((FORMATS / "version-1.cgw").read_bytes()).split(b"\n")[:2]


@pytest.mark.parametrize("is_compressed", [False, True])
def test_a_line_of_two_gigabytes(cgwatch, tmp_path, is_compressed):
    path, start = tmp_path / "long.cgw", HEADER + b'\n{"padding":"'
    if is_compressed:
        path.write_bytes(gzip.compress(start) + gzip.compress(b"a" * (1 << 20)) * 2048)
    else:
        path.write_bytes(start)
        os.truncate(path, 2 << 30)
    result = cgwatch("check", "--from", path)
    assert result.err.endswith("(a line is longer than the limit of 64Mi) before its first frame\n")
    assert result.status == 2


@pytest.mark.parametrize("line", [HEADER, FIRST_FRAME], ids=["header", "frame"])
def test_a_line_that_is_nested_deeply(cgwatch, tmp_path, line):
    nested = b'{"extra":' + b"[" * 100_000 + b"]" * 100_000 + b"," + line[1:]
    (path := tmp_path / "deep.cgw").write_bytes((HEADER + b"\n" + FIRST_FRAME).replace(line, nested))
    result = cgwatch("check", "--from", path)
    assert "nested too deeply" in result.err or "not a recording" in result.err
    assert result.err.count("\n") == 1
    assert result.status == 2

"""The C parsers under libFuzzer, ASan and UBSan. FUZZ_RUNS sets how long."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.oracle import FILES

HERE = Path(__file__).parent
NATIVE = HERE.parents[2] / "native"
SEEDS = [b"max 100000\n", b"0-3,8\n", b"some avg10=0.00 total=18446744073709551615\n", b"1," * 600, b"9" * 17000]
SEEDS += [b"8:0 rbytes=1 wbytes=2 rios=3 wios=4 rbps=max wbps=1 riops=2 wiops=3\n" * 10]


@pytest.mark.skipif(not shutil.which("clang"), reason="needs clang and its runtime libraries")
def test_no_input_breaks_the_parsers(tmp_path):
    fuzzer, corpus, dictionary = tmp_path / "fuzzer", tmp_path / "corpus", tmp_path / "keys"
    sanitizers = ["-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all"]
    sources = [HERE / "parse.c", NATIVE / "parse.c", NATIVE / "files.c"]
    subprocess.run(["clang", "-g", "-O1", *sanitizers, f"-I{NATIVE}", *sources, "-o", fuzzer], check=True)
    corpus.mkdir()
    for file in range(64):
        for number, seed in enumerate(SEEDS):
            (corpus / f"{file}-{number}").write_bytes(bytes([file]) + seed)
    keys = {key for files in FILES.values() for fields in files.values() if isinstance(fields, dict) for key in fields}
    dictionary.write_text("".join(f'"{key} "\n' for key in sorted(keys)))

    runs = os.environ.get("FUZZ_RUNS", "100000")
    options = [f"-runs={runs}", "-seed=1", "-max_len=20000", f"-dict={dictionary}", f"-artifact_prefix={tmp_path}/"]
    result = subprocess.run([fuzzer, *options, corpus], capture_output=True, text=True, errors="replace")

    assert result.returncode == 0, result.stderr[-4000:]
    assert f"Done {runs} runs" in result.stderr

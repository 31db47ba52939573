"""What each runtime and version makes of its limits."""

import pytest

from cgwatch.model.process import Inspection, Process, least_busy_cores
from cgwatch.rules import heaps, runtimes

MIB = 1 << 20


def process(runtime, version=None, pid=1, privileged=True, **fields):
    return Process(pid, 0.0, "app", 1, runtime=runtime, version=version, privileged=privileged, **fields)


def inspection(*processes, privileged=True):
    return Inspection(1, 1.0, processes, privileged)


def prefork(runtime, count, **fields):
    workers = (process(runtime, pid=2 + n, parent_pid=1, role="worker", **fields) for n in range(count))
    return inspection(process(runtime, role="master", **fields), *workers)


@pytest.mark.parametrize(
    ("runtime", "blind", "aware", "undecided"),
    [
        ("jvm", "7 8.0.362 11.0.15 14.0.2", "8.0.372 11.0.16 15 17.0.1 21", "8 11"),
        ("node", "16.20.2 18.20.0 20.2.0", "20.3.0 22", "20"),
        ("go", "1.19.8 1.24.9", "1.25 1.26.3", "1"),
        ("dotnet", "3.1.32", "5.0.0 10.0.12", "preview"),
    ],
)
def test_which_versions_see_v2_limits(runtime, blind, aware, undecided):
    for versions, expected in ((blind.split(), False), (aware.split(), True), ([None, *undecided.split()], None)):
        assert {runtimes.sees_v2_limits(process(runtime, version)) for version in versions} == {expected}


@pytest.mark.parametrize(
    ("candidate", "expected"),
    [
        (process("go", "1.25"), True),
        (process("go", "1.25", privileged=False), None),
        (process("go", "1.25", sizing={"GOMAXPROCS": "2"}), False),
        (process("go", "1.25", sizing={"containermaxprocs": "0"}), False),
        (process("go", "1.25", sizing={"automaxprocs": "1"}), False),
        (process("go", "1.24"), False),
        (process("jvm", "21"), False),
        (process(None), None),
    ],
)
def test_only_an_unpinned_new_go_follows_a_cpu_change(candidate, expected):
    assert runtimes.follows_cpu_changes(candidate) is expected


@pytest.mark.parametrize(
    ("candidate", "cgroup_version", "words"),
    [
        (process("jvm", "11.0.2"), 2, "does not read"),
        (process("jvm", "11.0.2"), 1, None),
        (process("jvm", "21"), 2, "at its start"),
        (process("jvm"), 2, None),
        (process("python"), 1, "does not read"),
        (process("go", "1.25"), 2, "follows a change"),
        (process("go", "1.25", sizing={"GOMAXPROCS": "2"}), 2, "is fixed"),
    ],
)
def test_what_is_said_of_a_runtimes_awareness(candidate, cgroup_version, words):
    said = runtimes.awareness(candidate, cgroup_version)
    assert said is None if words is None else words in said


def test_descriptions():
    assert runtimes.describe(process("jvm", "8.0.372")) == "JVM 8u372"
    assert runtimes.describe(process("nginx", server="nginx")) == "nginx"
    assert runtimes.describe(process(None)) == "app"
    python = process("python", "3.14", server="gunicorn", free_threaded=True)
    assert runtimes.describe(python) == "CPython 3.14 (free-threaded, gunicorn)"


def test_the_gil():
    assert runtimes.holds_gil(process("python", free_threaded=False)) is True
    assert runtimes.holds_gil(process("python", free_threaded=True)) is False
    assert runtimes.holds_gil(process("python", free_threaded=True, sizing={"PYTHON_GIL": "1"})) is True
    assert runtimes.holds_gil(process("python")) is None


@pytest.mark.parametrize(
    ("candidate", "expected"),
    [
        (process("jvm"), "-XX:ActiveProcessorCount=3"),
        (process("go"), "GOMAXPROCS=3"),
        (process("dotnet"), "DOTNET_PROCESSOR_COUNT=3"),
        (process("python", pools=("openblas",)), "OMP_NUM_THREADS=2"),
        (process(None, pools=("mkl",), sizing={"MKL_NUM_THREADS": "8"}), "OMP_NUM_THREADS=2 MKL_NUM_THREADS=2"),
        (process("python", privileged=False), "OMP_NUM_THREADS=2 OPENBLAS_NUM_THREADS=2 MKL_NUM_THREADS=2"),
        (process("python", "3.14", pools=(), free_threaded=True), "PYTHON_CPU_COUNT=3"),
        (process("python", "3.11", pools=()), None),
        (process(None, privileged=False), None),
    ],
)
def test_the_thread_setting_for_two_and_a_half_cores(candidate, expected):
    knob = runtimes.thread_setting(candidate, 2.5)
    assert (knob and knob.text) == expected


@pytest.mark.parametrize(
    ("runtime", "server", "sizing", "expected"),
    [
        ("python", "gunicorn", {}, "--workers 1"),
        ("python", "gunicorn", {"WEB_CONCURRENCY": "4"}, "WEB_CONCURRENCY=1"),
        ("python", "gunicorn", {"WEB_CONCURRENCY": "9", "--workers": "4"}, "--workers 1"),
        ("python", "celery", {"WEB_CONCURRENCY": "4"}, "--concurrency 1"),
        ("nginx", "nginx", {}, "worker_processes 1;"),
    ],
)
def test_the_worker_setting_is_the_one_that_would_be_obeyed(runtime, server, sizing, expected):
    knob = runtimes.worker_setting(prefork(runtime, 4, server=server, sizing=sizing), 0.5)
    assert (knob.text, knob.current) == (expected, 4)


def test_only_unpinned_pools_would_size_themselves_to_the_node():
    pinned = (
        process("go", sizing={"GOMAXPROCS": "2"}),
        process("python", pools=("mkl",), sizing={"OMP_NUM_THREADS": "1"}),
    )
    free = (process("go"), process("go"), process("python", pools=("openblas",)))

    assert runtimes.node_sized_pools(inspection(*pinned)) == []
    assert runtimes.node_sized_pools(inspection(*free)) == ["Go's GOMAXPROCS", "OpenBLAS's threads"]


@pytest.mark.parametrize(
    ("candidate", "expected"),
    [
        (process("jvm", heap_cap_bytes=99 * MIB), (99 * MIB, "measured", None)),
        (process("jvm", sizing={"-Xmx": "2G"}, privileged=False), (2048 * MIB, "set", "-Xmx2G")),
        (process("jvm", sizing={"-XX:MaxRAMPercentage": "75.0"}, privileged=False), (768 * MIB, "derived", None)),
        (process("jvm"), (256 * MIB, "derived", None)),
        (process("jvm", privileged=False), None),  # JAVA_TOOL_OPTIONS may hold anything
        (process("jvm", "11.0.2"), None),
        (process("go", sizing={"GOMEMLIMIT": "900MiB"}), (900 * MIB, "set", "GOMEMLIMIT=900MiB")),
        (process("go", sizing={"GOMEMLIMIT": "4096B"}), (4096, "set", "GOMEMLIMIT=4096B")),
        (process("go"), None),
        (process("node", sizing={"--max-old-space-size": "300"}), (300 * MIB, "set", "--max-old-space-size=300")),
        (process("dotnet", sizing={"DOTNET_GCHeapHardLimit": "100000"}), (MIB, "set", "DOTNET_GCHeapHardLimit=100000")),
        (process("python"), None),
    ],
)
def test_the_heap_cap_under_a_gibibyte(candidate, expected):
    assert heaps.heap_cap(candidate, 1024 * MIB) == expected


@pytest.mark.parametrize(
    ("cores", "busy"),
    [
        ([0.04] * 192, 192),
        ([0.5] + [0.02] * 100, 101),
        ([0.85] + [0.0015] * 100, 1),
        ([0.24, 0.26, 0.2, 0.3, 0.001], 4),
        ([0.0001] * 3, 0),
        ([], 0),
    ],
)
def test_who_did_a_real_share_of_the_work(cores, busy):
    assert sum(each >= least_busy_cores(cores) for each in cores) == busy


def test_an_idle_runtime_does_not_hide_the_program_that_works():
    idle, shell, busy = process("python", cpu_cores=0.0), process(None, cpu_cores=0.0), process(None, cpu_cores=1.0)

    assert runtimes.main_process(inspection(busy, idle)) is busy
    assert runtimes.main_process(inspection(shell, idle)) is idle
    assert runtimes.main_process(inspection()) is None


def test_what_inspection_would_add_is_said_only_without_it():
    assert "GOMAXPROCS" in runtimes.inspection_would_add(inspection(process("go"), privileged=False))
    assert runtimes.inspection_would_add(inspection(process("go"))) is None

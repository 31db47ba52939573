"""Inspection of a plain copy, where a test can lay out any process."""

import os
import struct

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cgwatch.kernel.layout import Layout
from cgwatch.kernel.processes import MAX_DESCRIBED, elf, inspect_cgroups
from cgwatch.kernel.processes.members import MAX_CGROUPS
from cgwatch.kernel.processes.perfdata import parse_perfdata
from cgwatch.kernel.processes.procfs import MAX_LIST_BYTES
from cgwatch.rules.runtimes import describe

BOOT_S = 1_700_000_000
LIBJVM = "/opt/java/lib/server/libjvm.so"
COUNTERS = "/tmp/hsperfdata_app/1"


class Copy:
    def __init__(self, root):
        self.root, self.proc, self.cgroup = root, root / "proc", root / "cgroup"
        self.proc.mkdir()
        self.cgroup.mkdir()
        (self.proc / "stat").write_text(f"btime {BOOT_S}\n")

    def add(self, pid, name, *arguments, parent=1, threads=(), caught=0, exe=None, maps=(), environment=()):
        directory = self.proc / str(pid)
        for index, thread in enumerate(threads):
            (directory / f"task/{index}").mkdir(parents=True)
            (directory / f"task/{index}/comm").write_text(f"{thread}\n")
        files = {
            "comm": f"{name}\n",
            "stat": f"{pid} ({name}) S {parent}{' 0' * 17} 500{' 0' * 30}\n",
            "status": f"Tgid:\t{pid}\nThreads:\t{len(threads) or 1}\nSigCgt:\t{caught:016x}\n",
            "cmdline": "".join(f"{word}\0" for word in arguments),
        }
        (directory / "root").mkdir(parents=True)
        if exe:
            (directory / "exe").symlink_to(exe)
            files["maps"] = "".join(f"1000-2000 r--p 00000000 08:01 7    {path}\n" for path in maps)
            files["environ"] = "".join(f"{pair}\0" for pair in environment)
            files["mountinfo"] = "1 0 0:1 / / rw - overlay overlay rw\n"
        for file, text in files.items():
            (directory / file).write_bytes(os.fsencode(text))
        with (self.cgroup / "cgroup.procs").open("a") as members:
            members.write(f"{pid}\n")
        return directory

    def inspect(self):
        (inspection,) = inspect_cgroups(Layout(self.root, self.proc, False, self.cgroup, {}), {7: self.cgroup})
        return inspection


@pytest.fixture
def copy(tmp_path):
    return Copy(tmp_path)


def test_a_copy_has_start_times_and_no_rates(copy):
    copy.add(10, "sleep", "sleep", "5")

    inspection = copy.inspect()

    (process,) = inspection.processes
    assert (inspection.span_s, inspection.privileged, inspection.truncated) == (0.0, False, False)
    assert (process.name, process.started_wall_s, process.runtime) == ("sleep", BOOT_S + 5, None)
    assert (process.cpu_cores, process.busy_threads, process.run_delay_cores, process.pools) == (None,) * 4


@pytest.mark.parametrize(
    ("words", "facts", "expected"),
    [
        (["java", "/usr/lib/jvm/java-17-openjdk-amd64/bin/java"], {}, "JVM 17"),
        (["java", "/opt/jdk1.8.0_292/jre/bin/java"], {}, "JVM 8u292"),
        (["java", "/usr/lib/jvm/java-1.8.0-openjdk-1.8.0.312.b07/bin/java"], {}, "JVM 8u312"),
        (["java", "/opt/jdk8u362-b09/bin/java"], {}, "JVM 8u362"),
        (["java", "/opt/jdk-11.0.15+10/bin/java"], {}, "JVM 11.0.15"),
        (["jsvc", "jsvc.exec"], {"threads": ["VM Thread"]}, "JVM"),
        (["next-server", "next-server (v14)"], {"threads": ["next-server", "node"]}, "Node.js"),
        (["node_exporter", "/bin/node_exporter"], {"caught": 0xFFFFFFFD7FC1FEFF}, "Go"),
        (["bash", "bash"], {"caught": 0x4B813EFB}, "bash"),
        (["Shop.Api", "./Shop.Api"], {"threads": [".NET Finalizer"]}, ".NET"),
        (["dotnet"], {"exe": "/dotnet", "maps": ["/Microsoft.NETCore.App/8.0.4/libcoreclr.so"]}, ".NET 8.0.4"),
        (["uvicorn", "/usr/bin/python3.12", "/usr/bin/uvicorn"], {}, "CPython 3.12 (uvicorn)"),
        (["python", "python", "-m", "celery", "worker"], {}, "CPython (celery)"),
        (["gunicorn: worke", "gunicorn: worker [app]"], {}, "CPython (gunicorn)"),
        (["[celeryd: celer", "[celeryd: celery@a:ForkPoolWorker-1]"], {}, "CPython (celery)"),
        (["python3.13t", "python3.13t"], {}, "CPython 3.13 (free-threaded)"),
        (
            ["app"],
            {"exe": "/app", "maps": ["/x/_ssl.cpython-314t-x86_64-linux-gnu.so"]},
            "CPython 3.14 (free-threaded)",
        ),
        (["uwsgi", "uwsgi", "--ini"], {"exe": "/uwsgi", "maps": ["/lib/libpython3.9.so.1.0"]}, "CPython 3.9 (uwsgi)"),
        (["tini", "tini", "--", "python", "gunicorn"], {}, "tini"),
    ],
)
def test_recognition(copy, words, facts, expected):
    copy.add(10, *words, **facts)
    assert describe(copy.inspect().processes[0]) == expected


def test_workers_are_the_children_that_run_their_parents_program(copy):
    copy.add(10, "python", "python", "app.py")
    copy.add(11, "python", "python", "app.py", parent=10)
    copy.add(12, "python", "python", "-c", "spawn_main()", "--multiprocessing-fork", parent=10)
    copy.add(13, "python", "python", "-c", "from multiprocessing.resource_tracker import main", parent=10)
    copy.add(20, "nginx", "nginx: master process nginx")
    copy.add(21, "nginx", "nginx: worker process", parent=20)
    copy.add(22, "nginx", "nginx: cache manager process", parent=20)
    copy.add(23, "nginx", "nginx: worker process is shutting down", parent=20)

    roles = [process.role for process in copy.inspect().processes]

    assert roles == ["master", "worker", "worker", None, "master", "worker", None, None]


def test_a_hostile_name_is_one_printable_line(copy):
    copy.add(10, os.fsdecode(b"a) S\n\x1b[2J\xff"))
    assert [process.name for process in copy.inspect().processes] == ["a) S\\n\\x1b[2J\\xff"]


def test_a_value_that_was_cut_is_not_taken_for_a_shorter_one(copy):
    padding = "A=" + "x" * (MAX_LIST_BYTES - len("A=\0OMP_NUM_THREADS=1"))
    copy.add(10, "app", exe="/app", environment=[padding, "OMP_NUM_THREADS=128"])

    (process,) = copy.inspect().processes

    assert (process.sizing, process.privileged) == ({}, False)


@pytest.mark.parametrize("remains", [["", "", "HOME=/"], ["ker process", "HOME=/"]])
def test_an_environment_under_a_title_is_not_taken_for_all_of_it(copy, remains):
    copy.add(10, "app", exe="/app", environment=remains)
    copy.add(11, "app", exe="/app", environment=["HOME=/"])
    assert [process.privileged for process in copy.inspect().processes] == [False, True]


def test_processes_that_are_gone_foreign_or_cut_short_are_left_out(copy):
    copy.add(10, "whole")
    (copy.add(11, "cut") / "stat").write_text("11 (cut) S")
    (copy.cgroup / "cgroup.procs").write_text("0\n10\n11\n12\nnonsense\n")
    assert [process.name for process in copy.inspect().processes] == ["whole"]


def test_a_threaded_cgroup_is_read_through_its_threads(copy):
    copy.add(10, "app")
    (copy.add(11, "thread") / "status").write_text("Tgid:\t10\n")
    (copy.cgroup / "cgroup.procs").unlink()
    (copy.cgroup / "cgroup.threads").write_text("11\n")
    assert [process.pid for process in copy.inspect().processes] == [10]


def test_floods_are_cut_short_and_say_so(copy):
    copy.add(10, "app")
    for index in range(MAX_CGROUPS):
        (copy.cgroup / str(index)).mkdir()
    assert (copy.inspect().truncated, len(copy.inspect().processes)) == (True, 1)

    (copy.cgroup / "0").rmdir()
    assert not copy.inspect().truncated
    for pid in range(100, 100 + MAX_DESCRIBED):
        copy.add(pid, "app")
    flooded = copy.inspect()
    assert (flooded.truncated, len(flooded.processes), flooded.process_count) == (
        True,
        MAX_DESCRIBED,
        MAX_DESCRIBED + 1,
    )


def perfdata(**values):
    entries = b""
    for name, value in values.items():
        is_text = isinstance(value, str)
        data = value.encode().ljust(64, b"\0") if is_text else struct.pack("<q", value)
        head = struct.pack("<IIIc3xI", 84 + len(data), 20, len(data) * is_text, b"B" if is_text else b"J", 84)
        entries += head + name.encode().ljust(64, b"\0") + data
    return b"\xca\xfe\xc0\xc0\x01".ljust(24, b"\0") + struct.pack("<II", 32, len(values)) + entries


HEAP = perfdata(**{"sun.gc.generation.1.maxCapacity": 1 << 30, "java.rt.vmArgs": "-Dpassword=hunter2 -Xmx1g"})


@pytest.fixture
def counters(copy):
    """The file of a JVM's counters, which its container may replace with anything."""
    path = copy.add(10, "java", "java", exe="/opt/java/bin/java", maps=[LIBJVM, COUNTERS]) / f"root{COUNTERS}"
    path.parent.mkdir(parents=True)
    path.write_bytes(HEAP)
    return path


def test_a_jvms_counters_give_its_heap_and_only_listed_flags(copy, counters):
    (process,) = copy.inspect().processes
    assert (process.heap_cap_bytes, process.sizing) == (1 << 30, {"-Xmx": "1g"})
    assert b"hunter2" not in msgspec.json.encode(process)


@pytest.mark.parametrize("trap", ["fifo", "link", "linked directory", "directory", "remote filesystem"])
def test_what_is_not_a_plain_local_file_is_not_read(copy, counters, trap):
    outside = copy.root / "outside"
    if trap == "linked directory":
        counters.parent.rename(outside)
        counters.parent.symlink_to(outside)
    elif trap == "remote filesystem":
        (copy.proc / "10/mountinfo").write_text("1 0 0:1 / / rw - ext4 a rw\n2 1 0:2 / /tmp rw - fuse.s3fs a rw\n")
    else:
        counters.rename(outside)
        {"fifo": os.mkfifo, "link": lambda path: path.symlink_to(outside), "directory": os.mkdir}[trap](counters)
    descriptors = len(os.listdir("/proc/self/fd"))

    (process,) = copy.inspect().processes

    assert (process.runtime, process.heap_cap_bytes) == ("jvm", None)
    assert len(os.listdir("/proc/self/fd")) <= descriptors


def damaged(content):
    def apply(edits, length):
        result = bytearray(content)
        for offset, value in edits:
            result[offset : offset + 4] = value
        return bytes(result[:length])

    values = st.sampled_from([b"\0" * 4, b"\xff" * 4, b"\1\0\0\0"]) | st.binary(min_size=4, max_size=4)
    edits = st.lists(st.tuples(st.integers(0, len(content) // 4 - 1).map(lambda word: word * 4), values), max_size=6)
    return st.builds(apply, edits, st.none() | st.integers(0, len(content)))


@given(damaged(HEAP))
def test_damaged_counters_give_a_plausible_heap_or_none(content):
    data = parse_perfdata(content)
    assert data is None or data.heap_cap_bytes is None or 0 < data.heap_cap_bytes < 1 << 50


def go_program(info):
    names = b"\0.go.buildinfo\0\0"
    sections = struct.pack("<I20xQQ24x", 0, 192, len(names)) + struct.pack("<I20xQQ24x", 1, 208, 32 + len(info))
    header = b"\x7fELF\x02\x01".ljust(0x28, b"\0") + struct.pack("<Q10xHHH", 64, 64, 2, 0)
    return header + sections + names + b"\xff Go buildinf:\x08\x02".ljust(32, b"\0") + info


GO = go_program(b"\x08go1.25.1\ndep\tgo.uber.org/automaxprocs\tv1\nbuild\tDefaultGODEBUG=containermaxprocs=0,x=1\n")


def test_a_go_programs_build_is_read_and_its_environment_overrides_it(copy):
    (copy.add(10, "app", exe="/app") / "root/app").write_bytes(GO)
    (copy.add(11, "app", exe="/app", environment=["GODEBUG=containermaxprocs=1"]) / "root/app").write_bytes(GO)

    built, overridden = copy.inspect().processes

    assert (describe(built), built.sizing) == ("Go 1.25.1", {"containermaxprocs": "0", "automaxprocs": "1"})
    assert overridden.sizing["containermaxprocs"] == "1"


@given(damaged(GO))
def test_a_damaged_executable_gives_a_plausible_version_or_none(content):
    with open(os.memfd_create("program"), "wb", buffering=0) as file:
        file.write(content)
        build = elf.read_go_build(file.fileno())
    assert build is None or build.version is None or build.version.replace(".", "").isdigit()

"""Real programs in real cgroups, seen as root and with the default privilege."""

import gzip
import os
import re
import shutil
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection

import msgspec
import pytest

from cgwatch.kernel.processes import inspect_cgroups
from cgwatch.kernel.processes.usage import MAX_THREADS
from cgwatch.model.process import Process
from cgwatch.rules import heaps, runtimes
from tools.support.agent import AgentProcess, get
from tools.support.pods import container, pod
from tools.support.real_node import CGWATCH, SPIN
from tools.support.waiting import wait_for

MIB = 1 << 20
NOBODY = 65534
SECRET = "hunter2"
PYTHON = "{}.{}".format(*sys.version_info)
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def program(name):
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") or pytest.skip(f"needs {name}")


def version_of(*command):
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return re.search(r"[0-9]+\.[0-9]+\.[0-9]+", done.stdout + done.stderr)[0]


class Box:
    """One container."""

    def __init__(self, node):
        self.node = node
        node.add(pod("box", container(cpu=(1000, None))))
        self.directory = node.layout.directory(node.path("box"))

    def start(self, *command, says_ready=False, **variables):
        options = QUIET | ({"stdout": subprocess.PIPE} if says_ready else {})
        process = self.node.start("box", [str(word) for word in command], env=os.environ | variables, **options)
        if says_ready:
            with process.stdout:
                assert process.stdout.readline()
        return process

    def limit(self, millicores):
        self.node.cgroups.set_quota(self.node.path("box"), millicores)

    def inspect(self, user=0, span_s=0.0):
        os.seteuid(user)
        try:
            return inspect_cgroups(self.node.layout, {1: self.directory}, span_s)[0]
        finally:
            os.seteuid(0)

    def until(self, what, holds, **how):
        return wait_for(lambda: holds(found := self.inspect(**how)) and found, what, timeout_s=120)

    def both_ways(self):
        """Its main process with the default privilege, and as root."""
        plain, full = self.inspect(NOBODY), self.inspect()
        assert (plain.privileged, full.privileged) == (False, True)
        return runtimes.main_process(plain), runtimes.main_process(full)


@pytest.fixture
def box(node):
    return Box(node)


def python(script):
    return sys.executable, "-uc", script


def test_cpu_and_run_delay_add_up_for_a_throttled_spinner(box):
    box.limit(100)
    spinner = box.start(*SPIN)
    box.start("sleep", "600")

    def adds_up(inspection):
        busy = inspection.busy_processes
        return [each.pid for each in busy] == [spinner.pid] and 0.8 < busy[0].cpu_cores + busy[0].run_delay_cores < 1.2

    busiest = box.until("a spinner that runs or waits all the time", adds_up, user=NOBODY, span_s=1.0).processes[0]

    assert (busiest.pid, busiest.busy_threads) == (spinner.pid, 1)
    assert 0 < busiest.cpu_cores < 0.2


THREADS = """
import hashlib, threading, time
def work():
    while True: hashlib.sha256(bytes(1 << 20))
threading.stack_size(1 << 17)  # the least that arm64 takes
for target in [threading.Event().wait] * {idle} + [work] * {busy}: threading.Thread(target=target).start()
print()
"""


def test_threads_that_only_exist_are_not_busy(box):
    box.start(*python(THREADS.format(idle=30, busy=3)), says_ready=True)
    box.limit(300)

    found = box.until("three busy threads", lambda each: each.processes[0].busy_threads == 3, user=NOBODY, span_s=1.0)

    assert found.processes[0].thread_count == 34


@pytest.mark.parametrize(("work", "takes_turns"), [("pass", True), ("hashlib.sha256(bytes(1 << 20))", False)])
def test_threads_that_wait_for_the_gil_sleep_far_more_often_than_a_pool(box, work, takes_turns):
    script = THREADS.replace("hashlib.sha256(bytes(1 << 20))", work).format(idle=0, busy=8)
    box.start(*python(script), says_ready=True)
    box.limit(300)

    found = box.until("a busy pool", lambda each: (each.processes[0].busy_threads or 0) > 4, user=NOBODY, span_s=1.0)

    assert (found.processes[0].run_between_sleeps_s < 0.002) == takes_turns


def test_thousands_of_threads_are_cut_short(box):
    box.start(*python(THREADS.format(idle=MAX_THREADS + 100, busy=0)), says_ready=True)
    inspection = box.inspect()
    assert (inspection.truncated, inspection.processes[0].thread_count) == (True, MAX_THREADS + 101)


def test_a_process_in_a_threaded_cgroup_below_is_found(box, node):
    if node.layout.unified is None:
        pytest.skip("needs the v2 hierarchy")
    process = box.start(*python("import time; print(); time.sleep(600)"), says_ready=True)
    domain = node.layout.unified / node.path("box")
    (domain / "threads").mkdir()
    try:
        (domain / "threads/cgroup.type").write_text("threaded")
        (domain / "threads/cgroup.threads").write_text(str(process.pid))

        found = inspect_cgroups(node.layout, {1: domain, 2: domain / "threads"}, 0.0)

        assert [[each.pid for each in inspection.processes] for inspection in found] == [[process.pid]] * 2
    finally:
        process.kill()
        process.wait()
        (domain / "threads").rmdir()


def test_numpy(box):
    box.start(*python("import numpy, time; print(); time.sleep(600)"), says_ready=True, OPENBLAS_NUM_THREADS="2")

    plain, full = box.both_ways()

    assert (plain.runtime, plain.pools, plain.sizing) == ("python", None, {})
    assert (full.version, full.free_threaded, full.pools) == (PYTHON, False, ("openblas",))
    assert runtimes.thread_setting(full, 1).current == 2


def test_gunicorn(box, tmp_path):
    bind = f"--bind=unix:{tmp_path}/socket"
    box.start(sys.executable, "-m", "gunicorn", "-w3", bind, "wsgiref.simple_server:demo_app", HOME=str(tmp_path))

    inspection = box.until("workers", lambda each: len(runtimes.workers(each)) == 3, user=NOBODY)

    knob = runtimes.worker_setting(inspection, 1)
    assert (knob.text, knob.current) == ("--workers 1", 3)


def test_nginx(box, tmp_path):
    config = tmp_path / "nginx.conf"
    config.write_text(f"daemon off; worker_processes 2; pid {tmp_path}/pid; error_log stderr; events {{}}")
    box.start(program("nginx"), "-e", "stderr", "-c", config)

    box.until("workers", lambda each: len(runtimes.workers(each)) == 2, user=NOBODY)

    assert runtimes.describe(box.both_ways()[1]) == f"nginx {version_of(program('nginx'), '-v')}"


def test_node_under_a_title(box):
    script = "process.title = 'shop'; console.log(); setInterval(() => 0, 1000)"
    box.start(program("node"), "-e", script, says_ready=True, NODE_OPTIONS="--max-old-space-size=99")

    plain, full = box.both_ways()

    assert (plain.name, plain.runtime, full.version) == ("shop", "node", version_of(program("node"), "--version"))
    assert heaps.heap_cap(full, None).size_bytes == 99 * MIB


def test_go(box, tmp_path):
    (tmp_path / "config").write_text("{}")
    flags = (f"--config.file={tmp_path}/config", f"--storage.tsdb.path={tmp_path}", "--web.listen-address=127.0.0.1:0")
    box.start(program("prometheus"), *flags, GOMAXPROCS="3")
    box.until("Go", lambda each: [process.runtime for process in each.processes] == ["go"], user=NOBODY)

    full = box.both_ways()[1]

    said = subprocess.run([program("prometheus"), "--version"], capture_output=True, text=True, check=True)
    assert f"go{full.version}" in (said.stdout + said.stderr).split()
    assert (full.sizing["GOMAXPROCS"], runtimes.follows_cpu_changes(full)) == ("3", False)


@pytest.fixture(scope="module")
def idle_class(tmp_path_factory):
    directory = tmp_path_factory.mktemp("java")
    main = "public static void main(String[] a) throws Exception { System.out.println(); Thread.sleep(600000); }"
    (directory / "Idle.java").write_text(f"class Idle {{ {main} }}")
    subprocess.run([program("javac"), "Idle.java"], cwd=directory, check=True)
    return ("-cp", directory, "Idle")


@pytest.mark.parametrize("collector", ["Serial", "Parallel", "G1"])
def test_a_jvms_heap_is_read_whatever_its_collector(box, idle_class, collector):
    java = box.start(
        program("java"), f"-XX:+Use{collector}GC", *idle_class, says_ready=True, JAVA_TOOL_OPTIONS="-Xmx96m"
    )

    plain, full = box.both_ways()
    java.terminate()  # so that it removes its counters
    java.wait()

    assert (plain.runtime, plain.heap_cap_bytes, plain.sizing) == ("jvm", None, {})
    assert (full.heap_cap_bytes, full.sizing) == (96 * MIB, {"-Xmx": "96m"})
    assert full.version == version_of(program("java"), "-version")


@pytest.mark.parametrize(("collector", "heap_mib"), [("Serial", 96), ("G1", 96), ("G1", 3072)])
def test_a_jvms_heap_is_read_without_its_counters(box, idle_class, collector, heap_mib):
    flags = (f"-XX:+Use{collector}GC", f"-Xmx{heap_mib}m", "-XX:-UsePerfData")
    box.start(program("java"), *flags, *idle_class, says_ready=True)
    assert box.both_ways()[1].heap_cap_bytes == heap_mib * MIB


def test_the_space_for_classes_is_not_taken_for_heap(box, idle_class):
    flags = ("-XX:+UseSerialGC", "-Xms3g", "-Xmx3g", "-Xshare:off", "-XX:-UsePerfData")
    box.start(program("java"), *flags, *idle_class, says_ready=True)
    assert box.both_ways()[1].heap_cap_bytes in (None, 3072 * MIB)


@pytest.mark.parametrize(("limit_mib", "percent"), [(128, None), (400, None), (2048, None), (200, 75), (1024, 75)])
def test_the_heap_that_a_jvm_would_choose_is_foreseen(limit_mib, percent):
    sizing = {"-XX:MaxRAMPercentage": f"{percent}.0"} if percent else {}
    flags = [f"-XX:MaxRAM={limit_mib}m", *(f"{name}={value}" for name, value in sizing.items())]
    said = subprocess.check_output([program("java"), *flags, "-XX:+PrintFlagsFinal", "-version"], text=True)

    jvm = Process(1, 0.0, "java", 1, runtime="jvm", sizing=sizing, privileged=True)

    chosen_bytes = int(re.search(r" MaxHeapSize +:?= ([0-9]+)", said)[1])
    assert heaps.heap_for_limit(jvm, limit_mib * MIB) == pytest.approx(chosen_bytes, abs=2 * MIB)


def test_a_planted_secret_reaches_no_output(box, node, idle_class, tmp_path):
    variables = {"PASSWORD": SECRET, "OMP_NUM_THREADS": SECRET, "MKL_NUM_THREADS": "7"}
    variables["JAVA_TOOL_OPTIONS"] = f"-Dpassword={SECRET} -Xmx64m"
    java = box.start(program("java"), f"-Dkey={SECRET}", *idle_class, SECRET, says_ready=True, **variables)
    box.start(*python("print()\nwhile True: pass"), "--password", SECRET, says_ready=True, **variables)
    node.add(pod("box", container(cpu=(100, 200))))
    recording = tmp_path / "node.cgw"

    def cgwatch(*arguments):
        done = subprocess.run([*CGWATCH, *map(str, arguments)], capture_output=True)
        assert done.returncode in (0, 1) or b"no all-clear" in done.stderr, done.stderr
        return done.stdout + done.stderr

    inspection = msgspec.json.encode(box.inspect())
    logged = cgwatch("record", recording, "--pod", "box", "--duration", "5s", *node.args)
    java.terminate()
    java.wait()
    explained = cgwatch("explain", "box", "-o", "json", "--from", recording)
    frames = gzip.decompress(recording.read_bytes())

    assert b'"MKL_NUM_THREADS":"7"' in inspection
    assert b'"MKL_NUM_THREADS":"7"' in frames
    assert b"python" in explained.lower()
    assert SECRET.encode() not in inspection + explained + logged + frames


def test_a_planted_secret_leaves_the_agent_by_no_way(box, node, cgwatch, tmp_path):
    variables = {"PASSWORD": SECRET, "OMP_NUM_THREADS": SECRET, "MKL_NUM_THREADS": "7"}
    box.start(*python("print()\nwhile True: pass"), f"--password={SECRET}", says_ready=True, **variables)
    node.add(pod("box", container(cpu=(100, 200))))
    allowed = b'"MKL_NUM_THREADS":"7"'

    def frames_until_inspected(agent):
        with closing(HTTPConnection("127.0.0.1", agent.api_port, timeout=60)) as connection:
            connection.request("GET", "/api/v1/frames?pod=box")
            with connection.getresponse() as response:
                lines = []
                wait_for(lambda: lines.append(response.readline()) or allowed in lines[-1], "an inspection", pause_s=0)
        return b"".join(lines)

    with AgentProcess(*node.args, "--metrics=full", "--log-level=debug") as agent:
        wait_for(agent.alarms, "a finding, with its evidence and fix", timeout_s=120)
        said = {"/api/v1/frames": frames_until_inspected(agent)}
        said["/metrics"] = get(f"{agent.url}/metrics")[1]
        said["/api/v1/report"] = get(f"{agent.api_url}/api/v1/report")[1]
        node.delete("box")
        wait_for(lambda: agent.log("finding closed"), "the finding to close")
        assert cgwatch("record", tmp_path / "past.cgw", "--agent", agent.api_url, "--since", "1h").status == 0
        for url in (agent.url, agent.api_url):  # only now, since a chapter is whole once the past has been asked for
            # A 404 lists the routes, so one that is added later is covered too.
            for route in sorted(set(re.findall(r"/[\w/]+", get(url)[1].decode())) - said.keys()):
                status, body = get(url + route + "?first=1&last=9" * route.endswith("chapters"))
                assert status == 200
                said[route] = gzip.decompress(body) if body.startswith(b"\x1f\x8b") else body
        said["recording"] = gzip.decompress((tmp_path / "past.cgw").read_bytes())
        said["log"] = msgspec.json.encode(agent.log())

    assert [
        way for way in ("/api/v1/frames", "/api/v1/history/chapters", "recording") if allowed not in said[way]
    ] == []
    assert all(b"CPUThrottled" in said[way] for way in ("/metrics", "/api/v1/report", "/api/v1/closed", "log"))
    assert [way for way, text in said.items() if SECRET.encode() in text] == []

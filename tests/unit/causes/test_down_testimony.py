"""What `kubectl cgwatch check` makes of an agent's word together with Events, logs and specs."""

import json
from unittest import mock

import pytest

from cgwatch.api.check import to_document
from cgwatch.model.text import format_time
from cgwatch.topics.exits.listeners import Listeners
from tests.support.fleet import run_plugin
from tests.support.life import MIB, PROBE, Life
from tools.support.kubectl import kubectl_of
from tools.support.loads import inspected
from tools.support.pods import pod

SECRET = "password=hunter2"
KILL = ("Killing", "Container app failed liveness probe, will be restarted")
STARTED = ("Started", "Started container app")
HEAP = 'Exception in thread "main" java.lang.OutOfMemoryError: Java heap space\n\tat Hoard.main(Hoard.java:3)'


def event(life, reason, message, count=1, age_s=14, **about):
    about = about or {"uid": life.declared["metadata"]["uid"], "fieldPath": "spec.containers{app}"}
    last = format_time(life.scenario.frame.wall_s - age_s)
    kind = "Normal" if reason in ("Started", "Killing") else "Warning"
    fields = {"reason": reason, "message": message, "count": count, "lastTimestamp": last, "type": kind}
    return {"involvedObject": about, **fields}


@pytest.fixture
def checked(capsys):
    def check(life, log=None, events=(), log_age_s=13, **cluster):
        stamp = format_time(life.scenario.frame.wall_s - log_age_s)
        if log is not None:
            cluster["logs"] = {"web/app/true": "".join(f"{stamp} {line}\n" for line in f"{SECRET}\n{log}".split("\n"))}
        with kubectl_of({"pods": [life.declared], "events": [event(life, *each) for each in events], **cluster}):
            run_plugin(["check", "-n", "default", "-o", "json"], {"node-a": to_document(life.scenario.report)})
        out = capsys.readouterr().out
        assert "hunter2" not in out
        document = json.loads(out)
        found = [*document["nodes"][0]["findings"], *document["unplaced"]]
        return next((each for each in found if each["reason"] in ("ContainerDown", "OOMKilled")), None)

    return check


def looping(code=1, seconds=20, how=None, **fields):
    life = Life(**fields)
    life.loop(seconds, code, **how or {})
    return life


@pytest.fixture(scope="module")
def crashing():
    return looping()


@pytest.mark.parametrize(
    ("log", "cause", "short_of"),
    [
        (HEAP, "heap-full", "heap"),
        ("FATAL ERROR: Reached heap limit Allocation failed - JavaScript heap out of memory", "heap-full", "heap"),
        ("Caused by: java.lang.OutOfMemoryError: Metaspace", "exhausted", "metaspace"),
        ("java.lang.OutOfMemoryError: Cannot reserve 9 bytes of direct buffer memory", "exhausted", "direct-memory"),
        ("java.lang.OutOfMemoryError: unable to create native thread: possibly out of memory", "exhausted", "tasks"),
        ("RuntimeError: can't start new thread", "exhausted", "tasks"),
        ("    os.fork()\nBlockingIOError: [Errno 11] Resource temporarily unavailable", "exhausted", "tasks"),
        ("runtime: failed to create new OS thread\nfatal error: newosproc\n\ngoroutine 1", "exhausted", "tasks"),
        ("[emerg] 1#1: socket() failed (24: Too many open files)", "exhausted", "descriptors"),
        ("failed to create fsnotify watcher: too many open files", "exhausted", "inotify"),
        ("connect: Cannot assign requested address at -e line 3.", "exhausted", "ports"),
        ("Traceback (most recent call last):\nMemoryError", "exhausted", "address-space"),
        ("OSError: [Errno 27] File too large", "exhausted", "file-size"),
        ("PANIC:  could not write to file: No space left on device\nLOG:  shutting down", "volume-full", "space"),
        ("PHP Fatal error:  Allowed memory size of 134217728 bytes exhausted", "heap-full", "heap"),
        ("FATAL:  no semaphores: No space left on device\nDETAIL:  the call was semget(5)", "exhausted", "ipc"),
        ("mq_open: Too many open files", "exhausted", "ipc"),
        ("mlockall: Cannot allocate memory", "exhausted", "locked-memory"),
        ("max virtual memory areas vm.max_map_count [65530] is too low", "exhausted", "mappings"),
        ("WARN accept: Too many open files", "exhausted", "descriptors"),
        ("WARN accept: Too many open files\nerror: missing DATABASE_URL", "crash-loop", None),
        ("java.net.BindException: Cannot assign requested address", "crash-loop", None),
        ("config file too large, giving up", "crash-loop", None),
        ("bind() to 10.9.9.9:80 failed (99: Cannot assign requested address)", "crash-loop", None),
        ("dial tcp [::1]:5432: connect: cannot assign requested address", "crash-loop", None),
        ("    fcntl.flock(file)\nBlockingIOError: [Errno 11] Resource temporarily unavailable", "crash-loop", None),
        ("accept: Too many open files\nFATAL: no DATABASE_URL", "crash-loop", None),
        ("the server replied: java.lang.OutOfMemoryError: Java heap space", "crash-loop", None),
        ("will exit on OutOfMemoryError, or when it is out of memory", "crash-loop", None),
    ],
)
def test_the_last_lines_of_a_log_name_what_ran_out(checked, crashing, log, cause, short_of):
    finding = checked(crashing, log)
    assert (finding["cause"], finding["evidence"].get("of")) == (cause, short_of)
    assert finding["severity"] == ("warning" if short_of else "info")


def test_a_complaint_long_before_the_exit_is_not_its_cause(checked):
    assert checked(looping(seconds=200), "Too many open files", log_age_s=150)["cause"] == "crash-loop"


def test_without_the_right_to_read_logs_the_agents_word_stands(checked, crashing):
    assert checked(crashing)["message"] == crashing.finding().message


def test_a_job_that_ran_out_of_something_is_a_warning(checked):
    life = Life()
    life.run(5)
    life.end(24, pod_status={"phase": "Failed"})
    stamp = format_time(life.scenario.frame.wall_s - 12)
    finding = checked(life, logs={"web/app/false": f"{stamp} Too many open files"})
    assert (finding["cause"], finding["severity"]) == ("exhausted", "warning")


def jvm(option, memory):
    variables = [{"name": "JAVA_TOOL_OPTIONS", "value": f"-D{SECRET} {option}"}]
    return {"command": ["java", "Hoard"], "env": variables, "memory": memory * MIB}


def test_a_full_heap_that_a_variable_caps(checked):
    finding = checked(looping(**jvm("-Xmx64m", 768)), HEAP)
    assert "Replace -Xmx64m with -XX:MaxRAMPercentage=75.0" in finding["fix"]["text"]


@pytest.mark.parametrize(
    ("option", "flag", "kind"), [("1g", None, "heap-cap"), ("64m", None, "start-up"), ("1g", "64m", "start-up")]
)
def test_a_variable_gives_the_heap_more_than_the_limit(checked, option, flag, kind):
    life = Life(**jvm(f"-Xmx{option}", 256))
    life.run(1)
    inspected(life.scenario, {"name": "java", "runtime": "jvm", "sizing": {"-Xmx": flag} if flag else {}})
    life.go_on(10)
    life.scenario.count("web", None, oom_events=1, oom_kills=1)
    life.end(137, "OOMKilled")
    assert checked(life)["evidence"]["kind"] == kind


@pytest.mark.parametrize(
    ("code", "ports", "events", "cause"),
    [
        (0, (8080,), [STARTED, KILL], "probe-failed"),
        (0, (8080,), [STARTED], "crash-loop"),
        (2, (), [STARTED, KILL], "slow-start"),
        (143, (8080,), [STARTED, ("Unhealthy", "Liveness probe failed: connection refused")], "crash-loop"),
        (143, (8080,), [STARTED, ("Unhealthy", "Liveness probe failed: statuscode: 500", 25)], "probe-failed"),
        (143, (8080,), [], "probe-failed"),
        (0, (8080,), [(*STARTED, 6, 500), (*KILL, 6, 470)], "probe-failed"),  # later Events were dropped
        (0, (8080,), [(*STARTED, 6), (*KILL, 1, 470)], "crash-loop"),
        (143, (), [STARTED, ("FailedPostStartHook", "PostStartHook failed")], "killed"),
    ],
)
def test_the_events_tell_a_probes_kill_from_an_exit(checked, code, ports, events, cause):
    finding = checked(looping(code, 36, {"ports": Listeners(ports)}, livenessProbe=PROBE), events=events)
    assert (finding["cause"], finding["severity"]) == (
        cause,
        "info" if cause in ("crash-loop", "killed") else "warning",
    )


@pytest.mark.parametrize(
    ("failure", "cause"),
    [("HTTP probe failed with statuscode: 404", "probe-failed"), ("context deadline exceeded", "liveness-probe")],
)
def test_a_stall_is_not_blamed_for_a_wrong_answer(checked, failure, cause):
    life = looping(143, 70, {"ports": Listeners((8080,)), "throttled": True}, livenessProbe=PROBE)
    assert checked(life, events=[KILL, ("Unhealthy", f"Liveness probe failed: {failure}")])["cause"] == cause


def test_a_probe_fails_for_what_the_log_complains_of(checked):
    life = looping(143, 70, {"ports": Listeners((8080,))}, livenessProbe=PROBE)
    assert checked(life, HEAP, [KILL], log_age_s=50)["cause"] == "heap-full"


def test_the_runtime_says_that_the_sandbox_had_too_little_memory(checked):
    life = Life(memory=4 * MIB)
    life.declare(ready=False, state={"waiting": {"reason": "ContainerCreating"}})
    life.scenario.tick(70)
    said = f"Failed to create pod sandbox: {'rpc error: ' * 30}container init was OOM-killed (memory limit too low?)"
    finding = checked(life, events=[("FailedCreatePodSandBox", said)])
    assert (finding["cause"], finding["severity"]) == ("start-up", "warning")


@pytest.mark.parametrize(
    ("events", "cause", "kind", "severity"),
    [
        ([("Evicted", 'Usage of EmptyDir volume "a" exceeds the limit "1Mi".')], "evicted", "volume-limit", "warning"),
        ([], "pod-ended", None, "info"),
    ],
)
def test_an_evicted_program_that_exits_with_0_leaves_only_an_event(checked, events, cause, kind, severity):
    life = Life()
    life.run(20)
    life.end(0, "Completed", {"phase": "Succeeded"})
    life.scenario.add(pod("next", ownerReferences=life.declared["metadata"]["ownerReferences"]))
    life.scenario.tick(5)
    with mock.patch("time.time", return_value=life.scenario.frame.wall_s):
        finding = checked(life, events=events)
    assert (finding["cause"], finding["evidence"].get("kind"), finding["severity"]) == (cause, kind, severity)


@pytest.fixture(scope="module")
def healthy():
    life = Life()
    life.run(5)
    return life


@pytest.mark.parametrize(
    ("reason", "succeeded", "cause"),
    [("DeadlineExceeded", 0, "job-failed"), ("FailedIndexes", 3, "job-failed"), ("BackoffLimitExceeded", 0, None)],
)
def test_a_failed_job_is_listed_unless_its_last_pod_tells(checked, healthy, reason, succeeded, cause):
    failed = {"type": "Failed", "status": "True", "reason": reason, "lastTransitionTime": healthy.now()}
    spec = {"template": {"spec": {"restartPolicy": "Never"}}}
    job = {
        "metadata": {"namespace": "default", "name": "late"},
        "spec": spec,
        "status": {"conditions": [failed], "succeeded": succeeded},
    }
    assert (checked(healthy, jobs=[job]) or {}).get("cause") == cause


@pytest.mark.parametrize(("pod_count", "cause"), [(1, "not-created"), (2, None)])
def test_a_stateful_set_whose_pods_are_refused(capsys, healthy, pod_count, cause):
    about = {"kind": "StatefulSet", "uid": "7", "namespace": "default", "name": "db"}
    cluster = {
        "pods": [healthy.declared],
        "events": [event(healthy, "FailedCreate", "exceeded quota: small", **about)],
        "statefulsets": [{"metadata": about, "spec": {"replicas": 2}, "status": {"replicas": pod_count}}],
    }
    with kubectl_of(cluster):
        run_plugin(["check", "-n", "default", "-o", "json"], {"node-a": to_document(healthy.scenario.report)})
    assert [each["cause"] for each in json.loads(capsys.readouterr().out)["unplaced"]] == [cause] * bool(cause)

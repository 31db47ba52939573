"""Containers that are down or keep dying, and the healthy ones that look like them."""

import json
from pathlib import Path

import msgspec
import pytest

from cgwatch.model.frame import Collect, Collected
from cgwatch.model.sample import DeviceIo
from cgwatch.model.text import format_time
from cgwatch.output.metrics import AgentHealth, Metrics
from cgwatch.topics.exits.listeners import Listeners
from cgwatch.topics.memory.holders import Holder, Holders
from cgwatch.topics.shared.descriptors import Descriptors
from tools.support.loads import count, inspected, saturate, spin
from tools.support.pods import container, container_id, pod
from tools.support.scenario import RestingScenario, Scenario

MIB = 1 << 20
RECORDINGS = Path(__file__).parents[2] / "fixtures/recordings"
PROBE = {"tcpSocket": {"port": 8080}, "periodSeconds": 10, "failureThreshold": 4}


class Life:
    """One pod, whose container is run and ended as a kubelet would."""

    def __init__(self, scenario=None, memory=256 * MIB, metadata=None, spec=None, **fields):
        self.scenario, self.runs, self.last = scenario or Scenario(), 0, {}
        self._memory, self._metadata, self._spec, self._fields = memory, metadata or {}, spec or {}, fields
        self.scenario.add(pod("other"))
        self.scenario.tick(15)

    def now(self):
        return format_time(self.scenario.frame.wall_s)

    def declare(self, pod_status=None, **status):
        app = container(cpu=(100, 200), memory=(None, self._memory), restartCount=self.runs, **status)
        declared = pod("web", app, **self._metadata)
        declared["spec"]["containers"][0] |= self._fields
        declared["spec"] |= self._spec
        declared["status"] |= pod_status or {}
        self.scenario.add(declared)

    def run(self, seconds, ports=None, throttled=False, holders=None, **status):
        self.started = self.now()
        self.declare(state={"running": {"startedAt": self.started}}, lastState=self.last, **status)
        self.go_on(seconds, ports, throttled, holders)

    def go_on(self, seconds, ports=None, throttled=False, holders=None):
        scenario = self.scenario
        for _ in range(seconds):
            for want in (each for each in scenario.wants if isinstance(each, Collect)):
                if (value := {"listeners": ports, "memory-holders": holders}.get(want.name)) is not None:
                    raw = msgspec.Raw(msgspec.json.encode(value))
                    scenario.frame.collected.append(
                        Collected(want.name, want.cgroup_id, scenario.frame.monotonic_s, raw)
                    )
            if throttled:
                saturate(scenario)
            scenario.tick()

    def end(self, code, reason="Error", pod_status=None):
        run_id = container_id(pod("web")["metadata"]["uid"], "app", self.runs)
        times = {"startedAt": self.started, "finishedAt": self.now()}
        self.last = {
            "terminated": {"reason": reason, "exitCode": code, "containerID": f"containerd://{run_id}", **times}
        }
        waiting = {"waiting": {"reason": "CrashLoopBackOff"}}
        self.declare(pod_status, state=self.last if pod_status else waiting, lastState=self.last, ready=False)
        self.scenario.tick(12)
        self.runs += 1

    def loop(self, seconds, code, **how):
        for _ in range(2):
            self.run(seconds, **how)
            self.end(code)
        return self.finding()

    def finding(self, reason="ContainerDown"):
        return next((each for each in self.scenario.report.findings if each.reason == reason), None)

    def was_warned(self):
        return any(each.finding.severity != "info" for each in self.scenario.changes)


@pytest.mark.parametrize(
    ("recording", "subject", "cause", "words"),
    [
        ("probe-loops", "boot-live", "stalled-start", "--limits=cpu=1"),
        ("probe-loops", "boot-startup", "stalled-start", "startup probe"),
        ("probe-loops", "wrong-port", "probe-failed", "liveness probe"),
        ("throttled-start", "odd-numbers", "stalled-start", "startupProbe"),
        ("jvm-heap-full", "heapfull", "heap-full", "-XX:MaxRAMPercentage=75.0"),
        ("jvm-heap-over-limit", "odd-numbers", "heap-cap", "-Xmx768m"),
        ("node-starved", "odd-numbers", "node-short", "held by default/best-effort/app"),
        ("node-starved", "", "node-short", "kubelet.service waited for memory 80%"),
    ],
)
def test_the_recordings(cgwatch, recording, subject, cause, words):
    result = cgwatch("check", "--from", RECORDINGS / f"{recording}.cgw", "-o", "json")
    own = [
        each for each in json.loads(result.out)["findings"] if (each["pod"] or "")[: len(subject) or None] == subject
    ]
    (finding,) = (each for each in own if cause in (each["cause"], each["evidence"].get("kind")))
    assert (result.status, finding["severity"] != "info") == (1, True)
    assert words in json.dumps(finding)
    assert "heap" not in cause or own == [finding]


@pytest.mark.parametrize("scenario", [Scenario, RestingScenario])
@pytest.mark.parametrize("kind", ["liveness", "startup"])
def test_a_throttled_start_outlasts_its_probe(scenario, kind):
    life = Life(scenario(), **{f"{kind}Probe": PROBE})
    finding = life.loop(36, 137, ports=Listeners(), throttled=True, started=kind == "liveness")
    assert (finding.cause, finding.severity) == ("stalled-start", "warning")
    assert f"{kind} probe, which allows a start 30s" in finding.message
    assert "Port 8080 was not open yet" in finding.message
    assert "--limits=cpu=1" in finding.fix.command
    assert "failureThreshold" in finding.fix.text
    assert "timeoutSeconds" not in finding.fix.text


@pytest.mark.parametrize(
    ("ports", "code", "cause", "words"),
    [
        (Listeners((9090,)), 0, "probe-port", '"livenessProbe":{"tcpSocket":{"port":9090}}'),
        (Listeners((), (8080,)), 143, "probe-port", "0.0.0.0:8080"),
        (Listeners(), 143, "slow-start", "startupProbe"),
        (Listeners((8080,)), 143, "probe-failed", "events"),
        (Listeners(), 1, "crash-loop", "logs"),
    ],
)
def test_the_ports_tell_why_a_probe_failed(ports, code, cause, words):
    finding = Life(livenessProbe=PROBE).loop(36, code, ports=ports)
    assert (finding.cause, finding.severity) == (cause, "info" if cause == "crash-loop" else "warning")
    assert words in f"{finding.fix.text} {finding.fix.command}"


def test_an_exit_before_the_probe_could_fail_is_not_the_probes():
    assert Life(livenessProbe=PROBE).loop(12, 0, ports=Listeners((9090,))).cause == "crash-loop"


def test_the_nodes_listeners_are_not_offered_to_a_pod_on_its_network():
    life = Life(livenessProbe=PROBE, spec={"hostNetwork": True})
    assert life.loop(36, 143, ports=Listeners((22, 10250))).cause == "slow-start"


def test_the_warning_lasts_through_the_restarts_and_closes_once_it_stays_up():
    life = Life(livenessProbe=PROBE)
    life.loop(36, 143, ports=Listeners())
    life.run(50, Listeners((8080,)))
    assert life.finding().severity == "warning"
    life.go_on(30)
    assert life.finding() is None
    assert [each.kind for each in life.scenario.changes][-2:] == ["opened", "closed"]


def test_the_warning_outlasts_a_kubelet_that_is_late_or_loses_the_exit():
    life = Life(livenessProbe=PROBE)
    life.loop(36, 137, ports=Listeners(), throttled=True)
    life.last = {}
    life.run(150, Listeners(), throttled=True)
    assert (life.finding().cause, life.finding().severity) == ("stalled-start", "warning")


def test_a_second_death_counts_before_the_kubelet_reports_it():
    life = Life(livenessProbe=PROBE)
    life.run(36, Listeners(), throttled=True)
    life.end(137)
    life.run(36, Listeners(), throttled=True)
    assert life.finding() is None

    life.scenario.frame.gone_cgroup_ids.append(life.scenario.cgroup_id("web"))
    life.scenario.tick(10)
    assert (life.finding().cause, life.finding().severity) == ("stalled-start", "warning")


def test_a_last_wait_for_a_cpu_does_not_hide_the_limit():
    life = Life(livenessProbe=PROBE)
    for _ in range(2):
        life.run(26, Listeners(), throttled=True)
        for _ in range(11):
            count(life.scenario, cpu_usage_us=0.05, cpu_pressure_full_us=0.95)
            life.go_on(1, Listeners())
        life.end(137)
    assert "mostly by its CPU limit" in life.finding().message


def test_a_slow_but_healthy_start_is_no_warning():
    life = Life(startupProbe=PROBE | {"failureThreshold": 30})
    life.run(120, Listeners(), throttled=True, started=False, ready=False)
    assert life.finding().cause == "starting"
    ready = {"type": "Ready", "status": "True", "lastTransitionTime": life.now()}
    life.declare({"conditions": [ready]}, state={"running": {"startedAt": life.started}})
    life.go_on(60, Listeners((8080,)))
    assert (life.finding(), life.was_warned()) == (None, False)


def test_a_healthy_container_is_asked_for_its_ports_once():
    life, asked = Life(livenessProbe=PROBE), 0
    life.run(0)
    for _ in range(100):
        life.go_on(1, Listeners((8080,)))
        asked += sum(isinstance(each, Collect) and each.name == "listeners" for each in life.scenario.wants)
    assert (asked, life.scenario.changes) == (1, [])


def test_the_start_up_excuse_ends_at_the_first_restart():
    life = Life()
    life.run(40, throttled=True)
    assert life.finding("CPUThrottled").severity == "info"
    life.end(143)
    life.run(40, throttled=True)
    assert life.finding("CPUThrottled").severity == "critical"


@pytest.mark.parametrize(
    ("status", "words"),
    [
        ({"state": {"waiting": {"reason": "ImagePullBackOff", "message": 'pulling image "a:\x1b7"'}}}, r'"a:\x1b7"'),
        ({"state": {"waiting": {"reason": "CreateContainerConfigError", "message": 'secret "db" not found'}}}, '"db"'),
        ({"state": {"waiting": {"reason": "ContainerCreating"}}}, "ContainerCreating"),
        ({"state": {"terminated": {"reason": "StartError", "exitCode": 128, "message": "no such file"}}}, "no such"),
        ({"state": {"running": {"startedAt": "2020-01-01T00:00:00Z"}}}, "readiness probe fails"),
    ],
)
def test_no_all_clear_over_what_is_down_for_another_reason(cgwatch, tmp_path, status, words):
    life = Life(readinessProbe=PROBE)
    life.declare(ready=False, **status)
    life.scenario.tick(70)
    path = life.scenario.save(tmp_path / "node.cgw")
    checked, explained = cgwatch("check", "--from", path), cgwatch("explain", "web", "--from", path)
    assert checked.status == 2
    assert "Findings: 1 info. No all-clear: 1 pod is down or not ready." in checked.out
    assert words in checked.out
    assert explained.status in (1, 2)
    assert "none needed" not in explained.out
    assert cgwatch("check", "--from", path, "--fail-on", "critical").status == 0


def test_a_programs_own_last_words_are_not_kept():
    life = Life()
    life.declare(state={"terminated": {"reason": "Error", "exitCode": 1, "message": "password=hunter2"}})
    assert b"hunter2" not in msgspec.json.encode(life.scenario.frame)


def evicted(message, **options):
    life = Life(**options)
    life.run(1)
    life.scenario.set("other", None, io=(DeviceIo("8:0", 0, 9 << 30, 0, 1),))
    spin(life.scenario, 20)
    life.end(137, pod_status={"phase": "Failed", "reason": "Evicted", "message": message})
    return life


DISK = (
    "The node was low on resource: ephemeral-storage. Threshold quantity: 2Gi, available: 1900Mi. "
    "Container app was using {}, request is 0, has larger consumption of ephemeral-storage. "
)


def test_evicted_for_a_disk_that_another_pod_filled():
    life = evicted(DISK.format("2Mi"))
    (finding,) = life.scenario.report.findings  # its throttling went with it
    assert (finding.severity, finding.evidence["kind"]) == ("warning", "node-disk")
    assert "This pod did not fill the disk: it used 2Mi. Most was written by default/other (9Gi)" in finding.message
    life.scenario.tick(100, step_s=10)
    assert life.finding() is None


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        (DISK.format("6Gi"), "own-disk-use"),
        ('Usage of EmptyDir volume "scratch" exceeds the limit "1Mi". ', "volume-limit"),
        ("Pod ephemeral local storage usage exceeds the total limit of containers 8Mi. ", "storage-limit"),
        ('Container app exceeded its local ephemeral storage limit "8Mi". ', "storage-limit"),
        ("The node was low on resource: memory. Container app was using 900Mi, request is 0", "node-memory"),
        (DISK.format("9" * 400 + "Zz"), "node-disk"),
    ],
)
def test_the_kinds_of_eviction(message, kind):
    assert evicted(message).finding().evidence["kind"] == kind


def test_a_pod_with_an_unseen_empty_dir_is_not_acquitted():
    life = evicted(DISK.format("40Ki"), spec={"volumes": [{"name": "scratch", "emptyDir": {}}]})
    assert "leaves out its emptyDirs" in life.finding().message


def test_a_job_that_fails_once_is_no_warning():
    life = Life()
    life.run(5)
    life.end(1, pod_status={"phase": "Failed"})
    assert life.finding().cause == "failed"
    life.scenario.add(
        pod(
            "retry",
            started_wall_s=life.scenario.frame.wall_s,
            ownerReferences=pod("web")["metadata"]["ownerReferences"],
        )
    )
    life.scenario.tick(5)
    assert (life.finding(), life.was_warned()) == (None, False)


def test_a_jvm_that_exits_on_a_full_heap_before_its_memory_is_read():
    life = Life()
    life.run(1)
    inspected(life.scenario, {"name": "java", "runtime": "jvm", "sizing": {"-Xmx": "48m"}})
    life.go_on(2)
    life.end(3)
    assert "Replace -Xmx48m" in life.loop(3, 3).fix.text


@pytest.mark.parametrize(("open_files", "cause"), [(120, "exhausted"), (20, "crash-loop")])
def test_an_exit_near_the_limit_on_descriptors(open_files, cause):
    life = Life()
    life.loop(10, 1)
    life.run(1)
    files = msgspec.Raw(msgspec.json.encode(Descriptors(10, "app", open_files, 128, 128)))
    frame = life.scenario.frame
    frame.collected.append(Collected("descriptors", life.scenario.cgroup_id("web"), frame.monotonic_s, files))
    life.go_on(2)
    life.end(1)
    assert life.finding().cause == cause


def test_a_full_dev_shm():
    life = Life()
    life.run(5)
    life.scenario.set("web", None, memory_shmem_bytes=64 * MIB)
    life.end(135)
    assert life.loop(5, 135).cause == "volume-full"


def test_one_worker_takes_the_memory_and_the_kills_keep_their_series():
    life = Life(metadata={"managedFields": [{"manager": "nightly", "subresource": "resize"}]})
    life.run(60)
    for size in range(40, 250, 50):
        life.scenario.set("web", memory_anon_bytes=size * MIB, pids_current=5)
        sizes = [(12, size - 24), (11, 8), (13, 8), (10, 8)]
        life.go_on(2, holders=Holders(tuple(Holder(pid, "php-fpm", size * MIB) for pid, size in sizes), 4))
    life.scenario.count("web", None, oom_events=1, oom_kills=5)
    life.end(137, "OOMKilled")
    finding = life.finding("OOMKilled")
    assert finding.evidence["kind"] == "one-process"
    assert "php-fpm (12) was last seen at 216Mi" in finding.message
    assert "The whole container was killed with it" in finding.message
    assert "last resized, by nightly" in finding.fix.text
    assert life.finding() is None
    scrape, _ = Metrics("standard").render(life.scenario.report, AgentHealth(), 0)
    assert b'cgwatch_container_oom_kills_total{namespace="default",pod="web",container="app"} 1\n' in scrape


def test_the_program_that_uses_the_cpu_is_named_even_if_it_is_short_lived():
    marks = {"kubernetes.io/limit-ranger": "LimitRanger plugin set: cpu, memory limit for container app"}
    life = Life(metadata={"annotations": marks})
    life.run(70, throttled=True)
    inspected(life.scenario, {"name": "cron", "runtime": None, "cpu_cores": 0.02, "children_cores": 0.18})
    life.go_on(12, throttled=True)
    finding = life.finding("CPUThrottled")
    assert "90% of its CPU time goes to short-lived children of cron." in finding.message
    assert "the namespace's LimitRange" in finding.fix.text

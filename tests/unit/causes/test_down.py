"""Containers that are down or keep dying, and the healthy ones that look like them."""

import json
from pathlib import Path

import msgspec
import pytest

from cgwatch.model.frame import Collect
from cgwatch.model.sample import DeviceIo
from cgwatch.output.metrics import AgentHealth, Metrics
from cgwatch.topics.exits.listeners import Listeners
from cgwatch.topics.exits.rlimits import Gauge
from cgwatch.topics.memory.holders import Holder, Holders
from cgwatch.topics.shared.descriptors import Descriptors
from tests.support.life import MIB, PROBE, Life
from tools.support.loads import count, inspected, spin
from tools.support.pods import pod
from tools.support.scenario import RestingScenario, Scenario

RECORDINGS = Path(__file__).parents[2] / "fixtures/recordings"


@pytest.mark.parametrize(
    ("recording", "subject", "cause", "words"),
    [
        ("probe-loops", "boot-live", "stalled-start", "--limits=cpu=1"),
        ("probe-loops", "boot-startup", "stalled-start", "startup probe"),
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
    assert [each.kind for each in life.scenario.changes] == ["opened", "changed", "closed"]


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
    assert life.finding().severity == "info"

    life.scenario.frame.gone_cgroup_ids.append(life.scenario.cgroup_id("web"))
    life.scenario.tick(10)
    assert (life.finding().cause, life.finding().severity) == ("stalled-start", "warning")


def test_a_first_death_is_listed_when_the_kubelet_is_late_to_report_it():
    life = Life(livenessProbe=PROBE)
    life.run(70, Listeners((8080,)))
    life.scenario.frame.gone_cgroup_ids.append(life.scenario.cgroup_id("web"))
    life.scenario.tick(10)
    assert life.finding() is None
    life.scenario.tick(40)
    assert (life.finding().cause, life.finding().severity) == ("ended", "info")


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


@pytest.mark.parametrize(("phase", "cause"), [("Pending", "pod-ended"), ("Running", None)])
def test_a_pod_that_the_kubelet_refused_is_listed_until_a_newer_one_runs(phase, cause):
    life = Life()
    life.declare({"phase": "Failed", "reason": "SysctlForbidden", "startTime": life.now()}, state={}, ready=False)
    life.declared["metadata"]["creationTimestamp"] = life.now()
    life.scenario.add(life.declared)
    life.scenario.tick(5)
    owners = life.declared["metadata"]["ownerReferences"]
    newer = pod("next", started_wall_s=life.scenario.frame.wall_s, ownerReferences=owners)
    newer["status"]["phase"] = phase
    life.scenario.add(newer)
    life.scenario.tick(5)
    assert (life.finding() and life.finding().cause) == cause


def test_a_crash_under_a_stall_mentions_it_and_blames_nothing():
    finding = Life().loop(40, 1, throttled=True)
    assert (finding.cause, finding.severity) == ("crash-loop", "info")
    assert "mostly by its CPU limit of 200m" in finding.message


@pytest.mark.parametrize(
    ("said", "cause"), [("executable file not found", "runtime-error"), ("context deadline exceeded", "stalled-start")]
)
def test_a_cpu_limit_is_blamed_for_a_start_error_only_if_that_timed_out(said, cause):
    life = Life()
    life.declare(ready=False, state={"terminated": {"reason": "StartError", "exitCode": 128, "message": said}})
    life.scenario.count("web", None, throttled_us=40 * 10**6)
    life.scenario.tick(20)
    assert life.finding().cause == cause


def test_a_jvm_that_exits_on_a_full_heap_before_its_memory_is_read():
    life = Life()
    life.run(1)
    inspected(life.scenario, {"name": "java", "runtime": "jvm", "sizing": {"-Xmx": "48m"}})
    life.go_on(2)
    life.end(3)
    assert "Replace -Xmx48m" in life.loop(3, 3).fix.text


def test_a_jvm_is_remembered_from_the_run_in_which_it_was_inspected():
    life = Life(memory=96 * MIB)
    life.run(1)
    percentages = {"-XX:MaxRAMPercentage": "100", "-XX:MinRAMPercentage": "100"}
    inspected(life.scenario, {"name": "java", "runtime": "jvm", "sizing": percentages})
    life.go_on(2)
    life.end(1)
    life.run(19)
    life.scenario.count("web", None, oom_events=1, oom_kills=1)
    life.end(137, "OOMKilled")
    finding = life.finding("OOMKilled")
    assert finding.evidence["kind"] == "heap-cap"
    assert "-Xmx56m" in finding.fix.text  # under so small a limit, MaxRAMPercentage does nothing


@pytest.mark.parametrize(
    ("sizes_mib", "stalled_s", "kind"),
    [
        ([2, 12, 22, 31], 0, "growth"),
        ([2, 2, 2, 2, 12, 22, 31], 0, "growth"),
        ([2, 2, 2, 2, 2, 30], 0, "spike"),
        ([2, 2, 2, 30], 25, "start-up"),
        ([2, 30], 0, "start-up"),
    ],
)
@pytest.mark.parametrize("level", ["container", "pod"])
def test_the_shape_of_a_short_run_that_is_read_every_ten_seconds(level, sizes_mib, stalled_s, kind):
    whole = {"resources": {"limits": {"memory": "40Mi"}}}
    life = Life(memory=40 * MIB) if level == "container" else Life(memory=None, spec=whole)
    for _ in range(2):
        life.run(0)
        for size in sizes_mib:
            for name in ("app", None):
                life.scenario.set("web", name, memory_anon_bytes=size * MIB, cpu_pressure_full_us=stalled_s * 10**6)
            life.go_on(10)
        life.scenario.count("web", None, oom_events=1, oom_local_events=level == "pod", oom_kills=1)
        life.end(137, "OOMKilled")
        evidence = life.finding("OOMKilled").evidence
        assert (evidence["level"], evidence["kind"]) == (level, kind)


@pytest.mark.parametrize("is_reported", [False, True])
def test_a_run_that_the_kubelet_reports_late_is_judged_by_its_pods_cgroup(is_reported):
    life = Life(memory=40 * MIB)
    life.started = life.now()
    life.declare(state={"waiting": {"reason": "ContainerCreating"}}, ready=False)
    for size in range(2, 40, 6):
        life.scenario.set("web", None, memory_anon_bytes=size * MIB)
        if is_reported and size == 38:
            life.declare(state={"running": {"startedAt": life.started}})
            life.scenario.set("web", memory_anon_bytes=size * MIB)
        life.go_on(8)
    life.scenario.count("web", None, oom_events=1, oom_kills=1)
    life.end(137, "OOMKilled")
    assert life.finding("OOMKilled").evidence["kind"] == "growth"


def files(count):
    return "descriptors", Descriptors(10, "app", count, 128, 128)


def gauge(resource, used, limit):
    return "rlimits", [Gauge(resource, "app", used, limit)]


@pytest.mark.parametrize(
    ("reading", "later_s", "code", "short_of"),
    [
        (files(120), 2, 1, "descriptors"),
        (files(128), 40, 0, "descriptors"),
        (files(110), 40, 1, None),
        (files(20), 2, 1, None),
        (files(128), 2, 137, None),
        (gauge("tasks", 56, 60), 2, 1, "tasks"),
        (gauge("address-space", 60 * MIB, 64 * MIB), 2, 1, "address-space"),
        (gauge("cpu-time", 3, 5), 2, 137, "cpu-time"),
        (gauge("cpu-time", 3, 5), 2, 1, None),
        (gauge("cpu-time", 3, 600), 2, 137, None),
        (files(3), 2, 152, "cpu-time"),
        (files(3), 2, 153, "file-size"),
    ],
)
def test_an_exit_at_a_limit_of_the_process(reading, later_s, code, short_of):
    life = Life()
    life.loop(10, code)
    life.run(1)
    life.read(*reading)
    life.go_on(later_s)
    life.end(code)
    finding = life.finding()
    assert (finding.evidence.get("of"), finding.severity) == (short_of, "warning" if short_of else "info")


def test_a_server_with_no_descriptor_left_is_unready_and_then_fails_its_probe():
    life = Life(livenessProbe=PROBE, readinessProbe=PROBE)
    for _ in range(2):
        life.run(1, ready=False)
        life.read(*files(128))
        life.go_on(70, Listeners((8080,)))
        assert life.finding().cause == "exhausted"
        life.end(143)
    assert "It failed its liveness probe. Most likely it ran out of file descriptors" in life.finding().message


@pytest.mark.parametrize("probe", [PROBE, {"exec": {"command": ["true"]}, "failureThreshold": 4}])
def test_an_exit_with_0_that_is_as_late_as_a_probes_kill_is_no_warning(probe):
    life = Life(livenessProbe=probe)
    life.loop(36, 0, ports=Listeners((8080,)))
    assert life.loop(36, 0, ports=Listeners((8080,))).cause == "crash-loop"
    assert not life.was_warned()


def test_a_start_that_outlasts_a_command_is_told_to_allow_more_time():
    life = Life(startupProbe={"exec": {"command": ["true"]}, "failureThreshold": 4})
    finding = life.loop(36, 0, started=False, ready=False)
    assert (finding.cause, finding.severity) == ("probe-failed", "warning")
    assert "failureThreshold to 31" in finding.fix.text


def test_a_start_that_is_idle_when_its_time_runs_out_is_slow_and_not_stalled():
    life = Life(livenessProbe=PROBE)
    for _ in range(2):
        life.run(16, Listeners(), throttled=True)
        life.go_on(20, Listeners())
        life.end(143)
    assert life.finding().cause == "slow-start"


def test_the_port_of_a_sidecar_is_not_offered_to_a_slow_start():
    proxy = {"name": "proxy", "restartPolicy": "Always", "ports": [{"containerPort": 15001}]}
    life = Life(livenessProbe=PROBE, spec={"initContainers": [proxy]})
    life.loop(36, 143, ports=Listeners((15001,)))
    assert {each.cause for each in life.scenario.report.findings if each.subject.container == "app"} == {"slow-start"}


def test_a_young_server_that_was_ready_is_no_longer_starting():
    life = Life(readinessProbe=PROBE)
    life.run(0, ready=False)
    for is_ready in (True, False):
        life.go_on(10, Listeners((8080,)), throttled=True)
        life.declare(state={"running": {"startedAt": life.started}}, ready=is_ready)
    life.go_on(60, Listeners((8080,)), throttled=True)
    assert (life.finding().cause, life.finding().severity) == ("readiness-probe", "warning")


def test_a_stall_fails_the_readiness_probe_of_a_server_whose_port_is_open():
    life = Life(readinessProbe=PROBE)
    life.run(400, Listeners((8080,)), ready=False)
    assert life.finding().cause == "unready"
    life.go_on(40, Listeners((8080,)), throttled=True)
    assert (life.finding().cause, life.finding().severity) == ("readiness-probe", "warning")
    assert "its CPU limit of 200m" in life.finding().message


@pytest.mark.parametrize(
    ("memory", "counts", "cause"),
    [
        (256 << 10, {}, "start-up"),
        (4 * MIB, {"oom_events": 1}, "start-up"),
        (4 * MIB, {}, "not-started"),
        (64 * MIB, {"throttled_us": 40 * 10**6}, "stalled-start"),
    ],
)
def test_a_limit_under_which_no_sandbox_starts(memory, counts, cause):
    life = Life(memory=memory)
    life.declare(ready=False, state={"waiting": {"reason": "ContainerCreating"}})
    life.scenario.count("web", None, **counts)
    life.scenario.tick(70)
    assert (life.finding().cause, life.finding().severity) == (cause, "info" if cause == "not-started" else "warning")


def test_one_short_run_is_listed_until_the_next_has_outlived_it():
    life = Life()
    life.run(20)
    life.end(1)
    life.run(40)
    assert (life.finding().cause, life.finding().severity) == ("crashed", "info")
    life.go_on(30)
    assert life.finding() is None


def test_a_full_dev_shm():
    life = Life()
    life.run(5)
    life.scenario.set("web", None, memory_shmem_bytes=64 * MIB)
    life.end(135)
    assert life.loop(5, 135).cause == "volume-full"


def test_a_process_that_is_large_with_shared_pages_did_not_take_the_memory():
    life = Life()
    life.run(60)
    sizes = [(10, 100), (11, 8), (12, 8)]
    for size in (10, 20):
        life.scenario.set("web", memory_anon_bytes=size * MIB, memory_shmem_bytes=3 * size * MIB, pids_current=5)
        life.go_on(20, holders=Holders(tuple(Holder(pid, "postgres", each * MIB) for pid, each in sizes), 3))
    life.scenario.count("web", None, oom_events=1, oom_kills=3)
    life.end(137, "OOMKilled")
    assert life.finding("OOMKilled").evidence["kind"] == "spike"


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

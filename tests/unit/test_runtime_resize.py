"""What stays behind after a resize in place, and what must not be taken for it."""

import time

import pytest
from msgspec.structs import replace

from cgwatch.model.frame import Inspect
from cgwatch.model.process import Inspection, Process
from cgwatch.topics.resize.runtime import CHECKS
from tools.support.pods import container, pod
from tools.support.scenario import Scenario

MIB = 1 << 20
NODE_MIB = 16384
LONG_AGO_S = time.time() - 3600


def program(runtime, version=None, pid=1, started_wall_s=LONG_AGO_S, privileged=True, heap_mib=0, **fields):
    fields |= {"heap_cap_bytes": heap_mib * MIB or None, "privileged": privileged}
    return Process(pid, started_wall_s, "app", 20, runtime=runtime, version=version, **fields)


def jvm(heap_mib=0, flags=None, **fields):
    return program("jvm", "21.0.4", heap_mib=heap_mib, sizing=flags or {}, **fields)


def gunicorn(count):
    workers = (program("python", pid=2 + n, parent_pid=1, role="worker", server="gunicorn") for n in range(count))
    return [program("python", role="master", server="gunicorn"), *workers]


def sized(generation, mib=1024, cores=1, **status):
    resources = {"cpu": (100, round(cores * 1000)), "memory": (MIB, mib * MIB)}
    return pod("web", container(**resources, **status), generation=generation, started_wall_s=LONG_AGO_S)


class Watch(Scenario):
    """Answers each inspection with `processes`."""

    def __init__(self, *processes):
        super().__init__(CHECKS)
        self.frame.host = replace(self.frame.host, memory_bytes=NODE_MIB * MIB)
        self.processes, self.inspections = processes, 0

    def settle(self, seconds=20):
        for _ in range(seconds):
            self.tick()
            for want in (want for want in self.wants if isinstance(want, Inspect)):
                self.inspections += 1
                self.frame.answers.append(Inspection(want.cgroup_id, 1.0, self.processes, self.processes[0].privileged))
        return list(self.report.findings)

    def through(self, *pods):
        for each in pods:
            self.add(each)
            findings = self.settle()
        return findings


@pytest.mark.parametrize(
    ("process", "mib", "severity"),
    [
        (jvm(256), 2048, "info"),
        (jvm(256), 512, "info"),
        (jvm(256), 1100, None),  # too little to restart for
        (jvm(256), 200, "warning"),
        (jvm(256), 270, "warning"),  # the heap alone would fit
        (jvm(privileged=False), 2048, "info"),
        (jvm(privileged=False), 200, "info"),  # its cap may be anything
        (jvm(flags={"-XX:MaxRAMPercentage": "75"}, privileged=False), 512, "warning"),
        (jvm(flags={"-Xmx": "700m"}, privileged=False), 512, "warning"),
        (jvm(flags={"-Xmx": "700m"}), 2048, "info"),
        (jvm(flags={"-Xmx": "300m"}), 512, None),  # set by hand, and still fits
        (jvm(flags={"-Xmx": "64m"}), 2048, None),  # the memory is for something else
        (jvm(flags={"-Xmx": "4g"}), 512, None),  # it never fitted: not the resize's doing
        (program("jvm", "8.0.292", heap_mib=NODE_MIB // 4), 512, "info"),  # it sees no limit, and never did
        (program("node", "22.1.0"), 400, "warning"),
        (program("node", "22.1.0", privileged=False), 400, "info"),
        (program("node", "18.19.0"), 400, None),
        (program("dotnet", "8.0.4"), 2048, "info"),
        (program("go", "1.25", sizing={"GOMEMLIMIT": "900MiB"}), 512, "warning"),
        (program("go", "1.25"), 512, None),
        (program("python", "3.12"), 2048, None),
    ],
)
def test_a_memory_limit_that_was_a_gibibyte(process, mib, severity):
    findings = Watch(process).through(sized(1), sized(2, mib))

    expected = [("memory", "heap", severity)] if severity else []
    assert [(each.resource, each.cause, each.severity) for each in findings] == expected


@pytest.mark.parametrize(
    ("processes", "cores", "cause", "fix"),
    [
        ([program("go", "1.25", sizing={"GOMAXPROCS": "2"})], 4, "threads", "GOMAXPROCS=4"),
        ([program("go", "1.22", sizing={"GOMAXPROCS": "2"})], 0.5, "threads", "GOMAXPROCS=1"),
        ([program("go", "1.22", sizing={"automaxprocs": "1"})], 4, "threads", "RestartContainer"),
        ([program("go", "1.25", sizing={"GOMAXPROCS": "4"})], 4, None, None),  # now it suits
        ([program("go", "1.25", sizing={"GOMAXPROCS": "1"})], 4, None, None),  # it was never sized to the limit
        ([program("go", "1.25")], 4, None, None),
        ([program("go", privileged=False)], 4, None, None),
        ([jvm()], 4, "threads", "RestartContainer"),
        ([jvm()], 1.2, None, None),  # still two processors
        ([jvm(flags={"-XX:ActiveProcessorCount": "2"})], 3, "threads", "-XX:ActiveProcessorCount=3"),
        (gunicorn(2), 4, "workers", "--workers 4"),
        (gunicorn(5), 4, None, None),
        (gunicorn(2), 64, "workers", "--workers 4"),  # the node has no more
    ],
)
def test_a_cpu_limit_that_was_two_cores(processes, cores, cause, fix):
    findings = Watch(*processes).through(sized(1, cores=2), sized(2, cores=cores))

    assert [(each.resource, each.cause, each.severity) for each in findings] == [("cpu", cause, "info")] * bool(cause)
    assert all(fix in each.fix.text for each in findings)


def test_a_pod_that_was_never_resized_is_not_inspected():
    watch = Watch(jvm(256))
    assert (watch.through(sized(1), sized(2)), watch.inspections) == ([], 0)


def test_a_resize_that_did_not_reach_the_kernel_is_not_the_runtimes_fault():
    watch = Watch(jvm(256))
    watch.through(sized(1))
    watch.declare(sized(2, 200))
    assert watch.settle() == []


@pytest.mark.parametrize("mended", [sized(3), sized(2, 200, restartCount=1)], ids=["resized back", "restarted"])
def test_it_clears(mended):
    watch = Watch(jvm(256))
    assert watch.through(sized(1), sized(2, 200))
    if mended["metadata"]["generation"] == 2:
        watch.processes = (jvm(100, started_wall_s=watch.frame.wall_s),)
    assert watch.through(mended) == []


@pytest.mark.parametrize("fields", [{"heap_mib": 512}, {"privileged": False}])
def test_it_clears_when_a_supervisor_restarts_the_program(fields):
    watch = Watch(jvm(256))
    assert watch.through(sized(1), sized(2, 2048))
    watch.processes = (jvm(started_wall_s=watch.frame.wall_s, **fields),)
    assert watch.settle(330) == []
    assert watch.inspections == 2


@pytest.mark.parametrize(
    ("process", "severity"),
    [
        (jvm(1024), "warning"),
        (jvm(256), "info"),
        (jvm(128), None),  # what this limit gives
        (jvm(NODE_MIB // 4), None),  # it did not find its cgroup
        (jvm(400, {"-Xms": "400m"}), None),
        (jvm(1024, {"-Xmx": "1g"}), None),
        (jvm(1024, {"-XX:MaxRAM": "4g"}), None),
        (jvm(1024, privileged=False), None),  # a flag that was not seen may explain it
        (jvm(flags={"-XX:MaxRAMPercentage": "75"}, privileged=False), None),
        (program("node", "22.1.0"), None),
    ],
)
def test_an_agent_that_came_after_the_resize_believes_only_a_measured_heap(process, severity):
    watch = Watch(process)
    assert [each.severity for each in watch.through(sized(2, 512))] == [severity] * bool(severity)
    assert watch.inspections == 1


def test_what_a_late_agent_cannot_see_is_not_an_all_clear():
    blind, able = Watch(jvm(privileged=False)), Watch(jvm(128))
    able.add(sized(2, 512))
    assert ["not been inspected" in each.why for each in able.tick().skipped] == [True]

    assert blind.through(sized(2, 512)) == able.through(sized(2, 512)) == []
    assert ["takes inspection" in each.why for each in blind.report.skipped] == [True]
    assert not able.report.skipped


def test_the_first_limit_that_a_late_agent_saw_is_not_taken_for_the_start():
    """It may have started at 512Mi, so that this resize is the one that mends it."""
    process = jvm(flags={"-XX:MaxRAMPercentage": "75"}, privileged=False)
    assert Watch(process).through(sized(2, 2048), sized(3, 512)) == []


def test_the_finding_gives_the_sizes_and_the_policy():
    (finding,) = Watch(jvm(256)).through(sized(1), sized(2, 2048))

    assert finding.message == (
        "The memory limit went from 1Gi to 2Gi in place, but JVM 21.0.4 keeps the heap cap of 256Mi "
        "that it chose at its start; started now, it would choose 512Mi."
    )
    assert '"resizePolicy":[{"resourceName":"memory","restartPolicy":"RestartContainer"}]' in finding.fix.command


@pytest.mark.parametrize(
    ("flags", "mib", "severity"),
    [
        ({"--max-old-space-size-percentage": "30"}, 400, "info"),
        ({"--max-old-space-size-percentage": "80"}, 700, "warning"),
        ({"--max-old-space-size-percentage": "30", "--max-old-space-size": "900"}, 400, "info"),
        ({"--max-heap-size": "300"}, 400, None),
        ({"--max-heap-size": "800"}, 700, "warning"),
    ],
)
def test_the_newer_heap_flags_of_node(flags, mib, severity):
    findings = Watch(program("node", "24.6.0", sizing=flags)).through(sized(1), sized(2, mib))
    assert [each.severity for each in findings] == [severity] * bool(severity)


@pytest.mark.parametrize(
    ("version", "privileged"), [("21.0.4", True), ("24.0.1", True), ("21.0.12", True), ("17.0.9", False)]
)
def test_a_jvm_that_finds_no_cgroup_is_not_told_to_restart(version, privileged):
    process = program("jvm", version, heap_mib=NODE_MIB // 4, privileged=privileged, lacks_v1_controllers=True)
    (finding,) = Watch(process).through(sized(1), sized(2, 2048))
    assert "sees no cgroup" in finding.message
    assert "-Xmx1536m" in finding.fix.text
    assert finding.fix.command is None


@pytest.mark.parametrize("version", ["25.0.1", "21.0.12"])
def test_a_jvm_with_the_fix_is_told_to_restart(version):
    (finding,) = Watch(program("jvm", version, heap_mib=256, lacks_v1_controllers=True)).through(
        sized(1), sized(2, 2048)
    )
    assert "RestartContainer" in finding.fix.command


@pytest.mark.parametrize("prefix", ["vpaCpuStartupBoost", "vpaCPUStartupBoost"])
def test_the_end_of_a_start_up_boost_is_no_reason_to_restart(prefix):
    boosted = sized(1, cores=4)
    boosted["metadata"]["annotations"] = {f"{prefix}/app": "{}"}
    (finding,) = Watch(jvm(256)).through(boosted, sized(2, cores=1))
    assert "-XX:ActiveProcessorCount=1" in finding.fix.text
    assert finding.fix.command is None

"""Real workloads as the lab's node recorded them. `python -m tools.bench.causes --out DIR` records them again."""

import functools
import json
from pathlib import Path

import pytest

from cgwatch.model.quantity import to_bytes
from tools.bench.causes import development
from tools.bench.causes.__main__ import SCENES
from tools.bench.causes.score import outcomes_of, reports_of

RECORDINGS = Path(__file__).with_name("recordings")
MISSED = ("second-disk", "ledger")  # its I/O pressure was 8%, which is below a warning
CASES = [(name, case.name) for name in SCENES for case in SCENES[name].cases]


@functools.cache
def outcomes(scene):
    return outcomes_of(SCENES[scene], RECORDINGS / f"{scene}.cgw")


@pytest.fixture
def replay(cgwatch):
    def run(scene, *args):
        return cgwatch(*args, "--from", RECORDINGS / f"{scene}.cgw", "--cpu-startup", "0s")

    return run


@pytest.mark.parametrize(("scene", "case"), CASES)
def test_each_case_gets_what_it_was_built_for_and_nothing_else(scene, case):
    outcome = outcomes(scene)[case]
    assert outcome.samples, "it is not in the recording"
    assert outcome.false_labels == set()
    assert outcome.expected <= outcome.labels or (scene, case) == MISSED


def test_after_its_cure_no_case_has_a_warning():
    """`mapped` and `swapper` were resized in place, and are still reading back what they had lost."""
    cured = outcomes_of(SCENES["cures"], RECORDINGS / "cures-cured.cgw")
    assert min(cured[name].pressure_share for name in ("mapped", "swapper")) > 0.2
    assert {
        case.name: cured[case.name].labels for case in development.CURES if case.cure and cured[case.name].labels
    } == {}


@pytest.mark.parametrize("scene", SCENES)
def test_the_node_itself_gets_what_the_scene_was_built_for(scene):
    node = outcomes(scene)["node"]
    assert node.labels == node.expected


@pytest.mark.parametrize(
    ("pod", "cause", "words"),
    [
        ("crashing", "crash-loop", "status 1, 5 times in a row"),
        ("failed-job-c6lvv", "failed", "status 3"),
        ("evicted", "evicted", 'volume "scratch" exceeds the limit'),
        ("killed", "killed", "status 137 (SIGKILL), 3 times in a row"),
        ("probed", "liveness-probe", "mostly by its CPU limit"),
    ],
)
def test_explain_answers_for_a_container_that_ended(replay, pod, cause, words):
    out = replay("ends", "explain", pod).out
    assert f"ContainerDown, {cause} (warning)" in out.splitlines()[0]
    assert words in out


def test_a_cache_that_fills_after_a_restart_is_no_warning():
    cured = outcomes_of(SCENES["paging"], RECORDINGS / "paging-cured.cgw")
    assert cured["mapped"].pressure_share > 0.2
    assert cured["mapped"].labels == cured["swapper"].labels == set()


def test_the_request_for_a_node_that_is_short_is_not_cut_to_its_room():
    """It reads a file of 100Mi, where all pods together have 80Mi."""
    fix = outcomes("node")["reader"].finding.fix
    (edit,) = fix.action.edits
    assert to_bytes(edit.value) > 100 << 20
    assert "needs another node" in fix.text


def test_the_process_that_grew_is_named():
    assert outcomes("servers-limits")["no-expiry"].finding.evidence["process"]["name"] == "redis-server"


def test_a_busy_disk_names_the_device_and_the_neighbour():
    evidence = outcomes("disk")["victim"].finding.evidence
    assert evidence["device_name"] == "dd"
    assert [each["name"].partition("/")[2] for each in evidence["neighbours"]] == ["neighbour/app"]


@pytest.mark.parametrize(
    ("scene", "case", "level", "key", "value"),
    [
        ("memory", "mapped", "container", "limit_bytes", 32 << 20),
        ("memory", "pod-capped", "pod", "limit_bytes", 32 << 20),
        ("memory", "high", "container", "limit_bytes", 44 << 20),
        ("disk", "capped-pod", "pod", "limit_per_s", 500_000),
        ("tasks", "pod-cap", "pod", "limit_tasks", 30),
    ],
)
def test_the_limit_that_binds_is_named_with_its_value(scene, case, level, key, value):
    evidence = outcomes(scene)[case].finding.evidence
    assert (evidence["level"], evidence[key]) == (level, value)


def test_a_cache_that_has_filled_is_not_blamed_on_the_node(replay):
    out = replay("paging-cured", "explain", "mapped", "-o", "json").out
    assert "has room to keep it" in out
    assert "node-short" not in out


def test_lost_time_is_split_at_one_moment(replay):
    """Its wait was put down to the disk at first and to memory later."""
    (told,) = json.loads(replay("paging-cured", "explain", "mapped", "-o", "json").out)["containers"]
    assert told["stall_share"] + told["other_resources"][0]["stall_share"] > 1
    assert 0.7 < sum(told["lost_to"].values()) <= 1


def test_no_wait_counts_twice():
    first, *_, last = reports_of(RECORDINGS / "memory.cgw")
    totals_s = {row.subject.pod: sum(row.stalled_s.values()) for row in last.containers}
    assert totals_s["high"] > 0.5 * last.age_s
    assert totals_s["io-uring"] < 0.2 * last.age_s
    assert max(totals_s.values()) <= last.monotonic_s - first.monotonic_s


def test_a_leak_is_given_its_rate():
    # It takes 512Ki every half second, and a little longer for the work.
    assert 0.8 < outcomes("deaths")["leak"].finding.evidence["growth_bytes_per_s"] / (1 << 20) <= 1


@pytest.mark.parametrize(
    ("name", "pod", "lines"),
    [
        (
            "../../stall/recordings/serial-nobody",
            "numpy-1",
            ("CPUThrottled, limit-too-low (critical)", "Cause: it wants more CPU", "Change: CPU limit"),
        ),
        (
            "memory",
            "mapped",
            ("MemoryStalled, cache-thrash (warning)", "Cause: its files do not fit", "Change: memory limit"),
        ),
        (
            "deaths",
            "leak",
            ("OOMKilled, container-limit (warning)", "Cause: its memory grew steadily", "Change: memory limit"),
        ),
        ("tasks", "fixed-pool", ("no finding", "using 17m with no limit", "Change: none needed")),
    ],
    ids=["throttled", "thrashing", "killed", "healthy"],
)
def test_explain_opens_with_the_verdict_the_cause_and_the_change(replay, name, pod, lines):
    # Everything on the emulated node waits for a CPU.
    printed = replay(name, "explain", pod, "--cpu-contended-percent", "100").out.splitlines()
    assert [line for line, wanted in zip(printed[:3], lines, strict=True) if wanted not in line] == []


def test_a_healthy_pod_gets_no_plot_and_no_table(replay):
    *answer, gap, reach = replay("memory", "explain", "full-of-cache").out.splitlines()
    assert (len(answer), gap) == (3, "")
    assert reach.startswith("Checked ")


def test_the_post_mortem_of_a_loop_plots_the_last_run_that_was_sampled(replay):
    out = replay("deaths", "explain", "thumbs").out
    assert "The memory-backed volume cache held" in out
    assert "Memory before the kill: tmpfs and shared" in out
    assert "CPU use" not in out


def test_check_says_when_the_last_kill_was(replay):
    findings = json.loads(replay("deaths", "check", "-o", "json").out)["findings"]
    (loop,) = (each for each in findings if (each["pod"], each["reason"]) == ("too-small", "OOMKilled"))
    assert loop["evidence"]["last_kill"] > loop["since"]
    assert f"That was at {loop['evidence']['last_kill']}" in replay("deaths", "check").out


def test_top_lists_the_killed_first_whether_or_not_they_run(replay):
    rows = json.loads(replay("deaths", "top", "-o", "json").out)["containers"]
    assert {row["pod"] for row in rows[:5]} == {case.name for case in development.DEATHS}

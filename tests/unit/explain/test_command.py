"""`cgwatch explain` on recordings and plain copies."""

import io
import json

import pytest
from msgspec.structs import replace

from tests.support import bandwidth as kernel
from tools.support.loads import count, inspected, node_with, run, saturate, spin
from tools.support.pods import container, pod, resources

SPIKY = {"cpu_usage_us": 0.088, "nr_periods": 8, "nr_throttled": 2.5, "throttled_us": 0.11, "throttled_local_us": 0.11}


@pytest.fixture
def explain(cgwatch, tmp_path):
    def replay(scenario, *args):
        result = cgwatch("explain", *args, "--from", scenario.save(tmp_path / "node.cgw"))
        assert "internal error" not in result.err
        return result

    return replay


@pytest.fixture
def explained(explain):
    return lambda scenario, *args: json.loads(explain(scenario, "web", "-o", "json", *args).out)["containers"][0]


def sampled(scenario, arrivals, millicores=200, levels=("app", None), **options):
    capture, _ = kernel.run(arrivals, millicores, **options)
    traces = tuple(replace(capture.traces[0], cgroup_id=scenario.cgroup_id("web", level)) for level in levels)
    scenario.frame.answers.append(replace(capture, traces=traces))


def spiky(cpu_ms=35, every_ms=400, **metadata):
    scenario = node_with(pod("web", container(cpu=(100, 200)), **metadata))
    run(scenario, 9, **SPIKY)
    sampled(scenario, kernel.pulses(cpu_ms, every_ms))
    run(scenario, 1, **SPIKY)
    return scenario


def saturated():
    scenario = node_with()
    spin(scenario, 9)
    sampled(scenario, kernel.always())
    spin(scenario, 1)
    return scenario


def test_spikes_that_burst_would_cure_get_a_limit_as_in_check_and_the_annotation_as_another_way(explained):
    result = explained(spiky())
    assert (result["cause"], result["burst"]["verdict"]) == ("spikes", "cures")
    assert (result["change"]["summary"], result["alternative"]["summary"]) == ("limit 390m", "cgwatch/cpu-burst=100%")


def test_spikes_beyond_twice_the_quota_get_a_limit_first(explained):
    result = explained(spiky(60, 600))
    assert result["change"]["summary"].startswith("limit")
    assert (result["burst"]["verdict"], result["alternative"]["summary"]) == ("helps", "cgwatch/cpu-burst=100%")


def test_huge_spikes_get_no_burst(explained):
    result = explained(spiky(200, 2000))
    assert (result["burst"]["verdict"], result["alternative"]) == ("cannot-help", None)
    assert "far larger than the 20ms" in result["burst"]["message"]


def test_a_pod_that_a_vpa_resizes_gets_the_limit_first(explained):
    result = explained(spiky(annotations={"vpaObservedContainers": "app"}))
    assert result["change"]["summary"] == "limit 390m"
    assert "burst.allow-vpa" in result["alternative"]["lasting"]["text"]


@pytest.mark.parametrize(("value", "note"), [("100%", "asks for burst"), ("lots", "'lots' is not valid")])
def test_burst_that_was_asked_for_in_vain_is_not_advised_again(explained, value, note):
    result = explained(spiky(annotations={"cgwatch/cpu-burst": value}))
    assert (result["change"]["summary"], result["alternative"]) == ("limit 390m", None)
    assert any(note in each for each in result["notes"])


def test_burst_in_force_shows_its_use_and_the_stall_without_it(explained):
    scenario = node_with()
    for level in ("app", None):
        scenario.set("web", level, cpu_burst_us=20_000, nr_bursts=0, burst_used_us=0)
    scenario.tick()
    run(scenario, 9, cpu_usage_us=0.088, nr_periods=7, nr_bursts=2, burst_used_us=0.03)
    sampled(scenario, kernel.pulses(35, 400), burst_percent=100)
    scenario.tick()
    result = explained(scenario)
    burst = result["burst"]
    assert (burst["verdict"], burst["bursts"], burst["used_us"], burst["stall_with_share"]) == ("on", 18, 270_000, 0)
    assert burst["stall_without_share"] == pytest.approx(kernel.mean_stall(kernel.pulses(35, 400), 200), rel=0.15)
    assert result["change"] is None


def test_a_saturated_container_gets_bounds_and_no_burst(explain):
    result = explain(saturated(), "web")
    assert result.status == 1
    for expected in (
        "default/web/app: CPUThrottled, limit-too-low (critical)",
        "up to 5.0%",
        "is at most 950m",
        "Burst cannot help: it spends all of its quota",
        "static CPU Manager",
        "\n    kubectl -n default set resources deployment/web -c app --requests=cpu=100m --limits=cpu=1\n",
    ):
        assert expected in result.out
    assert not [line for line in result.out.splitlines() if line != line.rstrip()]


def test_a_target_that_is_met_needs_no_change(explained):
    assert explained(saturated(), "--target", "90%")["change"] is None


def test_with_a_target_a_limit_that_is_never_reached_comes_down(explained):
    scenario = node_with(pod("web", container(cpu=(500, 1000))))
    run(scenario, 9, cpu_usage_us=0.088)
    sampled(scenario, kernel.pulses(35, 400), 1000)
    run(scenario, 1, cpu_usage_us=0.088)
    assert explained(scenario)["change"] is None
    result = explained(scenario, "--target", "1%")
    assert result["change"]["lasting"]["command"].endswith("--requests=cpu=500m --limits=cpu=500m")
    assert "of 390m, but one cut takes off half at most" in result["change"]["lasting"]["text"]
    assert any("at its busiest" in note for note in result["notes"])


def test_a_target_lowers_no_limit_of_a_container_that_was_not_singled_out(explained):
    scenario = node_with(pod("web", container(cpu=(500, 1000)), container("proxy", cpu=(500, 1000))))
    run(scenario, 9, cpu_usage_us=0.088)
    sampled(scenario, kernel.pulses(35, 400), 1000)
    run(scenario, 1, cpu_usage_us=0.088)
    among_others, named = (explained(scenario, "--target", "1%", *more) for more in ((), ("-c", "app")))
    assert (among_others["container"], among_others["change"]) == ("app", None)
    assert named["change"]["summary"] == "limit 500m"


def test_dropping_the_limit_names_the_pools_that_would_grow(explained):
    scenario = node_with()
    inspected(scenario, {"runtime": "go", "cpu_cores": 0.088})
    run(scenario, 9, **SPIKY)
    sampled(scenario, kernel.pulses(35, 400))
    run(scenario, 1, **SPIKY)
    notes = " ".join(explained(scenario)["notes"])
    assert "a request alone is the better cure" in notes
    assert "all 4 CPUs of the node" in notes
    assert "GOMAXPROCS" in notes


def test_it_says_whether_the_runtime_sees_its_limit(explained):
    scenario = node_with()
    inspected(scenario, {"version": "3.12", "cpu_cores": 0.2})
    spin(scenario, 10)
    assert any("CPython 3.12" in note for note in explained(scenario)["notes"])


def test_a_pod_level_limit_is_the_one_that_is_replayed(explained):
    """The container has a copy of the limit, and here it is always the copy that runs out first."""
    scenario = node_with(pod("web", container(), pod_resources=resources(cpu=(100, 200))))
    spin(scenario, 9)
    sampled(scenario, kernel.always())
    capture = scenario.frame.answers.pop()
    own, of_pod = capture.traces
    zeros = [0] * len(capture.offsets_us)
    of_pod = replace(of_pod, nr_throttled=zeros, throttled_us=zeros, throttled_local_us=zeros)
    scenario.frame.answers.append(replace(capture, traces=(own, of_pod)))
    spin(scenario, 1)
    result = explained(scenario)
    assert (result["cause"], result["what_if"]["level"]) == ("pod-limit", "pod")
    assert result["sampled"]["throttled_share"] == pytest.approx(0.8, abs=0.02)
    assert result["change"]["summary"] == "pod limit 1"


def test_a_resize_during_the_capture_voids_the_table(explained):
    scenario = node_with()
    spin(scenario, 5)
    scenario.add(pod("web", container(cpu=(100, 300))))
    spin(scenario, 4, limit=0.3)
    sampled(scenario, kernel.always())
    spin(scenario, 1, limit=0.3)
    result = explained(scenario)
    assert result["what_if"] is None
    assert any("quota changed" in note for note in result["notes"])


def past_stall():
    web = pod("web", container(cpu=(100, 200)))
    scenario = node_with(web)
    scenario.tick(10, step_s=10)
    scenario.tick()
    spin(scenario, 12, step_s=10)
    scenario.tick(30, step_s=10)
    return scenario, web


def test_the_past_is_explained_by_its_worst_moment(explain):
    document = json.loads(explain(past_stall()[0], "web", "-o", "json").out)
    (result,) = document["containers"]
    assert (result["cause"], result["what_if"]) == ("limit-too-low", None)
    assert result["stall_share"] == pytest.approx(0.8, abs=0.02)
    assert "That has passed" in result["notes"][0]
    assert "a request alone" not in " ".join(result["notes"])  # its low use was the limit's doing
    assert [(each["reason"], bool(each["closed"])) for each in document["findings"]] == [("CPUThrottled", True)]


def test_an_open_finding_is_shown_at_its_worst_and_says_how_it_ended(explain):
    scenario = node_with()
    spin(scenario, 40)
    assert "down to" not in explain(scenario, "web").out
    run(scenario, 40, **SPIKY)
    (line,) = (line for line in explain(scenario, "web").out.splitlines() if line.startswith("  critical CPUThrottled"))
    assert "down to warning at the end" in line


def test_a_capture_from_a_calm_time_does_not_stand_for_the_worst(explained):
    scenario, _ = past_stall()
    sampled(scenario, kernel.pulses(5, 400))
    scenario.tick()
    result = explained(scenario)
    assert (result["cause"], result["what_if"], result["change"]["summary"]) == ("limit-too-low", None, "limit 1")


def test_since_leaves_out_what_came_before(explain):
    result = explain(past_stall()[0], "web", "--since", "1m")
    assert (result.status, result.out.splitlines()[0]) == (0, "default/web/app: not stalled")


def test_a_pod_that_has_gone_keeps_its_cause_and_loses_its_stopgap(explained):
    scenario, web = past_stall()
    scenario.delete(web)
    scenario.tick(2)
    result = explained(scenario)
    assert (result["running"], result["cause"], result["change"]["stopgap"]) == (False, "limit-too-low", None)
    assert "deployment/web" in result["change"]["lasting"]["command"]


def test_a_limit_that_has_since_changed_is_pointed_out(explained):
    scenario, _ = past_stall()
    scenario.add(pod("web", container(cpu=(100, 1000))))
    scenario.tick(4, step_s=10)
    result = explained(scenario)
    assert "has since changed to 1" in result["notes"][0]
    assert result["change"]["stopgap"] is None


def test_the_worst_container_comes_first_and_a_healthy_one_takes_three_lines(explain):
    scenario = node_with(pod("web", container("proxy", cpu=(10, 500)), container(cpu=(100, 200))))
    for _ in range(10):
        saturate(scenario)
        count(scenario, container="proxy", cpu_usage_us=0.01)
        scenario.tick()
    lines = explain(scenario, "web").out.splitlines()
    assert lines[0].startswith("default/web/app: CPUThrottled")
    assert lines[lines.index("default/web/proxy: not stalled") + 2 :][:2] == ["  Change: none needed", ""]
    assert "proxy" not in explain(scenario, "web", "-c", "app").out


def test_plots_fall_back_to_ascii(explain, monkeypatch):
    monkeypatch.setattr("sys.stdout", stream := io.TextIOWrapper(io.BytesIO(), "ascii"))
    explain(saturated(), "web")
    assert b"|#####" in stream.buffer.getvalue()


def test_names_cannot_drive_the_terminal(explain):
    scenario = node_with(pod("web", container("[red]a\x1b[2J", cpu=(100, 200))))
    scenario.tick(3)
    assert "web/[red]a\\x1b[2J" in explain(scenario, "web").out


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["nope"], "no pod nope"),
        (["web"], "choose one with -n"),
        (["shop/web", "-c", "nope"], "has no container nope"),
        (["web", "--target", "100"], "not a percentage"),
        (["web", "--duration", "5m"], "use --since"),
    ],
)
def test_bad_usage_gets_one_line(explain, args, cause):
    result = explain(
        node_with(pod("web"), pod("web", namespace="shop", uid="00000000-0000-0000-0000-000000000001")), *args
    )
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert cause in result.err


def test_a_plain_copy_cannot_tell_a_stall(cgwatch, capture):
    node = capture("healthy-systemd-crun")
    inputs = ("--root", node / "root", "--pods", node / "pods.json")
    first = json.loads(cgwatch("check", *inputs, "-o", "json").out)["containers"][0]
    result = cgwatch("explain", f"{first['namespace']}/{first['pod']}", *inputs)
    assert result.status == 2
    assert "needs two samples" in result.err


def test_a_crash_looping_pod_still_shows_its_findings(cgwatch, capture):
    node = capture("resize-faults")
    result = cgwatch("explain", "oom-loop", "--root", node / "root", "--pods", node / "pods.json")
    assert (result.status, result.out.splitlines()[0]) == (1, "default/oom-loop/app: ResizeNotLanded")
    assert "ResizeNotLanded" in result.out

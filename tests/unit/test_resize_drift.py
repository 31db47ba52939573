"""ResizeNotLanded and LimitDrift: every right value is quiet, and its nearest wrong one is not."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from cgwatch.config.schema import AllSettings
from cgwatch.model.frame import PodFeed
from cgwatch.model.host import Host, NodeInfo
from cgwatch.model.survey import KubeletPolicy, Survey
from cgwatch.topics.shared.landing.settings import ResizeSettings
from tests.support.resizes import MI, done, patched, running, seen, web
from tools.support.pods import container, pod, resources

CONFIRMED = 8  # ticks


def found(node):
    return [(each.reason, each.cause, each.evidence["level"]) for each in node.tick(CONFIRMED).findings]


DRIFT = [("LimitDrift", "overwritten", "container")]
POD_DRIFT = [("LimitDrift", "overwritten", "pod")]


@pytest.mark.parametrize(
    ("level", "values", "findings"),
    [
        ("app", {"cpu_quota_us": 42_000}, []),
        (None, {"cpu_quota_us": 42_000}, []),
        ("app", {"cpu_quota_us": 83_400, "cpu_period_us": 200_000}, []),
        ("app", {"cpu_quota_us": 21_000, "cpu_period_us": 50_000}, []),
        ("app", {"cpu_quota_us": None, "memory_max_bytes": None, "cpu_weight": None}, []),
        ("app", {"cpu_weight": 17}, []),
        ("app", {"cpu_weight": 0}, []),
        (None, {"cpu_weight": 5}, []),
        ("app", {"cpu_quota_us": 41_800}, DRIFT),
        ("app", {"cpu_period_us": 200_000}, DRIFT),
        ("app", {"cpu_quota_us": "max"}, DRIFT),
        ("app", {"cpu_weight": 5}, DRIFT),
        ("app", {"memory_max_bytes": 99_942_400}, DRIFT),
        ("app", {"memory_max_bytes": 100_003_840}, DRIFT),
        (None, {"cpu_weight": 17}, POD_DRIFT),
        (None, {"cpu_quota_us": "max"}, POD_DRIFT),
        (None, {"memory_max_bytes": "max"}, POD_DRIFT),
    ],
)
def test_values_for_417m_and_100_megabytes(level, values, findings):
    node = running(web((100, 417), (MI, 100_000_000)))
    node.set("web", level, **values)
    assert found(node) == findings


@settings(max_examples=60)
@given(st.integers(10, 64_000), st.integers(-15, 15))
def test_no_quota_but_the_exact_and_the_rounded_one_is_accepted(millicores, step):
    actual = max(10, millicores + step)
    node = running(web((1, millicores)))
    node.set("web", cpu_quota_us=actual * 100)
    assert bool(found(node)) == (actual not in (millicores, -(-millicores // 10) * 10))


def test_an_unknown_page_size_allows_any_real_one():
    node = running(web(memory=(MI, 100_000_000)))
    node.frame.host = Host(2)
    node.set("web", memory_max_bytes=99_942_400)
    assert found(node) == []
    node.set("web", memory_max_bytes=99_942_400 + 4096)
    assert found(node) == DRIFT


def test_a_cgroup_that_was_empty_is_judged_once_it_holds_a_process():
    node = running(web())
    node.set("web", cpu_quota_us=30_000, populated=0)
    assert found(node) == []
    node.set("web", populated=1)
    assert found(node) == [("LimitDrift", None, "container")]


def test_a_difference_needs_a_fresh_get_and_clears_at_once():
    node = running(web())
    node.answers_fetches = False
    node.set("web", cpu_quota_us=30_000)
    assert found(node) == []
    node.answers_fetches = True
    assert found(node) == DRIFT
    node.set("web", cpu_quota_us=50_000)
    assert node.tick().findings == ()


def test_stale_pods_are_not_judged():
    node = running(web())
    node.frame.pod_feed = PodFeed("stale", "connection refused")
    node.set("web", cpu_quota_us=30_000)
    assert found(node) == []
    assert any("ResizeNotLanded" in each.reasons for each in node.report.skipped)


def test_an_outage_neither_ends_nor_repeats_a_finding_but_the_kernel_can_end_it():
    node = running(web())
    node.set("web", cpu_quota_us=30_000)
    for state in ("live", "stale", "live", "stale"):
        node.frame.pod_feed = PodFeed(state)
        assert found(node) == DRIFT
    assert [change.kind for change in node.changes] == ["opened"]
    node.set("web", cpu_quota_us=50_000)
    assert found(node) == []


def test_the_pod_cgroup_is_checked_while_no_container_runs():
    before = web(memory=(MI, 60 * MI))
    node, after = running(before), done(patched(before, memory=(MI, 400 * MI)))
    after["status"]["containerStatuses"][0]["state"] = {"waiting": {"reason": "CrashLoopBackOff"}}
    node.remove_cgroup("web", "app")
    node.declare(after)
    assert found(node) == [("ResizeNotLanded", None, "pod")]
    assert node.report.findings[0].severity == "critical"


@pytest.mark.parametrize("stage", [lambda p: p, seen, lambda p: seen(p, "InProgress"), lambda p: seen(p, "Pending")])
def test_old_values_are_right_until_the_kubelet_says_done(stage):
    node = running(web())
    node.declare(stage(patched(web(), cpu=(300, 900))))
    node.tick(30)
    assert not {"ResizeNotLanded", "LimitDrift"} & {change.finding.reason for change in node.changes}


def test_a_limit_that_the_spec_has_just_gained_is_not_missing_on_a_kubelet_without_generations():
    before = web(cpu=(100, None))
    node, after = running(before, pod("other", container(cpu=(10, 100)))), patched(before)
    del after["status"]["observedGeneration"]
    node.declare(after)
    assert found(node) == []


def test_a_status_that_lags_or_lacks_a_key_is_no_fault():
    node, after = running(web()), seen(patched(web(), cpu=(100, 900)))
    node.add(done(after))
    del after["status"]["containerStatuses"][0]["resources"]["limits"]["memory"]
    node.declare(after)
    assert found(node) == []


def test_a_value_that_a_runtime_plugin_rewrote_is_right():
    node = running(pod("web", container(cpu=(100, 500), resources=resources((100, 450), (None, 64 * MI)))))
    node.set("web", cpu_quota_us=50_000, memory_max_bytes=64 * MI)
    node.set("web", cpu_quota_us=45_000)
    node.set("web", None, cpu_quota_us=50_000, memory_max_bytes="max")
    assert found(node) == []
    node.set("web", cpu_quota_us=40_000)
    assert node.tick(CONFIRMED).findings[0].reason == "LimitDrift"


def test_refused_values_in_the_kernel_are_a_fault_even_when_the_status_repeats_them():
    before = web((200, 200), (64 * MI, 64 * MI))
    node, after = running(before), seen(patched(before, (9000, 9000), (64 * MI, 64 * MI)), "Pending", "Infeasible")
    after["status"]["containerStatuses"][0]["resources"] = after["spec"]["containers"][0]["resources"]
    node.declare(after)
    node.set("web", cpu_quota_us=900_000)
    assert ("ResizeNotLanded", "refused") in [(each.reason, each.cause) for each in node.tick(CONFIRMED).findings]


@pytest.mark.parametrize("level", ["app", None])
def test_a_pod_with_a_refused_resize_is_still_verified(level):
    node = running(web())
    node.declare(seen(patched(web(), cpu=(9000, 9000)), "Pending", "Infeasible"))
    node.set("web", level, cpu_quota_us=20_000)
    (finding,) = (each for each in node.tick(CONFIRMED).findings if each.reason == "ResizeNotLanded")
    assert (finding.evidence["expected"], finding.evidence["actual"]) == (50_000, 20_000)


def without_quota(node, name="web"):
    node.set(name, cpu_quota_us="max")
    node.set(name, None, cpu_quota_us="max")


def test_quota_is_off_only_if_nobody_has_one():
    node = running(web(), pod("other", container(cpu=(10, 100))))
    without_quota(node)
    assert found(node) == DRIFT
    without_quota(node, "other")
    assert found(node) == []
    node.frame.survey = Survey(kubelet_policy=KubeletPolicy(cfs_quota=True))
    assert len(found(node)) == 2


def test_older_pods_keep_their_quota_when_the_kubelet_switches_it_off():
    node = running(pod("old", container(cpu=(10, 100)), started_wall_s=1000), web(started_wall_s=2000))
    node.set("web", cpu_quota_us="max")
    assert found(node) == DRIFT
    without_quota(node)
    assert found(node) == []


@pytest.mark.parametrize(
    ("millicores", "cpuset", "manager", "is_fault"),
    [
        (2000, "2-3", None, False),
        (2000, None, None, False),
        (2000, "0-3", "static", False),
        (2000, "0-3", None, True),
        (2000, "1-3", None, True),
        (2000, "2-3", "none", True),
        (1500, "2-3", "static", True),
    ],
)
def test_exclusive_cpus_need_no_quota(millicores, cpuset, manager, is_fault):
    node = running(web((None, millicores), (None, MI)), pod("other", container(cpu=(10, 100))))
    node.frame.survey = Survey(kubelet_policy=KubeletPolicy(cpu_manager_policy=manager))
    without_quota(node)
    node.set("web", cpuset=cpuset)
    assert bool(found(node)) == is_fault


@pytest.mark.parametrize(
    ("selector", "koordlet", "is_exempt"),
    [("*", False, True), ("pool=batch", False, True), (None, True, True), ("pool=web", False, False)],
)
def test_a_quota_tuner_owns_quotas_but_not_memory(selector, koordlet, is_exempt):
    node = running(web(), settings=AllSettings(resize=ResizeSettings(quota_tuner_nodes=selector)))
    node.frame.node_info, node.frame.survey = NodeInfo(labels={"pool": "batch"}), Survey(koordlet_running=koordlet)
    node.set("web", cpu_quota_us=70_000, memory_max_bytes=MI)
    resources_at_fault = {each.resource for each in node.tick(CONFIRMED).findings}
    assert resources_at_fault == ({"memory"} if is_exempt else {"cpu", "memory"})


@pytest.mark.parametrize(("runtime_class", "pod_usage_us"), [("gvisor", 0), ("secure", 5000)])
def test_a_sandboxed_pod_is_judged_by_its_pod_cgroup(runtime_class, pod_usage_us):
    sandboxed = web()
    sandboxed["spec"]["runtimeClassName"] = runtime_class
    node = running(sandboxed)
    node.set("web", None, cpu_usage_us=pod_usage_us)
    node.set("web", cpu_quota_us="max", memory_max_bytes="max")
    assert found(node) == []
    node.set("web", None, memory_max_bytes=MI)
    assert found(node) == POD_DRIFT


def test_an_empty_pod_cgroup_is_not_judged_when_the_drivers_disagree():
    node = running(web())
    inside = node.engine.node.tracks[node.cgroup_id("web")].cgroup
    node.frame.cgroups.append(replace(inside, parent_id=None, stray=True))
    node.set("web", cpu_usage_us=1)
    node.set("web", None, cpu_quota_us="max", cpu_weight=100)
    assert found(node) == []


def test_limits_that_admission_gave_a_mirror_pod_are_not_expected():
    mirror = pod("web", container(cpu=(100, 500), resources={}), annotations={"kubernetes.io/config.mirror": "ab" * 16})
    node = running(mirror, pod("other", container(cpu=(10, 100))))
    without_quota(node)
    assert found(node) == []


def test_a_container_without_a_limit_has_none_or_the_pods():
    node = running(pod("web", container(), pod_resources=resources((100, 400))))
    for quota_us, is_fault in ((40_000, False), ("max", False), (30_000, True)):
        node.set("web", cpu_quota_us=quota_us)
        assert bool(found(node)) == is_fault


def test_a_pod_level_status_that_echoes_a_stale_cgroup_proves_nothing():
    before = pod("web", container(), pod_resources=resources((100, 400)))
    after = pod("web", container(), pod_resources=resources((100, 800)), generation=2)
    after["status"]["resources"] = before["spec"]["resources"]
    node = running(before)
    node.declare(after)
    node.set("web", cpu_quota_us=80_000)
    assert found(node) == [("ResizeNotLanded", None, "pod")]


@pytest.mark.parametrize(("half_period", "most_openings"), [(2, 1), (30, 2)])
def test_a_flapping_value_stays_one_finding_until_it_rests(half_period, most_openings):
    node = running(web())
    for _ in range(8):
        for quota_us in ("max", 50_000):
            node.set("web", cpu_quota_us=quota_us)
            node.tick(half_period)
    (finding,) = node.report.findings
    assert (finding.cause, finding.evidence["interval_s"]) == ("flapping", 2 * half_period)
    assert [change.kind for change in node.changes].count("opened") <= most_openings
    assert node.tick(4 * half_period + 10).findings == ()


def test_resizes_back_and_forth_behind_a_lagging_watch_are_not_flapping():
    latest = web()
    node = running(latest)
    for millicores in (900, 500) * 4:
        latest = done(patched(latest, cpu=(100, millicores)))
        node.set("web", cpu_quota_us=millicores * 100)
        node.tick(3)
        node.add(latest)
        node.tick(3)
    assert node.changes == []

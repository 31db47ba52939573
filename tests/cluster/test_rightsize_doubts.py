"""`cgwatch rightsize` on a real Prometheus that lacks series, or holds odd ones. No cluster is needed."""

import json
import time

import numpy as np
import pytest

from cgwatch.model.text import format_time
from tools.lab.sizing.apps import DAY_S, HOUR_S, MIB, Apps, sized
from tools.lab.sizing.store import Store
from tools.support.documents import schema_faults

UNTIL_S = int(time.time()) // DAY_S * DAY_S
SPAN_S, GIB = 4 * DAY_S, 1024 * MIB
LARGE = sized(("1", "2"), ("2Gi", "4Gi"))
HPA = "kube_horizontalpodautoscaler"
PEAK, KILL_REASON = "container_memory_max_usage_bytes", "kube_pod_container_status_last_terminated_reason"
THROTTLED_S = "container_cpu_cfs_throttled_seconds_total"


def without(apps, pod, *names, keeping=lambda times_s: times_s < 0):
    """Drop these series of a pod, or all of their samples but some."""
    for index, each in enumerate(apps.series):
        if each.labels.get("pod") == pod["pod"] and each.labels["__name__"] in names:
            kept = keeping(each.times_s)
            values = np.broadcast_to(each.values, kept.shape)[kept]
            apps.series[index] = each._replace(times_s=each.times_s[kept], values=values)


def hpa(apps, namespace, name, target=None, metric=None):
    own, now = {"namespace": namespace, "horizontalpodautoscaler": name}, apps.times_s[-2:]
    apps.add(f"{HPA}_spec_max_replicas", now, 9, **own)
    if target:
        apps.add(f"{HPA}_info", now, 1, **own, scaletargetref_kind="Deployment", scaletargetref_name=target)
        apps.add(f"{HPA}_spec_target_metric", now, 70, **own, metric_name=metric)


def unknowns(apps):
    def pod(name, namespace="shop", **container):
        return apps.pod(namespace, name, **{"resources": LARGE} | container)

    pod("stock")
    without(apps, pod("no-kills"), "kube_pod_container_status_restarts_total")
    without(apps, pod("no-reason", restarts=(apps.times_s > UNTIL_S - DAY_S).astype(int)), KILL_REASON)
    without(apps, pod("no-peak", resources=sized(memory=("512Mi", "1Gi")), peak_bytes=780 * MIB), PEAK)
    without(apps, pod("no-periods"), "container_cpu_cfs_throttled_periods_total")
    without(apps, pod("hour-of-cpu"), "container_cpu_usage_seconds_total", keeping=lambda t: t > UNTIL_S - HOUR_S)
    for name, hours in (("office-gap", range(9, 17)), ("nightly-gap", [2])):
        pod(name, times_s=apps.times_s[~np.isin(apps.times_s % DAY_S // HOUR_S, hours)])
    pod("one-outage", times_s=apps.times_s[abs(UNTIL_S - apps.times_s - 30 * HOUR_S) > 1800])
    for day in range(4):
        times_s = apps.ago((day + 1.1) * DAY_S, (day + 0.1) * DAY_S * bool(day))
        pod("daily-rollout", owner=("ReplicaSet", f"daily-rollout-5d8f7c9b{'bcdf'[day]}"), times_s=times_s)
    pod("four-threads", resources=sized(("1", "1950m")), cores=0.5, throttled=0.15)
    apps.add("go_gc_gomemlimit_bytes", apps.times_s[-2:], 2.5 * GIB, **pod("heap"), container="app")
    for namespace, name in (("namesake", "web"), ("stranger", "by-load")):
        pod("web", namespace), pod("cart", namespace)
        hpa(apps, namespace, name)


def oddities(apps):
    ages_s = UNTIL_S - apps.times_s
    stepping = apps.pod("shop", "steps-back", resources=LARGE, cores=0.0)
    for index, each in enumerate(apps.series):
        if each.labels.get("pod") == stepping["pod"] and each.labels["__name__"].startswith("container_cpu"):
            apps.series[index] = each._replace(values=234_000.0 - (ages_s // 300 % 4 == 0))
    apps.pod("shop", "busy-day", resources=sized(("100m", "2")), cores=np.where(ages_s // DAY_S == 2, 0.9, 0.1))
    for name, limit in (("files", "8Gi"), ("files-unlimited", None)):
        active = 7.6 * GIB * (0.7 + 0.15 * np.sin(ages_s / 9000))
        files = apps.pod("shop", name, resources=sized(memory=("512Mi", limit)), memory_bytes=300 * MIB + active)
        apps.add("container_memory_rss", apps.times_s, 300 * MIB, **files, container="app")
        apps.add("container_memory_cache", apps.times_s, 7.6 * GIB, **files, container="app")
    apps.pod("shop", "crash-loop", restarts=np.maximum(0, HOUR_S - ages_s) // 300)
    apps.pod("shop", "hourly-kill", restarts=np.maximum(0, 4 * HOUR_S - ages_s) // HOUR_S)
    apps.pod("shop", "first-start", times_s=apps.ago(HOUR_S), restarts=(apps.ago(HOUR_S) > UNTIL_S - HOUR_S) * 1)
    for hour in range(48):
        times_s = apps.ago((hour + 0.5) * HOUR_S, hour * HOUR_S)
        job = ("Job", f"report-{times_s[0] // 60}")
        run = apps.pod("shop", "report", job, times_s, resources=sized(memory=("100Mi", "100Mi")))
        without(apps, run, *(each.labels["__name__"] for each in apps.series if "id" in each.labels))
        apps.add("kube_pod_container_status_terminated_reason", times_s, 1, **run, container="app", reason="OOMKilled")


def caps(apps):
    now, killed = apps.times_s[-2:], {"restarts": (apps.times_s > UNTIL_S - DAY_S).astype(int)}
    for namespace, limit in (("ranged", "400Mi"), ("quota", "400Mi"), ("huge", "14Gi")):
        apps.pod(namespace, "web", resources=sized(memory=("256Mi", limit)), **killed)
    own = {"limitrange": "small", "type": "Container", "resource": "memory", "constraint": "max"}
    apps.add("kube_limitrange", now, 512 * MIB, namespace="ranged", **own)
    for kind in ("hard", "used"):
        apps.add(
            "kube_resourcequota", now, GIB, namespace="quota", resourcequota="team", resource="limits.memory", type=kind
        )
    apps.add("kube_node_status_allocatable", now, 16 * GIB, node="a", resource="memory")


def random_fleet(seed):
    """Workloads of mixed sizes and troubles, with what kube-prometheus-stack keeps and throttled seconds."""
    apps, random = Apps(UNTIL_S, SPAN_S, 900), np.random.default_rng(seed)
    for index in range(24):
        cpu = [("1", "2"), ("2", "2"), ("500m", "1950m"), ("800m", None)][random.integers(4)]
        memory = [("1Gi", "1Gi"), ("1Gi", "4Gi"), ("2Gi", None)][random.integers(3)]
        size, throttled = random.uniform(50, 500) * MIB, random.choice([0, 0, 0.005, 0.015, 0.2])
        killed = apps.times_s > UNTIL_S - random.uniform(0, 3 * SPAN_S)
        pod = apps.pod(
            "fleet",
            f"app{index}",
            resources=sized(cpu, memory),
            cores=random.uniform(0.01, 0.4) * random.lognormal(0, 0.2, len(apps.times_s)),
            memory_bytes=size,
            peak_bytes=size * random.choice([1, 1.9]),
            throttled=throttled,
            restarts=killed.astype(int) if not killed.all() else 0,
        ) | {"container": "app"}
        cached = size * random.uniform(0, 0.6)
        apps.add("container_memory_rss", apps.times_s, size - cached, **pod)
        apps.add("container_memory_cache", apps.times_s, cached, **pod)
        if cpu[1]:
            held_s = throttled * random.uniform(0.1, 6) * (apps.times_s - apps.times_s[0])
            apps.add(THROTTLED_S, apps.times_s, held_s, **pod)
        if random.random() < 0.25:
            hpa(
                apps,
                "fleet",
                random.choice([f"app{index}", f"scaler{index}"]),
                f"app{index}",
                random.choice(["cpu", "memory"]),
            )
    return apps.series


FLEET = random_fleet(seed=26)
NAMES = sorted({each.labels["__name__"] for each in FLEET} - {"kube_pod_owner"})  # without that, there is no answer


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    apps = Apps(UNTIL_S, SPAN_S, 300)
    for add in (unknowns, oddities, caps):
        add(apps)
    series = [each._replace(labels=each.labels | {"cluster": "cases"}) for each in apps.series]
    for name in ("nothing", *NAMES):
        kept = (each for each in FLEET if each.labels["__name__"] != name)
        series += [each._replace(labels=each.labels | {"cluster": f"without-{name}"}) for each in kept]
    with Store(tmp_path_factory.mktemp("store")) as store:
        store.write(series)
        yield store


@pytest.fixture
def ask(cgwatch, store):
    def run(*words, cluster="cases"):
        flags = (f"--prometheus={store.url}", f"--prometheus-label=cluster={cluster}", "--since=4d", "-ojson")
        result = cgwatch("rightsize", *flags, f"--until={format_time(UNTIL_S)}", *words)
        assert result.out, result.err
        return json.loads(result.out)

    return run


@pytest.fixture
def row(ask):
    """The row of a Deployment, with the notes of its answer."""

    def run(name, namespace="shop", kind="deployment"):
        answer = ask("-n", namespace, f"{kind}/{name}")
        return answer["rows"][0] | {"notes": " ".join(answer["notes"])}

    return run


def changed(row):
    return {name.rpartition("_")[0] for name, value in row["advised"].items() if value is not None}


@pytest.mark.parametrize("name", ["stock", "one-outage", "daily-rollout"])
def test_the_series_of_a_stock_stack_give_cuts_of_half_at_most(row, name):
    found = row(name)
    assert list(found["advised"].values()) == [0.5, None, 1 * GIB, 2 * GIB]
    assert list(found["needed"].values()) == [0.21, None, 232 * MIB, 248 * MIB]


def test_a_note_says_that_no_series_shows_a_vpa(row):
    assert "No series shows an HPA or a VPA" in row("stock")["notes"]


@pytest.mark.parametrize(
    ("name", "cut", "series"),
    [
        ("no-kills", {"cpu_request"}, "kube_pod_container_status_restarts_total"),
        ("no-reason", {"cpu_request"}, "_last_terminated_reason"),
        ("no-peak", {"memory_request"}, PEAK),
        ("no-periods", {"memory_request", "memory_limit"}, "container_cpu_cfs_throttled_periods_total"),
    ],
)
def test_a_missing_series_forbids_its_cuts_and_is_named(row, name, cut, series):
    found = row(name)
    assert changed(found) == cut
    assert series in found["notes"]


@pytest.mark.parametrize("name", ["office-gap", "nightly-gap"])
def test_a_daily_gap_forbids_every_cut(row, name):
    found = row(name)
    assert changed(found) == set()
    assert "a gap of" in found["reason"]


def test_an_hour_of_cpu_samples_does_not_pass_for_four_days(row):
    found = row("hour-of-cpu")
    assert changed(found) == {"memory_request", "memory_limit"}
    assert "CPU: too little history" in found["reason"]


@pytest.mark.parametrize(("namespace", "cut"), [("namesake", ["cart"]), ("stranger", [])])
def test_an_hpa_of_which_only_a_count_is_kept_forbids_cuts_where_it_may_scale(ask, namespace, cut):
    answer = ask("-n", namespace)
    assert [each["workload"]["name"] for each in answer["rows"] if changed(each)] == cut
    assert f"{HPA}_info" in " ".join(answer["notes"])


def test_a_stall_is_not_belittled_where_throttled_seconds_are_missing(row):
    found = row("four-threads")  # four threads at this limit lose 7.7%
    assert 0.04 < found["use"]["cpu_stall_share"] < 0.15
    assert found["advised"]["cpu_limit_cores"] > 1.95
    assert THROTTLED_S in found["notes"]


def test_nothing_is_cut_below_a_known_heap_cap(row):
    found = row("heap")
    assert (found["advised"]["memory_limit_bytes"] or 4 * GIB) > 2.5 * GIB
    assert found["advised"]["memory_request_bytes"] is None


def test_a_counter_that_steps_back_is_no_use_and_no_stall(row):
    found = row("steps-back")
    assert found["use"]["cpu_busy_cores"] < 0.01
    assert not found["harmed"]


def test_one_busy_day_in_four_sizes_the_request(row):
    assert row("busy-day")["advised"]["cpu_request_cores"] >= 0.9


@pytest.mark.parametrize("name", ["files", "files-unlimited"])
def test_cache_is_no_need(row, name):
    found = row(name)
    assert changed(found) == set()
    assert "file cache" in found["reason"]


def test_a_kill_outranks_a_lack_of_history(row):
    found = row("report", kind="cronjob")
    assert found["reason"].startswith("OOM-killed 48 times")
    assert found["advised"]["memory_limit_bytes"] == 200 * MIB  # each was at start-up


@pytest.mark.parametrize(("name", "limit_mib"), [("crash-loop", 768), ("first-start", 768), ("hourly-kill", 576)])
def test_a_kill_at_start_up_doubles_the_limit_as_in_explain(row, name, limit_mib):
    assert row(name)["advised"]["memory_limit_bytes"] == limit_mib * MIB


@pytest.mark.parametrize(
    ("namespace", "limit", "words"),
    [
        ("ranged", 512 * MIB, "LimitRange small allows at most 512Mi"),
        ("quota", None, "ResourceQuota team"),
        ("huge", 16 * GIB, "the largest node has only 16Gi"),
    ],
)
def test_a_cap_holds_a_raise_and_is_named(row, namespace, limit, words):
    found = row("web", namespace)
    assert found["advised"]["memory_limit_bytes"] == limit
    assert words in found["reason"]


def test_the_json_fits_its_schema(ask):
    assert schema_faults("rightsize", ask(cluster="without-nothing")) == []


@pytest.mark.parametrize("name", NAMES)
def test_taking_a_series_away_never_lowers_a_value_further(ask, name):
    whole, lacking = (ask(cluster=f"without-{each}")["rows"] for each in ("nothing", name))
    assert any(map(changed, whole))
    lower = [
        (full["workload"]["name"], field, value, full["reason"], row["reason"])
        for full, row in zip(whole, lacking, strict=True)
        for field, value in row["advised"].items()
        if value and value < min(float(str(each).replace("max", "inf")) for each in _kept(full, field))
    ]
    assert lower == []


def _kept(row, field):
    """A value as it is now, and as it is advised."""
    return row["current"][field], row["advised"][field] or row["current"][field]

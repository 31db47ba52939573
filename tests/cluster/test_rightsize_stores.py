"""`cgwatch rightsize` on real Prometheus and VictoriaMetrics, filled with made-up history. No cluster is needed."""

import csv
import json
import time

import pytest
import yaml

from cgwatch.cli.main import main
from cgwatch.model.errors import UserError
from cgwatch.model.text import format_time
from cgwatch.prometheus.client import Prometheus
from tools.lab.host import run
from tools.lab.sizing.apps import DAY_S, HOUR_S, MIB, Apps, sized
from tools.lab.sizing.shop import shop
from tools.lab.sizing.store import Store
from tools.lab.tools import client

UNTIL_S = int(time.time()) // DAY_S * DAY_S - HOUR_S
IDLE = [0.01, None, 24 * MIB, 32 * MIB]
CURE = [0.18, 1, None, None]
NOTHING = [None] * 4
EXPECTED = {
    "idle": (IDLE, "CPU to spare (needs a request of 10m); memory to spare"),
    "fine": (NOTHING, "well sized"),
    "hungry": ([0.625, None, 352 * MIB, None], "needs more CPU"),
    "young": (NOTHING, "too little history: 2h"),
    "gaps": (NOTHING, "well sized"),
    "slow-start": ([None, None, 216 * MIB, 1024 * MIB], "memory to spare"),
    "brief-peak": ([None, None, 232 * MIB, 1024 * MIB], "peaked at 900Mi between samples"),
    "java": ([None, None, 232 * MIB, None], "its heap"),
    "tomcat": ([None, None, 232 * MIB, None], "its heap"),
    "meshed": (NOTHING, "well sized"),
    "throttled": (CURE, "throttled 40%"),
    "throttled-plain": (CURE, "throttled about 40%"),
    "scraped-twice": (CURE, "throttled about 40%"),
    "crashing": (CURE, "throttled 40%"),
    "cadvisor-gaps": (NOTHING, "well sized"),
    "cured": (NOTHING, "no harmful stall at its present values"),
    "killed": ([None, None, None, 576 * MIB], "OOM-killed 2 times"),
    "leak": (NOTHING, "leak of 67Mi a day"),
    "fast-leak": ([None, None, None, 768 * MIB], "leak of 60Mi an hour, OOM-killed 14 times; that is no cure"),
    "scaled": ([None, None, *IDLE[2:]], "an HPA scales on its CPU"),
    "vpa-auto": (NOTHING, "a VPA sets its CPU"),
    "vpa-off": (IDLE, "to spare"),
    "db": ([1, 1, 32 * MIB, 32 * MIB], "stays Guaranteed"),
    "bare": (IDLE, "to spare"),
    "report": (IDLE, "to spare"),
}


def flags(store, since="3d"):
    return ["rightsize", f"--prometheus={store.url}", f"--since={since}", f"--until={format_time(UNTIL_S)}"]


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    with (
        Store(tmp_path_factory.mktemp("store")) as one,
        Store(tmp_path_factory.mktemp("store"), "victoria-metrics") as other,
    ):
        series = shop(UNTIL_S).series
        for each in (one, other):
            each.write(series)
        yield {each.program: each for each in (one, other)}


@pytest.fixture
def store(stores):
    return stores["prometheus"]


@pytest.fixture(scope="module", params=["prometheus", "victoria-metrics"])
def rows(request, stores, tmp_path_factory):
    path = tmp_path_factory.mktemp("rows") / "rows.json"
    with path.open("w") as file, pytest.MonkeyPatch.context() as patch:
        patch.setattr("sys.stdout", file)
        assert main([*flags(stores[request.param]), "-n", "shop", "-o", "json"]) == 1
    return {row["workload"]["name"]: row for row in json.loads(path.read_text())["rows"] if row["container"] == "app"}


@pytest.mark.parametrize("name", EXPECTED)
def test_each_workload_gets_its_row(rows, name):
    advised, reason = EXPECTED[name]
    # The servers extrapolate differently at a counter's reset, which may move a limit by one step.
    assert list(rows[name]["needed"].values()) == [
        each and pytest.approx(each, rel=0.1 if name == "crashing" else 0) for each in advised
    ]
    assert reason in rows[name]["reason"]


def test_only_workloads_that_still_run_have_a_row(rows):
    assert rows.keys() == EXPECTED.keys()


def test_a_row_names_the_workload_and_counts_its_replicas(rows):
    assert rows["report"]["workload"] == {"kind": "CronJob", "name": "report"}
    assert list(rows["idle"]["current"].values()) == [1, 2, 512 * MIB, 1024 * MIB]
    assert rows["idle"]["freed"] == {"cpu_cores": 3 * 0.5, "memory_bytes": 3 * 256 * MIB}


def test_restarts_for_other_reasons_are_no_kills(rows):
    assert rows["crashing"]["use"]["oom_kills"] == 0


@pytest.mark.parametrize(
    ("choice", "found"),
    [
        (["deployment/idle"], ["other/idle", "shop/idle"]),
        (["-n", "shop", "sts/db"], ["shop/db"]),
        (["shop/bare"], ["shop/bare"]),
        (["-l", "app.kubernetes.io/name=idle"], ["shop/idle"]),
    ],
)
def test_pods_are_chosen_as_with_kubectl(cgwatch, store, choice, found):
    rows = csv.DictReader(cgwatch(*flags(store), *choice, "-o", "csv").out.splitlines())
    assert [f"{row['namespace']}/{row['workload_name']}" for row in rows] == found


@pytest.mark.parametrize(
    ("choice", "words"),
    [
        (["-n", "shpo"], "knows no pod in namespace shpo"),
        (["deployment/gone"], "knows no running pod of deployment/gone"),
        (["-l", "team=a"], "--metric-labels-allowlist"),
        (["--prometheus-label", "cluster=prod"], "no kube_pod_owner series with cluster=prod"),
    ],
)
def test_a_choice_of_nothing_says_why(cgwatch, store, choice, words):
    result = cgwatch(*flags(store), *choice)
    assert (result.status, result.out) == (2, "")
    assert words in result.err


def test_the_table_opens_with_the_verdict_and_ends_with_the_totals(cgwatch, store):
    lines = cgwatch(*flags(store), "-n", "shop", "deployment/idle").out.splitlines()
    assert lines[0] == "1 of 1 container to change. -o patch prints the changes."
    assert lines[-1] == "Total of requests: frees 1.5 cores and 768Mi."


def test_a_history_much_shorter_than_the_span_is_named(cgwatch, store):
    assert "covers only 3d of these 7d." in cgwatch(*flags(store, "7d"), "-n", "shop", "deployment/fine").out


def test_a_failure_half_way_gives_no_advice(cgwatch, store, monkeypatch):
    query = Prometheus.query

    def failing(self, expression, wall_s):
        if wall_s < UNTIL_S - 2 * DAY_S:
            raise UserError("gone")
        return query(self, expression, wall_s)

    monkeypatch.setattr(Prometheus, "query", failing)
    result = cgwatch(*flags(store))
    assert (result.status, result.out, result.err) == (2, "", "cgwatch: gone\n")


def test_kustomize_takes_the_patches(cgwatch, store, tmp_path):
    result = cgwatch(*flags(store), "-n", "shop", "deployment/meshed", "-o", "patch")
    resources = sized(("1", "2"), ("512Mi", "1Gi"))
    spec = {
        "initContainers": [{"name": "logs", "image": "logs", "resources": resources}],
        "containers": [{"name": "app"}],
    }
    base = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "meshed", "namespace": "shop"}}
    (tmp_path / "base.yaml").write_text(json.dumps(base | {"spec": {"template": {"spec": spec}}}))
    (tmp_path / "sizes.yaml").write_text(result.out)
    (tmp_path / "kustomization.yaml").write_text("{resources: [base.yaml], patches: [{path: sizes.yaml}]}")
    built = yaml.safe_load(run(client("kubectl"), "kustomize", tmp_path).stdout)["spec"]["template"]["spec"]
    assert built["initContainers"] == [
        {"name": "logs", "image": "logs", "resources": sized(("500m", "2"), ("256Mi", "512Mi"))}
    ]
    assert built["containers"] == [{"name": "app"}]
    assert "no patch for shop deployment/meshed istio-proxy" in result.err


def many(count=40):
    apps = Apps(UNTIL_S, 2 * HOUR_S)
    for index in range(count):
        apps.pod(f"team-{index % 2}", f"app{index}", cores=0.05 * (index + 1))
    return apps.series


@pytest.mark.parametrize(
    ("program", "limit"),
    [("prometheus", "--query.max-samples=70"), ("victoria-metrics", "-search.maxUniqueTimeseries=10")],
)
def test_a_query_that_is_too_large_is_cut_up_with_the_same_result(cgwatch, tmp_path, monkeypatch, program, limit):
    results, refusals, refusal = [], [], Prometheus._refusal
    monkeypatch.setattr(Prometheus, "_refusal", lambda *args: refusals.append(args) or refusal(*args))
    for name, limits in (("roomy", []), ("tight", [limit])):
        (tmp_path / name).mkdir()
        with Store(tmp_path / name, program, limits) as store:
            store.write(many())
            results.append(cgwatch(*flags(store, "20m"), "-o", "json"))
    assert len(json.loads(results[0].out)["rows"]) == 40
    assert refusals
    assert results[1] == results[0]


def test_clusters_are_never_mixed(cgwatch, tmp_path):
    series = []
    for cluster, cores in (("prod", 0.8), ("test", 0.1)):
        apps = Apps(UNTIL_S, 2 * HOUR_S)
        apps.pod("shop", "web", cores=cores)
        series += [each._replace(labels=each.labels | {"cluster": cluster}) for each in apps.series]
    with Store(tmp_path) as store:
        store.write(series)
        assert "holds the clusters prod, test" in cgwatch(*flags(store, "2h")).err
        (row,) = json.loads(cgwatch(*flags(store, "2h"), "--prometheus-label=cluster=test", "-o", "json").out)["rows"]
    assert row["use"]["cpu_busy_cores"] == 0.1

"""`top` and `advise`."""

import csv
import io
import json

import pytest
from rich.console import Console

from cgwatch.app.top_rows import Board
from cgwatch.model.frame import PodFeed
from cgwatch.model.question import Question
from cgwatch.output.top import top_table
from tools.support.loads import count, inspected, node_with, saturate, spin
from tools.support.pods import container, pod


def replica(name, **options):
    owner = [{"kind": "ReplicaSet", "name": "web-7d9f", "controller": True}]
    return pod(name, container(cpu=(100, 200)), ownerReferences=owner, **options)


@pytest.fixture
def recorded(tmp_path):
    return lambda scenario: ("--from", scenario.save(tmp_path / "node.cgw"))


@pytest.fixture
def shop():
    """Of two replicas one is stalled; a third pod is busier, and healthy."""
    scenario = node_with(replica("web-a"), replica("web-b"), pod("batch", namespace="other"))
    for _ in range(10):
        saturate(scenario, "web-b")
        count(scenario, "batch", cpu_usage_us=2)
        scenario.tick()
    return scenario


def first_column(out):
    return [line.split()[0] for line in out.splitlines()[1:]]


def test_top_is_one_plain_table_when_piped_worst_first(cgwatch, recorded, shop):
    result = cgwatch("top", *recorded(shop))
    assert (result.status, result.out.isascii(), "\x1b" in result.out) == (0, True, False)
    assert first_column(result.out) == ["default/web-b/app", "other/batch/app", "default/web-a/app"]
    assert result.out.splitlines()[1].split()[1:8] == ["80%", "7" * 10, "limit-too-low", "200m", "100m", "200m", "100%"]


@pytest.mark.parametrize(
    ("options", "pods"),
    [
        (("--sort", "cpu"), ["batch", "web-b", "web-a"]),
        (("--sort", "name"), ["web-a", "web-b", "batch"]),
        (("-n", "other"), ["batch"]),
    ],
)
def test_top_sorts_and_filters(cgwatch, recorded, shop, options, pods):
    rows = json.loads(cgwatch("top", "--once", "-o", "json", *options, *recorded(shop)).out)["containers"]
    assert [row["pod"] for row in rows] == pods


def test_top_tells_no_limit_from_unknown(cgwatch, recorded, shop):
    row = json.loads(cgwatch("top", "-o", "json", "-n", "other", *recorded(shop)).out)["containers"][0]
    assert (row["limit_cores"], row["working_set_bytes"], row["stall_share"]) == ("max", None, 0)


@pytest.mark.parametrize("width", [60, 80, 120])
def test_top_keeps_one_line_a_row_on_a_narrow_terminal(width):
    name = "a-deployment-with-a-long-name-5f6d8c9b7-x2k4q"
    scenario = node_with(pod(name, container(cpu=(100, 200))), question=Question(diagnose="all"))
    board = Board()
    for _ in range(10):
        saturate(scenario, name)
        board.add(scenario.tick())
    console = Console(file=io.StringIO(), width=width)
    console.print(top_table(board.rows(scenario.report), width, plain=False))
    _, line = console.file.getvalue().splitlines()
    assert all(words in line for words in ("x2k4q/app", "80%", "limit-too-low"))


def test_a_plain_copy_has_limits_but_no_rates(cgwatch, capture):
    directory = capture("healthy-systemd-crun")
    inputs = ("--root", directory / "root", "--pods", directory / "pods.json", "-o", "json")
    rows = json.loads(cgwatch("top", "--once", *inputs).out)["containers"]
    assert len(rows) == 11
    assert {(row["stall_share"], row["use_cores"], row["limit_cores"] is None) for row in rows} == {(None, None, False)}
    assert cgwatch("advise", *inputs).status == 2


def test_advise_has_a_row_for_each_workload_and_goes_by_its_worst_replica(cgwatch, recorded, shop):
    result = cgwatch("advise", "-o", "json", *recorded(shop))
    web, batch = json.loads(result.out)["workloads"]
    assert result.status == 1
    expected = {"workload": "web", "replicas": 2, "pod": "web-b", "stall_share": 0.8, "suggested_limit_cores": 1}
    assert web.items() >= expected.items()
    assert "set resources deployment/web" in web["fix"]["command"]
    assert (batch["cause"], batch["change"], batch["fix"]) == (None, None, None)
    assert web["fix"]["command"] in cgwatch("advise", *recorded(shop)).out


@pytest.mark.parametrize(("namespace", "status"), [("default", 1), ("other", 2), ("unheard-of", 2)])
def test_advise_gives_no_all_clear_on_stale_pods(cgwatch, recorded, shop, namespace, status):
    shop.frame.pod_feed = PodFeed("stale", "connection refused")
    shop.tick()
    result = cgwatch("advise", "-n", namespace, *recorded(shop))
    said = "cgwatch: no all-clear: node-a: pod data is stale: connection refused\n"
    assert (result.status, result.err) == (status, said)


def test_advise_remembers_a_stall_that_is_over_and_a_pod_that_is_gone(cgwatch, recorded):
    gone = replica("web")
    scenario = node_with(gone)
    spin(scenario, 40)
    scenario.tick(60)
    scenario.delete(gone)
    scenario.tick(2)
    (row,) = json.loads(cgwatch("advise", "-o", "json", *recorded(scenario)).out)["workloads"]
    assert (row["severity"], row["cause"], row["stall_share"]) == ("critical", "limit-too-low", 0.8)


def test_advise_forgets_a_stall_under_a_limit_that_has_since_been_raised(cgwatch, recorded):
    scenario = node_with(replica("web"))
    spin(scenario, 40)
    scenario.set("web", cpu_quota_us=100_000)
    scenario.set("web", None, cpu_quota_us=100_000)
    scenario.tick(20)
    (row,) = json.loads(cgwatch("advise", "-o", "json", *recorded(scenario)).out)["workloads"]
    assert (row["limit_cores"], row["stall_share"], row["change"]) == (1, 0, None)


def test_advise_suggests_nothing_for_start_up_and_fails_on_nothing_muted(cgwatch, recorded):
    starting = pod("new", container(cpu=(100, 200), started=False))
    scenario = node_with(starting, replica("web", annotations={"cgwatch/mute": "*"}))
    for _ in range(10):
        saturate(scenario, "new")
        spin(scenario, 1)
    result = cgwatch("advise", "-o", "json", *recorded(scenario))
    rows = [(row["workload"], row["muted"], row["change"]) for row in json.loads(result.out)["workloads"]]
    assert (result.status, rows) == (0, [("new", False, None), ("web", True, "limit 1")])


@pytest.mark.parametrize("name", ["=1+1", " @SUM(A1)", "a;=1+1", "\t+1", "x\n-1", "[red]\x1b[2J"])
def test_foreign_text_stays_text(cgwatch, recorded, name):
    owner = [{"kind": "Custom", "name": name, "controller": True}]
    scenario = node_with(pod("web", container(cpu=(100, 200)), ownerReferences=owner))
    inspected(scenario, {"cpu_cores": 0.2, "busy_threads": 4, "runtime": "jvm"})
    spin(scenario, 10, cpus=4)
    out = cgwatch("advise", "-o", "csv", *recorded(scenario)).out
    (row,) = csv.DictReader(io.StringIO(out))
    assert (row["change"], row["stall_share"], len(out.splitlines())) == ("'-XX:ActiveProcessorCount=1", "0.925", 2)
    assert not any(part.strip().startswith(tuple("=+-@")) for cell in row.values() for part in cell.split(";"))
    assert "\x1b" not in out + cgwatch("advise", *recorded(scenario)).out


@pytest.mark.parametrize(("sort", "heading"), [("memory", "MEMORY"), ("periods", "PERIODS"), ("cpu", "CPU")])
def test_top_keeps_the_column_that_it_is_sorted_by_on_a_narrow_terminal(sort, heading):
    name = "a-deployment-with-a-long-name-5f6d8c9b7-x2k4q"
    scenario = node_with(pod(name, container(cpu=(100, 200))), question=Question(diagnose="all"))
    console = Console(file=io.StringIO(), width=60)
    console.print(top_table(Board().rows(scenario.tick()), 60, plain=True, sort=sort))
    assert heading in console.file.getvalue().split()


def test_top_shows_requests_restarts_and_kills(cgwatch, recorded):
    scenario = node_with(pod("web", container(cpu=(100, 200), memory=(32 << 20, 64 << 20), restartCount=3)))
    for _ in range(2):
        scenario.count("web", oom_kills=1)
        scenario.tick(5)
    cells = dict(zip(*(line.split() for line in cgwatch("top", *recorded(scenario)).out.splitlines()), strict=True))
    assert [cells[name] for name in ("REQUEST", "MEM-REQ", "RESTARTS", "KILLS")] == ["100m", "32Mi", "3", "2"]

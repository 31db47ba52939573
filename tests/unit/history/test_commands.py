"""Last night, asked of an agent whose node has rebooted since. night.py says what happened."""

import gzip
import json
import lzma

import pytest

from tests.unit.history.night import FORMATS
from tools.support.agent import get
from tools.support.kept import NIGHT_WALL_S, KeptNode


@pytest.fixture
def ask(cgwatch, after_the_night):
    return lambda *args: cgwatch(*args, "--agent", after_the_night.url)


def test_check_lists_what_opened_and_closed_in_local_time(ask):
    result = ask("check", "--since", "04:00")
    assert result.status == 1
    assert "Sun 2026-12-27, CET" in result.out
    assert "04:10:02  critical  CPUThrottled default/web-1/app (cpu, limit-too-low): closed at 04:1" in result.out
    assert "04:20:10  oom-kill  default/cart-1/app" in result.out
    assert "CPU limit from 200m to 800m" in result.out
    assert "05:00:00  gap       for 5m: the agent was not running" in result.out
    assert "From 2026-12-27 04:00 CET to 2026-12-27 05:35 CET" in result.out


@pytest.mark.parametrize(
    ("since", "until", "reasons", "status"),
    [
        ("04:01", "04:09", [], 0),
        ("04:12", "04:13", ["CPUThrottled"], 1),
        ("2026-12-27T03:18:00Z", "2026-12-27 04:40", ["OOMKilled"], 1),
        ("04:40", "05:10", [], 2),
        ("20m", "now", [], 0),
    ],
)
def test_only_a_span_without_findings_or_gaps_is_clear(ask, since, until, reasons, status):
    result = ask("check", "--since", since, "--until", until, "-o", "json")
    assert [each["reason"] for each in json.loads(result.out)["findings"]] == reasons
    assert result.status == status


def test_a_finding_is_open_if_it_was_at_the_end_of_the_span(ask):
    (finding,) = json.loads(ask("check", "--since", "04:12", "--until", "04:13", "-o", "json").out)["findings"]
    assert finding["closed"] is None


def test_until_alone_is_refused(ask):
    assert ask("check", "--until", "04:13").err == "cgwatch: --until needs --since\n"


@pytest.mark.parametrize(
    ("pod", "reason", "cause"), [("web-1", "CPUThrottled", "limit-too-low"), ("cart-1", "OOMKilled", "container-limit")]
)
def test_a_gone_pod_is_explained_with_no_command_on_it(ask, pod, reason, cause):
    result = ask("explain", pod, "--since", "3h", "-o", "json")
    (container,) = json.loads(result.out)["containers"]
    assert (container["reason"], container["cause"]) == (reason, cause)
    assert container["running"] is False
    assert container["change"]["stopgap"] is None
    assert result.status == 1


def test_a_pod_is_not_blamed_for_a_time_outside_the_span(ask):
    result = ask("explain", "web-1", "--since", "04:01", "--until", "04:09")
    assert result.out.startswith("default/web-1/app: not stalled")
    assert result.status == 0


def test_a_pod_that_the_history_never_knew_is_an_error(ask):
    result = ask("explain", "nobody", "--since", "10m")
    assert (result.status, result.err) == (2, "cgwatch: no pod nobody in this node's history\n")


def test_top_has_means_and_peaks_of_gone_containers_too(ask):
    rows = {each["pod"]: each for each in json.loads(ask("top", "--since", "3h", "-o", "json").out)["containers"]}
    assert rows.keys() == {"web-1", "web-2", "cart-1", "calm"}
    assert rows["web-1"]["stall_share"] == pytest.approx(0.8 * 300 / 1500, rel=0.02)
    assert max(rows["web-1"]["stall_history"]) == pytest.approx(0.8, abs=0.01)
    assert rows["calm"]["use_cores"] == pytest.approx(0.02, rel=0.01)
    assert rows["cart-1"]["working_set_bytes"] == 64 << 20, "a peak of one second"
    assert rows["cart-1"]["oom_kills"] == 1, "the kernel and the pod both told of it"


def test_advise_leaves_out_a_pod_whose_workload_has_been_changed_since(ask):
    until_then, until_now = (ask("advise", "--since", "3h", "--until", end).out for end in ("04:24", "now"))
    assert "limit-too-low" in until_then
    assert "limit-too-low" not in until_now
    assert "memory limit 96Mi" in until_now


def test_the_page_holds_the_whole_span(ask, tmp_path):
    result = ask("report", tmp_path / "night.html", "--since", "3h")
    assert "2 findings, 4 containers" in result.out
    assert "the agent was not running" in (tmp_path / "night.html").read_text()


def test_a_recording_of_the_past_replays_across_the_reboot(ask, cgwatch, tmp_path):
    assert ask("record", tmp_path / "night.cgw", "--since", "3h").status == 0
    replayed, judged = (
        [(each["reason"], each["pod"], each["since"]) for each in json.loads(result.out)["findings"]]
        for result in (
            cgwatch("check", "--from", tmp_path / "night.cgw", "--since", "3h", "-o", "json"),
            ask("check", "--since", "3h", "-o", "json"),
        )
    )
    assert replayed == judged
    assert "OOMKilled" in cgwatch("explain", "cart-1", "--from", tmp_path / "night.cgw").out


def test_a_recording_without_a_gap_is_of_the_released_format(ask, tmp_path):
    ask("record", tmp_path / "late.cgw", "--since", "20m")
    with gzip.open(tmp_path / "late.cgw") as file:
        assert json.loads(file.readline())["version"] == 1


@pytest.mark.parametrize(
    "query", ["past?since_wall_s=x", "past?until_wall_s=nan", "past?selector=((", "chapters", "chapters?first=2&last=1"]
)
def test_a_bad_query_is_refused(after_the_night, query):
    assert get(f"{after_the_night.url}/api/v1/history/{query}")[0] == 400


@pytest.mark.parametrize(
    ("query", "pods"),
    [
        ({"kind": "Deployment", "name": "web"}, ["web-1", "web-2"]),
        ({"kind": "StatefulSet", "name": "web"}, []),
        ({"selector": "app in (cart,calm)"}, ["cart-1", "calm"]),
        ({"namespace": "other"}, []),
        ({"kind": "Deployment", "name": "web", "since_wall_s": NIGHT_WALL_S + 1700}, ["web-2"]),
    ],
)
def test_past_pods_are_found_by_workload_and_label(after_the_night, query, pods):
    assert [each.pod.name for each in after_the_night.past(**query).pods] == pods


@pytest.mark.parametrize("path", sorted(FORMATS.glob("history-*.xz")), ids=lambda path: path.stem)
def test_every_format_of_the_store_still_opens(cgwatch, tmp_path, path):
    (tmp_path / path.stem).write_bytes(lzma.decompress(path.read_bytes()))
    with KeptNode(tmp_path, wall_s=NIGHT_WALL_S + 7200) as node:
        node.tick()
        for pod, cause in (("web-1", "limit-too-low"), ("cart-1", "container-limit")):
            result = cgwatch("explain", pod, "--since", "3h", "--agent", node.url, "-o", "json")
            document = json.loads(result.out)
            assert document["containers"][0]["cause"] == document["findings"][0]["cause"] == cause
        assert len(node.past(step_s=300).containers) == 4
    assert not node.errors

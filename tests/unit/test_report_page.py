"""What the page of `cgwatch report` says. tests/browser looks at it in a browser."""

import json
import re
from html.parser import HTMLParser
from pathlib import Path
from xml.etree.ElementTree import TreeBuilder

import pytest

from cgwatch.app.problems import verdict
from cgwatch.model.finding import Subject
from cgwatch.model.past import Mark
from cgwatch.model.pod import Workload
from cgwatch.model.text import printable
from cgwatch.output.html.content import PageProblem
from cgwatch.output.html.events import events_of
from cgwatch.output.html.evidence import labelled
from tools.support.kept import KeptNode
from tools.support.loads import count, saturate, step
from tools.support.pods import container, pod
from tools.support.scenario import Scenario

ROOT = Path(__file__).parents[2]
RECORDINGS = sorted(each for folder in ("agent", "tests") for each in (ROOT / folder).rglob("*.cgw"))


def web(pod, container=None):
    return Subject("shop", pod, container, workload=Workload("Deployment", "web"))


@pytest.mark.parametrize(
    ("evidence", "shown"),
    [
        ({"limit_bytes": 67108864}, [("Limit", "64Mi")]),
        ({"lacking_millicores": 100, "use_cores": 2.0}, [("Lacking", "100m CPU"), ("Use", "2 CPU")]),
        ({"kills": 0, "runtime": None, "volumes": [], "unconfirmed": True}, [("Kills", "0")]),
        ({"neighbours": [{"name": "db", "use_cores": 0.5}]}, [("Neighbours", "db (use 500m CPU)")]),
        ({"file": "cpu.max", "actual": 20000}, [("File", "cpu.max"), ("Actual", "20ms")]),
        ({"file": "memory.max", "actual": "max"}, [("File", "memory.max"), ("Actual", "unlimited")]),
        ({"limit_key": "wbps", "limit_per_s": 1 << 20}, [("Limit key", "wbps"), ("Limit", "1Mi a second")]),
        ({"limit_key": "wiops", "limit_per_s": 100}, [("Limit key", "wiops"), ("Limit", "100 a second")]),
        ({"read_per_s": 11674100.0, "depth": 1.5e7}, [("Read", "11,674,100 a second"), ("Depth", "15,000,000")]),
    ],
    ids=str,
)
def test_evidence_gets_labels_and_units(evidence, shown):
    assert labelled(evidence) == shown


def test_a_rollout_is_one_event_and_so_is_a_crash_loop():
    marks = [Mark(10 * index, kind, web(f"web-{index}"), kind) for index, kind in enumerate(["created", "deleted"] * 2)]
    marks += [Mark(wall_s, "oom-kill", web("web-0", "app"), "OOM-killed") for wall_s in (100, 400, 700, 3000)]
    assert [(event.name, event.text) for event in events_of(marks)] == [
        ("deployment/web in shop", "2 pods created, 2 pods deleted"),
        ("shop/web-0/app", "OOM-killed, 3 times"),
        ("shop/web-0/app", "OOM-killed"),
    ]


def problem(severity, state, muted=False):
    subject, more = web("web-0", "app"), {"episodes": (), "finding": None, "explanation": None, "lost_to": {}}
    return PageProblem(
        subject=subject, node="a", reason="X", resource="cpu", severity=severity, muted=muted, state=state, **more
    )


@pytest.mark.parametrize(
    ("problems", "is_unsure", "expected"),
    [
        ([problem("critical", "open")], True, ("1 problem open at the end.", "critical")),
        ([problem("warning", "over")], False, ("1 problem, over by the end.", "info")),
        ([problem("warning", "over")], True, ("1 problem, not all seen to end.", "warning")),
        ([problem("warning", "cut off")], False, ("1 problem, not all seen to end.", "warning")),
        ([problem("warning", "eased")], False, ("1 problem, not all seen to end.", "warning")),
        ([problem("warning", "open", muted=True)], False, ("No warning in this time.", "clear")),
        ([problem("info", "open")], True, ("Not everything was seen, so this is no all-clear.", "warning")),
    ],
)
def test_the_verdict_says_how_it_ended(problems, is_unsure, expected):
    assert verdict(problems, is_unsure, is_partial=False) == expected


def of_class(element, name):
    return [each for each in element.iter() if name in each.get("class", "").split()]


def text_of(element):
    return "".join(element.itertext())


def commands_in(elements):
    return [each.text for element in elements for each in element.iter("pre")]


class Tree(HTMLParser):
    """Reads a page into `root`."""

    def __init__(self, page):
        super().__init__()
        self._builder = TreeBuilder()
        self.feed(page)
        self.root = self._builder.close()

    def handle_starttag(self, tag, attrs):
        if tag != "meta":
            self._builder.start(tag, dict(attrs))

    def handle_endtag(self, tag):
        self._builder.end(tag)

    def handle_data(self, data):
        self._builder.data(data)


def name_of(entry):
    return "/".join(filter(None, (entry["namespace"], entry["pod"], entry["container"]))) or entry["cgroup"] or "node"


def key_of(article):
    return text_of(of_class(article, "subject")[0]), text_of(of_class(article, "kind")[0]).split(", ")[0]


def plain(sentence):
    return printable(sentence).replace("`", "")


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda each: f"{each.parent.parent.name}/{each.stem}")
def test_the_page_says_what_check_and_explain_say(cgwatch, path):
    page = Tree(cgwatch("report", "-", "--from", path).out).root
    cards = list(page.iter("article"))
    checked = json.loads(cgwatch("check", "--from", path, "-o", "json").out)

    alarms = [(name_of(each), each["reason"]) for each in checked["findings"] if each["severity"] != "info"]
    assert [key_of(each) for each in cards[: len(alarms)]] == alarms
    minor = [(name_of(each), each["reason"]) for each in checked["findings"] if each["severity"] == "info"]
    shown = [key_of(each) for each in cards[1:] if each.get("class") == "info" and key_of(each) in minor]
    assert shown == [each for each in minor if each in shown]
    for finding in checked["findings"]:
        own = [each for each in cards if key_of(each) == (name_of(finding), finding["reason"])]
        (card,) = (each for each in own if plain(finding["message"]) in text_of(each))
        assert (finding["fix"] or {}).get("command") in (None, *commands_in([card]))

    names = {name_of(each) for each in checked["containers"]} | {key_of(each)[0] for each in cards}
    pods = {each if each.startswith("/") else "/".join(each.split("/")[:2]) for each in names - {"node"}}
    for target in sorted(pods):
        explained = json.loads(cgwatch("explain", target, "--from", path, "-o", "json").out or '{"containers": []}')
        for entry in (one for each in explained["containers"] for one in (each, *each["other_resources"])):
            if entry["severity"]:
                (card,) = (each for each in cards if key_of(each) == (name_of(entry), entry["reason"]))
                assert_explains(card, entry)

    sentences = " ".join(text_of(each) for name in ("p", "li", "dd", "td", "h4") for each in page.iter(name))
    assert not re.findall(r"`|\de[+-]\d\d\b(?![-\w])", sentences)


def assert_explains(card, entry):
    assert text_of(of_class(card, "kind")[0]) == ", ".join(filter(None, (entry["reason"], entry["cause"])))
    assert text_of(of_class(card, "message")[0]) == plain(entry["message"])
    if change := entry["change"]:
        fixes = filter(None, (change["lasting"], change["stopgap"]))
        assert commands_in(of_class(card, "change")) == [each["command"] for each in fixes if each["command"]]
    if (entry["stall_share"] or 0) >= 0.01 and (plots := of_class(card, f"stall-{entry['resource']}")):
        readings = json.loads(of_class(plots[0], "track")[0].get("data-readings"))
        drawn = [float(text.partition("%")[0]) / 100 for text, _ in readings if "%" in text.partition(" · ")[0]]
        assert min(abs(each - entry["stall_share"]) for each in drawn) <= 0.015
    else:
        assert (entry["stall_share"] or 0) < 0.01, "a stall has its plot"


@pytest.mark.parametrize("since", ["30m", "3h", "20h"])
def test_a_short_stall_keeps_its_height_in_a_long_span(cgwatch, since):
    """The history's steps are longer than the stall, so their means would draw it lower."""
    with KeptNode() as node:
        node.add(pod("web", container(cpu=(100, 200))))
        for step_s, ticks, is_stalled in ((20, 500, False), (2, 45, True), (20, 30, False)):
            for _ in range(ticks):
                step(node, step_s)
                saturate(node, seconds=step_s) if is_stalled else count(node, seconds=step_s, cpu_usage_us=0.05)
                node.tick()
        page = Tree(cgwatch("report", "-", "--agent", node.url, "--since", since).out).root
    assert "Stalled 80%" in text_of(of_class(page, "message")[0])
    assert {text_of(each[0]).split(",")[0].strip() for each in of_class(page, "stall-cpu")} == {
        "Stalled on CPU peak 80%"
    }


def test_a_crash_loop_that_is_only_info_leads_the_page_and_is_no_all_clear(cgwatch, tmp_path):
    node = Scenario()
    node.add(pod("calm", container(cpu=(100, 200))))
    crashing = pod("web", container())
    ended = {"terminated": {"exitCode": 1, "reason": "Error", "containerID": "containerd://ended"}}
    crashing["status"]["containerStatuses"][0] |= {
        "state": {"waiting": {"reason": "CrashLoopBackOff"}},
        "lastState": ended,
        "ready": False,
        "restartCount": 4,
    }
    node.declare(crashing)
    node.tick(40)
    recording = node.save(tmp_path / "node.cgw")
    result = cgwatch("report", "-", "--from", recording)
    page = Tree(result.out).root
    assert result.status == cgwatch("check", "--from", recording).status == 2
    assert page.find(".//p[@id='verdict']").text == "1 pod down or not ready."
    assert commands_in(page.findall("body/article/div"))[0].startswith("kubectl -n default logs web")


def test_a_stall_that_has_begun_again_is_not_called_over(cgwatch):
    page = Tree(cgwatch("report", "-", "--from", ROOT / "tests/unit/causes/recordings/ends.cgw").out).root
    (stalled,) = (each for each in page.iter("article") if key_of(each)[1] == "CPUThrottled")
    assert "over" not in text_of(of_class(stalled, "severity")[0])
    assert "is over" not in text_of(stalled)

"""The manual agrees with the code."""

import re

import pytest

from cgwatch.cli.main import CGWATCH, PLUGIN
from cgwatch.config.schema import settings_named
from cgwatch.model.frame import PodFeed
from cgwatch.model.past import HistoryStatus
from cgwatch.output.metrics import AgentHealth, Metrics
from cgwatch.topics.catalog import REASONS, TOPICS
from tests.support.guide_text import GUIDES, missing_line, steps_in
from tools.generate.reference import DOCS, LISTS, refreshed
from tools.support.scenario import Scenario

PAGES = [DOCS.parent / "README.md", *sorted(DOCS.rglob("*.md"))]


def headings(page):
    return re.findall(r"^#+ (.*)", re.sub(r"(?s)```.*?```", "", page.read_text()), re.MULTILINE)


def written_by_hand(name):
    return re.sub(r"(?s)<!-- made from the code -->.*<!-- end -->", "", (DOCS / name).read_text())


@pytest.mark.parametrize("name", LISTS)
def test_the_lists_made_from_the_code_are_current(name):
    assert (DOCS / name).read_text() == refreshed(name), "run: python -m tools.generate.reference"


def test_each_reason_has_its_entry():
    entries = re.findall(r"^## (\w+)$", (DOCS / "findings.md").read_text(), re.MULTILINE)
    assert sorted(entries) == sorted(REASONS)


def test_each_cause_is_named():
    text = (DOCS / "findings.md").read_text() + (DOCS / "down.md").read_text()
    causes = {cause for topic in TOPICS for titles in topic.causes.values() for cause in titles if cause}
    assert {cause for cause in causes if f"`{cause}`" not in text} == set()


def test_each_setting_is_explained_by_the_help_or_by_hand():
    """The list of settings has only names, and sends the reader to the help of these three commands."""
    helped = {each.name for name in ("run", "burst", "controller") for each in CGWATCH.load(name).params}
    others = [each.path[-1] for each in settings_named() if each.variable.lower() not in helped]
    assert [name for name in others if f"`{name}`" not in written_by_hand("configuration.md")] == []


def test_each_command_is_listed():
    assert [
        name for name in CGWATCH.commands if not re.search(f"`{name}[ `]", (DOCS / "commands.md").read_text())
    ] == []


def test_the_agents_own_metrics_are_those_listed():
    scenario = Scenario()
    scenario.frame.pod_feed = PodFeed("live", heard_s=0.0)
    health = AgentHealth(history=HistoryStatus(0.0, True, 0, 0.0, None))
    served = Metrics("findings").render(scenario.tick(), health, 0.0)[0].decode()
    listed = re.findall(r"`(cgwatch_\w*[a-z])[`{]", written_by_hand("metrics.md"))
    assert sorted(listed) == sorted(re.findall(r"^# TYPE (cgwatch_\w+)", served, re.MULTILINE))


def test_the_readme_leads_to_every_page():
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(DOCS.parent)})" not in PAGES[0].read_text()] == []


@pytest.mark.parametrize("page", sorted({*PAGES, *DOCS.parent.glob("*.md")}), ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings(target)]


@pytest.mark.parametrize("page", sorted(GUIDES.glob("*.md")), ids=lambda page: page.name)
def test_each_guide_is_followed_by_a_test(page):
    tests = "".join(each.read_text() for each in (DOCS.parent / "tests/cluster").rglob("test_*.py"))
    assert steps_in(page)
    assert f'guide("{page.stem}"' in tests


def test_a_guide_may_differ_from_the_output_in_figures_but_not_in_words():
    output = "shop/web-7b668b7cf8-bxsm4/app: stalled 7%\n  of the last 19s, under 1Gi"
    assert missing_line(["shop/web-6b668b7cf7-gxsm4/app: stalled 80% of the last 1m30s ... 84Mi"], output) is None
    assert missing_line(["shop/web-6b668b7cf7-gxsm4/app:", "not stalled"], output) == "not stalled"


@pytest.mark.parametrize("name", ["README.md", "docs/stalls.md", "docs/resize.md"])
def test_the_example_from_a_recording_is_real(name, cgwatch, monkeypatch):
    monkeypatch.chdir(DOCS.parent)
    ((command, shown),) = steps_in(DOCS.parent / name)
    assert missing_line(shown, cgwatch(*command.split()[1:]).out) is None


OTHER_PROGRAMS = {  # flags of kubectl, the kubelet, runtimes and servers that the manual names on their own
    *("--node-init-taints", "--register-with-taints"),
    *("--workers", "--concurrency", "--processes", "--max-old-space-size", "--max-heap-size"),
}


def flags_of(program, name):
    return {"--help"} | {flag for each in program.load(name).params for flag in (*each.opts, *each.secondary_opts)}


@pytest.mark.parametrize("page", [each for each in PAGES if each.name != "performance.md"], ids=lambda page: page.name)
def test_every_flag_that_is_named_exists(page):
    """A flag after a command must be that command's, and `cgwatch`'s unless the text names the plugin."""
    programs = {"kubectl cgwatch ": [PLUGIN], "cgwatch ": [CGWATCH], "": [CGWATCH, PLUGIN]}
    anywhere = {flag for each in programs[""] for name in each.commands for flag in flags_of(each, name)}
    text, unknown = page.read_text(), []
    lines = [
        line.strip().removeprefix("$ ") for block in re.findall(r"(?s)```.*?```", text) for line in block.splitlines()
    ]
    for code in (*lines, *re.findall(r"`([^`]+)`", re.sub(r"(?s)```.*?```", "", text))):
        prefix = next(each for each in programs if code.startswith(each))
        name, flags = code.removeprefix(prefix).partition(" ")[0], set(re.findall(r"(?<!\S)--[a-z][a-z-]*", code))
        if program := next((each for each in programs[prefix] if name in each.commands), None):
            unknown += [f"{program.name} {name} {flag}" for flag in flags - flags_of(program, name)]
        if code in lines or not code.startswith("--"):
            continue
        unknown += flags - anywhere - OTHER_PROGRAMS
    assert unknown == []

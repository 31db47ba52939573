"""The page of `cgwatch report`, opened in Chromium."""

import json
import os
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace
from selenium import webdriver
from selenium.webdriver.common.by import By

from cgwatch.api.common import Silence
from cgwatch.app.report import NodePage, page_of
from cgwatch.cli.main import main
from cgwatch.history.summary import FineSummary
from cgwatch.model.frame import PodFeed
from tools.support.loads import count, saturate
from tools.support.pods import container, pod
from tools.support.scenario import Scenario

MI = 1 << 20
RECORDINGS = Path(__file__).parent.parent / "fixtures/recordings"
HOSTILE = '</title><img src="x"><script>document.title="run"</script>'
_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--disable-dev-shm-usage"),
)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    binary, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (binary and driver):
        pytest.skip("needs chromium and chromedriver on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    for flag in (*_FLAGS, f"--user-data-dir={tmp_path_factory.mktemp('profile')}"):
        options.add_argument(flag)
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # it will not start as root otherwise
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """web is stalled until a resize cures it, api until the end, and batch goes away."""
    scenario, batch = Scenario(), pod("batch", container(HOSTILE))
    scenario.add(batch)
    for name in ("web", "api"):
        scenario.add(pod(name, container(cpu=(100, 200), memory=(None, 256 * MI))))
    scenario.tick()
    for second in range(240):
        if second == 60:
            scenario.delete(batch)
        if second == 120:
            scenario.add(pod("web", container(cpu=(100, 1000), memory=(None, 256 * MI)), generation=2))
        saturate(scenario, "api")
        if second < 120:
            saturate(scenario, "web")
        else:
            count(scenario, "web", cpu_usage_us=0.5 + second % 7 / 50)
        scenario.set("web", memory_current_bytes=(80 + second // 3) * MI, memory_inactive_file_bytes=0)
        scenario.tick()
    return scenario.save(tmp_path_factory.mktemp("report") / "node.cgw")


@pytest.fixture(scope="module")
def page_file(recording):
    path = recording.with_suffix(".html")
    assert main(["report", str(path), "--from", str(recording)]) == 1
    return path


@pytest.fixture
def page(browser, page_file):
    browser.set_window_size(1200, 900)
    browser.get(page_file.as_uri())
    return browser


def texts(page, selector):
    return [element.text for element in page.find_elements(By.CSS_SELECTOR, selector)]


def test_open_findings_come_before_closed_ones_with_their_fix(page):
    assert texts(page, "#tally") == ["1 open, 1 closed."]
    first, second = texts(page, "article")
    assert "limit-too-low: default/api/app" in first
    assert "kubectl -n default set resources deployment/api" in first
    assert "default/web/app" in second
    assert "Closed at" in second
    assert "Fix" not in second
    assert "kubectl" not in second


def test_the_summary_comes_first_and_says_what_is_still_open(page):
    assert texts(page, "#verdict")[0].startswith("1 problem still open. It is CPUThrottled on default/api/app")
    stall, resize = texts(page, "#summary li")
    assert "default/api/app stalled longest on CPU: 3m12s, or 80% of its time" in stall
    assert resize.startswith("1 resize, at")


def test_the_timeline_puts_each_event_at_its_time(page):
    track = page.find_element(By.CSS_SELECTOR, "#timeline .stall-cpu .track").rect
    for lane, share in (("rollouts", 0.25), ("resizes", 0.5)):
        mark = page.find_element(By.CSS_SELECTOR, f"#timeline .{lane} .mark").rect
        assert (mark["x"] - track["x"]) / track["width"] == pytest.approx(share, abs=0.01)
    stall = page.find_element(By.CSS_SELECTOR, "#timeline .stall-cpu path").rect
    assert stall["height"] / track["height"] == pytest.approx(0.8, abs=0.03)
    assert "default/web/app: CPU limit 200m -> 1" in texts(page, "#events li")[1]


def test_a_real_crash_loop_shows_each_kill_and_evidence_in_units(browser, cgwatch, tmp_path):
    cgwatch("report", tmp_path / "page.html", "--from", RECORDINGS / "tmpfs-oom-loop.cgw")
    browser.get((tmp_path / "page.html").as_uri())
    assert "6 OOM kills, from 06:38:34 to 06:42:17." in texts(browser, "#summary li")
    assert len(texts(browser, "#timeline .kills .mark")) == 6
    assert {"Limit\n48Mi", "Expected\n128Mi", "Actual\n64Mi"} <= set(texts(browser, ".evidence div"))
    assert not [label for label in texts(browser, ".evidence dt") if "_" in label]
    assert not [value for value in texts(browser, ".evidence dd") if set(value) & set("{[")]


def test_a_finding_links_to_plots_that_are_drawn_to_scale(page):
    page.find_element(By.CSS_SELECTOR, "article a").click()
    assert texts(page, ":target h3") == ["default/api/app"]
    area, axis = (page.find_element(By.CSS_SELECTOR, f":target svg.stall .{name}").rect for name in ("area", "axis"))
    assert axis["width"] > 200
    assert area["width"] == pytest.approx(axis["width"], abs=3)
    assert area["height"] / axis["height"] == pytest.approx(0.8, abs=0.03)


def node_page(name, pod_name, stalled_ticks):
    scenario, summary = Scenario(), FineSummary()
    scenario.frame.host = replace(scenario.frame.host, name=name)
    scenario.add(pod(pod_name, container(cpu=(100, 200))))
    for tick in range(120):
        if tick in stalled_ticks:
            saturate(scenario, pod_name)
        report = scenario.tick()
        summary.add(scenario.frames[-1], report)
    return NodePage(report, summary.timeline(), {}, [])


def test_a_workload_on_two_nodes_has_one_timeline(browser, tmp_path):
    nodes = [node_page("node-a", "web-1", range(1, 30)), node_page("node-b", "web-2", range(90, 120))]
    (tmp_path / "web.html").write_text(page_of(nodes, "deployment/web", [Silence("node-c", "timed out")]).html, "utf-8")
    browser.get((tmp_path / "web.html").as_uri())
    assert browser.title == "cgwatch report: deployment/web"
    assert sorted(texts(browser, "td:nth-child(2)")) == ["node-a", "node-b"]
    assert texts(browser, ".notice") == ["No answer from node-c."]
    (stalls,) = browser.find_elements(By.CSS_SELECTOR, "#timeline .stall-cpu path")
    is_filled = "return [37, 150, 262].map(x => arguments[0].isPointInFill(new DOMPoint(x, 50)))"
    assert browser.execute_script(is_filled, stalls) == [True, False, True]


def test_foreign_text_stays_text(page):
    assert f"default/batch/{HOSTILE} gone" in texts(page, "td:first-child")
    assert (page.title, texts(page, "script, img")) == ("cgwatch report: node-a", [])


def test_it_asks_for_nothing_else_and_logs_no_error(browser, page_file):
    browser.get("about:blank")
    browser.get_log("performance")
    browser.get(page_file.as_uri())
    events = (json.loads(entry["message"])["message"] for entry in browser.get_log("performance"))
    urls = [event["params"]["request"]["url"] for event in events if event["method"] == "Network.requestWillBeSent"]
    assert (urls, browser.get_log("browser")) == ([page_file.as_uri()], [])


def test_it_fits_a_phone(page):
    phone = {"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": False}
    page.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    try:
        assert page.execute_script("return document.documentElement.scrollWidth") <= 360
        assert page.find_element(By.CSS_SELECTOR, "#timeline .track").rect["width"] > 300
    finally:
        page.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_a_cut_recording_is_read_as_far_as_it_is_whole(browser, recording, cgwatch, tmp_path):
    (tmp_path / "cut.cgw").write_bytes(recording.read_bytes()[: recording.stat().st_size // 2])
    result = cgwatch("report", tmp_path / "cut.html", "--from", tmp_path / "cut.cgw")
    assert "cut off after" in result.err
    browser.get((tmp_path / "cut.html").as_uri())
    assert "cut off after" in texts(browser, ".notice")[0]
    assert texts(browser, "#tally") == ["2 open."]


def test_a_plain_copy_has_findings_and_no_plots(browser, capture, cgwatch, tmp_path):
    node = capture("resize-faults")
    cgwatch("report", tmp_path / "copy.html", "--root", node / "root", "--pods", node / "pods.json")
    browser.get((tmp_path / "copy.html").as_uri())
    assert any("ResizeNotLanded" in heading for heading in texts(browser, "article h3"))
    assert set(texts(browser, "td:nth-child(2)")) == {"unknown"}
    assert not texts(browser, "svg")


def test_a_recording_given_as_the_destination_is_not_overwritten(recording, cgwatch):
    before = recording.read_bytes()
    result = cgwatch("report", recording)
    assert (result.status, recording.read_bytes()) == (2, before)
    assert "use --from" in result.err


def test_a_newer_recording_gets_one_line_and_no_page(cgwatch, tmp_path):
    (tmp_path / "new.cgw").write_text('{"format":"cgwatch-recording","version":99}\n')
    result = cgwatch("report", tmp_path / "new.html", "--from", tmp_path / "new.cgw")
    assert (result.status, (tmp_path / "new.html").exists()) == (2, False)
    assert "upgrade" in result.err


def test_stale_pods_give_no_all_clear(browser, cgwatch, tmp_path):
    scenario = Scenario()
    scenario.add(pod("web", container(cpu=(100, 200))))
    scenario.tick()
    scenario.frame.pod_feed = PodFeed("stale", "connection refused")
    scenario.tick()
    assert cgwatch("report", tmp_path / "page.html", "--from", scenario.save(tmp_path / "node.cgw")).status == 2
    browser.get((tmp_path / "page.html").as_uri())
    assert texts(browser, ".notice") == ["Pod data is stale: connection refused."]
    assert texts(browser, "#verdict") == ["No warning in what was seen, but not everything was seen."]

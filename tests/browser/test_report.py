"""The page of `cgwatch report`, opened in Chromium."""

import json
import os
import re
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from msgspec.structs import replace
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By

from cgwatch.api.common import Silence
from cgwatch.app.report import NodePage, page_of
from cgwatch.cli.main import main
from cgwatch.history.stall_curves import StallCurves
from cgwatch.history.summary import FineSummary
from cgwatch.model.frame import PodFeed
from cgwatch.output.html.page import render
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


@contextmanager
def screen(browser, width, height, media="screen"):
    size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": media})
    try:
        yield
    finally:
        browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": ""})


@pytest.mark.parametrize("size", [(1280, 720), (390, 844)], ids=["desktop", "phone"])
def test_the_first_screen_has_the_worst_workload_its_cause_and_its_change(page, size):
    with screen(page, *size):
        command = page.find_element(By.CSS_SELECTOR, "article .change pre")
        assert command.rect["y"] + command.rect["height"] < size[1]
    assert texts(page, "#verdict") == ["1 problem open at the end. 1 problem earlier."]
    assert "deployment/api in default: it wants more CPU than its limit allows" in texts(page, "article h3")[0]
    assert command.text.startswith("kubectl -n default set resources deployment/api")


def test_a_finding_that_has_closed_keeps_its_change(page):
    _, closed = texts(page, "article")
    assert "OVER deployment/web" in closed
    assert "kubectl -n default set resources deployment/web" in closed
    assert "check that the change is still needed" in closed


def test_the_timeline_puts_each_event_at_its_time(page):
    track = page.find_element(By.CSS_SELECTOR, "#timeline .stall-cpu .track").rect
    for lane, share in (("rollouts", 0.25), ("resizes", 0.5)):
        mark = page.find_element(By.CSS_SELECTOR, f"#timeline .mark.{lane}").rect
        assert (mark["x"] - track["x"]) / track["width"] == pytest.approx(share, abs=0.01)
    assert "default/web/app: CPU limit from 200m to 1" in texts(page, "#events li")[1]


def test_a_real_crash_loop_shows_each_kill_and_evidence_in_units(browser, cgwatch, tmp_path):
    cgwatch("report", tmp_path / "page.html", "--from", RECORDINGS / "tmpfs-oom-loop.cgw")
    browser.get((tmp_path / "page.html").as_uri())
    assert texts(browser, "#events summary")[0].startswith("Events: 6 OOM kills")
    assert len(texts(browser, "article:first-of-type > .charts figure:last-child .mark.kills")) == 6
    assert "shop/thumbs-86cbc9467f-mgdg8/app (not running)" in texts(browser, "td:first-child")
    for summary in browser.find_elements(By.CSS_SELECTOR, "article > .evidence > summary"):
        summary.click()
    assert {"Limit\n48Mi", "Expected\n128Mi", "Actual\n64Mi"} <= set(texts(browser, ".evidence dl div"))
    assert not [label for label in texts(browser, ".evidence dt") if "_" in label]
    assert not [value for value in texts(browser, ".evidence dd") if set(value) & set("{[")]


def test_a_finding_links_to_plots_that_are_drawn_to_scale(page):
    page.find_element(By.CSS_SELECTOR, "article a").click()
    assert texts(page, ":target h3") == ["default/api/app"]
    area, track = (page.find_element(By.CSS_SELECTOR, f":target .stall .{name}").rect for name in ("area", "track"))
    assert track["width"] > 200
    assert area["width"] == pytest.approx(track["width"], abs=3)
    assert area["height"] / track["height"] == pytest.approx(0.8, abs=0.03)
    assert len(texts(page, ":target .stall .ticks span")) >= 3


def test_a_plot_gives_its_value_under_the_pointer_and_to_the_keyboard(page):
    figure = page.find_elements(By.CSS_SELECTOR, "article .stall-cpu")[1]  # web's, which was cured half way
    track, output = (figure.find_element(By.CSS_SELECTOR, each) for each in (".track", "output"))
    page.execute_script("arguments[0].scrollIntoView({block: 'center'})", track)
    ActionChains(page).move_to_element_with_offset(track, -track.rect["width"] // 4, 0).perform()
    assert re.fullmatch(r"\d\d:\d\d:\d\d 80%", output.text)
    track.send_keys(Keys.END, Keys.ARROW_LEFT)
    assert re.fullmatch(r"\d\d:\d\d:\d\d 0%", output.text)


def node_page(name, pod_name, stalled_ticks):
    scenario, summary = Scenario(), FineSummary()
    scenario.frame.host = replace(scenario.frame.host, name=name)
    scenario.add(pod(pod_name, container(cpu=(100, 200))))
    for tick in range(120):
        if tick in stalled_ticks:
            saturate(scenario, pod_name)
        report = scenario.tick()
        summary.add(scenario.frames[-1], report)
    return NodePage(report, summary.timeline(), StallCurves())


def test_a_workload_on_two_nodes_has_one_timeline(browser, tmp_path):
    nodes = [node_page("node-a", "web-1", range(1, 30)), node_page("node-b", "web-2", range(90, 120))]
    result = page_of(nodes, "deployment/web", [Silence("node-c", "timed out")])
    (tmp_path / "web.html").write_text(render(result.page), "utf-8")
    browser.get((tmp_path / "web.html").as_uri())
    assert browser.title == "cgwatch report: deployment/web"
    assert sorted(texts(browser, "td:nth-child(2)")) == ["node-a", "node-b"]
    assert texts(browser, "#unseen li") == ["No answer from node-c: timed out."]
    (stalls,) = browser.find_elements(By.CSS_SELECTOR, "#timeline .stall-cpu .area")
    is_filled = "return [30, 120, 210].map(x => arguments[0].isPointInFill(new DOMPoint(x, 50)))"
    assert browser.execute_script(is_filled, stalls) == [True, False, True]


def test_foreign_text_stays_text(page):
    assert f"default/batch/{HOSTILE} (pod deleted)" in texts(page, "td:first-child")
    assert (page.title, len(texts(page, "script, img"))) == ("cgwatch report: node-a", 1)  # our own script


def test_it_asks_for_nothing_else_and_logs_no_error(browser, page_file):
    browser.get("about:blank")
    browser.get_log("performance")
    browser.get(page_file.as_uri())
    events = (json.loads(entry["message"])["message"] for entry in browser.get_log("performance"))
    urls = [event["params"]["request"]["url"] for event in events if event["method"] == "Network.requestWillBeSent"]
    assert (urls, browser.get_log("browser")) == ([page_file.as_uri()], [])


@pytest.mark.parametrize(("width", "media"), [(360, "screen"), (680, "print")], ids=["phone", "A4"])
def test_nothing_is_cut_off_at_the_side(browser, cgwatch, tmp_path, width, media):
    cgwatch("report", tmp_path / "page.html", "--from", RECORDINGS / "probe-loops.cgw")
    browser.get((tmp_path / "page.html").as_uri())
    browser.execute_script("document.querySelectorAll('details').forEach(each => each.open = true)")
    edges = "return [...document.querySelectorAll('td, pre, dd, li, .track')].map(e => e.getBoundingClientRect().right)"
    with screen(browser, width, 800, media):
        assert max(browser.execute_script(edges)) <= width
        assert browser.execute_script("return document.documentElement.scrollWidth") <= width


def test_print_has_the_events_that_the_screen_folds(browser, cgwatch, tmp_path):
    scenario = Scenario()
    for millicores in range(200, 400, 10):
        scenario.add(pod("web", container(cpu=(100, millicores)), generation=millicores // 10))
        scenario.tick()
    cgwatch("report", tmp_path / "page.html", "--from", scenario.save(tmp_path / "node.cgw"))
    browser.get((tmp_path / "page.html").as_uri())
    shown = "return [...document.querySelectorAll('#events li')].filter(each => each.checkVisibility()).length"
    assert browser.execute_script(shown) == 0
    with screen(browser, 680, 800, "print"):
        assert browser.execute_script(shown) == len(texts(browser, "#events li")) >= 19


def test_a_healthy_copy_first_says_what_one_sample_cannot_show(browser, capture, cgwatch, tmp_path):
    node = capture("healthy-systemd-crun")
    cgwatch("report", tmp_path / "copy.html", "--root", node / "root", "--pods", node / "pods.json")
    browser.get((tmp_path / "copy.html").as_uri())
    assert texts(browser, "#summary.warning #verdict") == ["Not everything was seen, so this is no all-clear."]
    assert "one sample, so stalls and rates were not measured" in texts(browser, "#unseen li")[0]


def test_a_cut_recording_is_read_as_far_as_it_is_whole(browser, recording, cgwatch, tmp_path):
    (tmp_path / "cut.cgw").write_bytes(recording.read_bytes()[: recording.stat().st_size // 2])
    result = cgwatch("report", tmp_path / "cut.html", "--from", tmp_path / "cut.cgw")
    assert "cut off after" in result.err
    browser.get((tmp_path / "cut.html").as_uri())
    assert "cut off after" in texts(browser, "#unseen li")[0]
    assert texts(browser, "#verdict") == ["2 problems open at the end."]


def test_a_plain_copy_has_findings_and_no_plots(browser, capture, cgwatch, tmp_path):
    node = capture("resize-faults")
    cgwatch("report", tmp_path / "copy.html", "--root", node / "root", "--pods", node / "pods.json")
    browser.get((tmp_path / "copy.html").as_uri())
    assert any("ResizeNotLanded" in heading for heading in texts(browser, "article .kind"))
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
    assert texts(browser, "#unseen li")[0] == "Pod data is stale: connection refused."
    assert texts(browser, "#verdict") == ["Not everything was seen, so this is no all-clear."]

import io

from cgwatch.engine.step import Engine
from cgwatch.history.recording import FORMAT_VERSION, Recorder, read_frames
from cgwatch.model.settings import Settings
from cgwatch.topics.catalog import CHECKS
from tests.unit.history.night import FORMATS
from tools.support.pods import container, pod
from tools.support.scenario import Scenario


def replay(frames):
    engine = Engine(Settings(), CHECKS)
    return [engine.step(frame)[0] for frame in frames]


def decoded(data):
    return list(read_frames(io.BufferedReader(io.BytesIO(data)), "test"))


def eventful(after_tick=lambda scenario: None, seconds=120):
    """`web` drifts for good. `brief` comes at 20 s, drifts, and goes at 60 s."""
    scenario, brief = Scenario(), pod("brief", container(cpu=(100, 300)))
    scenario.add(pod("web", container(cpu=(100, 200))))
    scenario.set("web", cpu_quota_us=5000)
    for second in range(seconds):
        scenario.count("web", cpu_usage_us=1000 + second)
        if second == 20:
            scenario.add(brief)
            scenario.set("brief", cpu_quota_us=5000)
        if second == 60:
            scenario.delete(brief)
        scenario.tick()
        after_tick(scenario)
    return scenario


def recorded(frames):
    file = io.BytesIO()
    recorder = Recorder(file)
    for frame in frames:
        recorder.write(frame)
    recorder.close()
    return file.getvalue()


def test_a_replay_equals_the_run():
    scenario = eventful()
    reports = replay(decoded(recorded(scenario.frames)))
    assert reports[-1] == scenario.report
    assert [change for report in reports for change in report.changes] == scenario.changes


def test_a_recording_of_the_last_minute_starts_with_what_was_open_then(cgwatch, tmp_path):
    scenario = eventful(seconds=140)
    cgwatch("record", tmp_path / "end.cgw", "--since", "38s", "--from", scenario.save(tmp_path / "all.cgw"))
    reports = replay(decoded((tmp_path / "end.cgw").read_bytes()))
    assert len(reports) == 39
    assert [each.reason for each in reports[0].findings] == ["LimitDrift"]
    assert reports[-1].findings == scenario.report.findings


def test_what_is_whole_in_a_cut_recording_is_read(cgwatch, tmp_path):
    data = recorded(eventful().frames)
    (tmp_path / "cut.cgw").write_bytes(data[: len(data) * 3 // 4])
    result = cgwatch("check", "--from", tmp_path / "cut.cgw")
    assert (result.status, "LimitDrift default/web/app" in result.out) == (1, True)
    assert "cut.cgw: cut off after" in result.err


def test_record_does_not_overwrite(cgwatch, tmp_path):
    for name in ("a", "b"):
        (tmp_path / name).write_bytes(recorded(eventful(seconds=3).frames))
    assert "exists already" in cgwatch("record", tmp_path / "a", "--from", tmp_path / "b").err
    assert "both read and written" in cgwatch("record", tmp_path / "a", "--force", "--from", tmp_path / "a").err
    assert len(decoded((tmp_path / "a").read_bytes())) == 3


def test_format_1_still_opens(cgwatch):
    result = cgwatch("check", "--from", FORMATS / "version-1.cgw")
    assert (result.status, result.err) == (1, "")
    assert "CPUThrottled shop/checkout" in result.out
    assert "ResizeNotLanded shop/search" in result.out


def test_format_2_still_opens_on_both_sides_of_its_gap(cgwatch):
    result = cgwatch("check", "--from", FORMATS / "version-2.cgw", "--since", "3h")
    for words in ("CPUThrottled default/web-1", "OOMKilled default/cart-1", "for 5m: the agent took no samples"):
        assert words in result.out
    assert "over the 1h35m up to 2026-12-27T04:35:00Z" in result.out


def test_each_format_has_a_sample():
    assert {path.stem for path in FORMATS.glob("*.cgw")} == {f"version-{each + 1}" for each in range(FORMAT_VERSION)}

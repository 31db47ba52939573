"""The file that `fix -f` reads, and the command's usage."""

import json

import pytest

from cgwatch.cli.main import plugin_main
from cgwatch.config.advice import read_advice
from cgwatch.model.action import Edit
from cgwatch.model.errors import UserError
from cgwatch.model.pod import Workload
from cgwatch.output.rightsize import print_rows_json
from cgwatch.resize.changes import as_advised
from cgwatch.rules.resize import pod_after
from tests.unit.rightsize.test_rules import GUARANTEED, LARGE, row, workload

TARGET = {"namespace": "shop", "workload": {"kind": "Deployment", "name": "web"}}


def advice(*values, field="limits.cpu"):
    edits = ([{"container": "app", "field": field, "value": each, "before": "1"}] for each in values)
    rows = [{"action": {"kind": "edit-template", "target": TARGET, "edits": each}} for each in edits]
    return json.dumps({"rows": [*rows, {"action": None}]}, indent=2)


@pytest.mark.parametrize("spec", [LARGE, GUARANTEED])
def test_what_rightsize_prints_gives_a_pod_the_values_that_it_advises(capsys, tmp_path, spec):
    history = workload(spec)
    advised = row(history)
    print_rows_json([advised], (0, 1), [])
    (tmp_path / "sizes.json").write_text(capsys.readouterr().out)

    (edits,) = read_advice(str(tmp_path / "sizes.json"), pytest.fail).values()

    after = pod_after(history.pod, as_advised(edits)(history.pod))
    assert after.containers[0].spec.cpu_request_millicores == 1000 * advised.advised.cpu_request_cores
    assert after.containers[0].spec.memory_request_bytes == advised.advised.memory_request_bytes
    assert as_advised(edits)(after) == ()


def test_advised_values_with_no_action_are_not_left_out_in_silence(tmp_path):
    (tmp_path / "sizes.json").write_text(json.dumps({"rows": [{"action": None, "advised": {"cpu_limit_cores": 1}}]}))
    warnings = []
    assert read_advice(str(tmp_path / "sizes.json"), warnings.append) == {}
    assert "row 1 is left out" in warnings[0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_it_is_read_as_a_shell_or_powershell_saved_it(tmp_path, encoding):
    (tmp_path / "sizes.json").write_text(advice("300m"), encoding=encoding, newline="\r\n")
    expected = {("shop", Workload("Deployment", "web")): [Edit("app", "limits.cpu", "300m", "1")]}
    assert read_advice(str(tmp_path / "sizes.json"), pytest.fail) == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "is empty"),
        ('{"workloads": []}', "should hold what `rightsize -o json` prints"),
        (advice("300m")[:-20], "cut off"),
        (advice("lots"), "row 1: 'lots' is not a quantity"),
        (advice("1").replace("shop", "shop\\u0000"), "is not a Kubernetes name"),
        (advice("-1"), "out of range"),
        (advice("1", field="env.PATH"), "'env.PATH' is not one of"),
        (advice("300m", "400m"), "row 2: limits.cpu of web has two values"),
    ],
)
def test_what_is_not_advice_is_refused(tmp_path, text, words):
    (tmp_path / "sizes.json").write_text(text)
    with pytest.raises(UserError, match=words):
        read_advice(str(tmp_path / "sizes.json"), pytest.fail)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("web --set cpu=fast", "--set: 'fast' is not a quantity"),
        ("web --set cpu=1 --undo", "not allowed with"),
        ("web --undo --template", "kubectl rollout undo"),
        ("web --target 200%", "not a percentage"),
        ("web --duration 1s", "from 5s"),
        ("web --batch 0", "from 1 to 32"),
        ("-f -", "add --yes or --dry-run"),
    ],
)
def test_bad_usage_is_one_line_before_the_cluster_is_asked(capsys, monkeypatch, arguments, words):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr("signal.signal", lambda *_: None)
    assert plugin_main(["fix", *arguments.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line

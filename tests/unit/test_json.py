"""With `-o json` a program always gets JSON, and that JSON fits the schema that `cgwatch schema` prints."""

import json
import re
import signal
import subprocess
from pathlib import Path

import jsonschema
import pytest

from cgwatch.api.check import NodeEntry
from cgwatch.api.common import Silence
from cgwatch.api.schema import DOCUMENTS, schema_of
from cgwatch.cli.main import CGWATCH, PLUGIN, plugin_main
from cgwatch.kube.selection import Selection
from tests.support.fleet import run_plugin
from tools.generate import golden
from tools.support import real_node
from tools.support.documents import document_of, schema_faults
from tools.support.waiting import wait_for

ROOT = Path(__file__).parents[2]
DEMO = ROOT / "agent/cgwatch/demo/node.cgw"


def commands_with_json(program):
    params = {name: program.load(name).params for name in program.commands}
    return {name for name, its in params.items() if any("json" in getattr(each.type, "choices", ()) for each in its)}


def test_each_command_with_json_has_a_schema_and_no_other_has():
    assert commands_with_json(CGWATCH) | commands_with_json(PLUGIN) == set(DOCUMENTS)


@pytest.mark.parametrize("command", DOCUMENTS)
def test_both_programs_print_the_same_valid_schema(command, cgwatch, capsys):
    printed = cgwatch("schema", command).out

    plugin_main(["schema", command])

    assert capsys.readouterr().out == printed
    jsonschema.Draft202012Validator.check_schema(json.loads(printed))


@pytest.mark.parametrize(
    ("spoil", "fault"),
    [
        (lambda row: row.pop("stall_share"), "'stall_share' is a required property"),
        (lambda row: row.update(surprise=1), "'surprise' was unexpected"),
        (lambda row: row.update(limit_cores="none"), "limit_cores"),
        (lambda row: row.update(severity="fatal"), "severity"),
        (lambda row: row.update(workload="web"), "workload"),
    ],
)
def test_the_check_against_the_schema_can_fail(spoil, fault, cgwatch):
    printed = json.loads(cgwatch("top", "--from", DEMO, "-o", "json").out)

    spoil(printed["containers"][0])

    assert fault in " ".join(schema_faults("top", printed))


def test_the_published_schema_allows_a_later_release_its_new_fields(cgwatch):
    printed = json.loads(cgwatch("check", "--from", DEMO, "-o", "json").out)

    jsonschema.validate(printed | {"added_later": 1}, json.loads(cgwatch("schema", "check").out))


@pytest.mark.parametrize(
    ("words", "kind", "cause"),
    [
        ("check -o json --no-such-flag", "usage", "--no-such-flag"),
        ("top --duration soon --output=json", "usage", "soon"),
        ("chekc -ojson", "usage", "chekc"),
        ("verify web -o=json-summary --from /no/such.cgw", "failed", "/no/such.cgw"),
        (f"explain nobody --output json --from {DEMO}", "failed", "no pod nobody"),
    ],
)
def test_an_error_is_json_and_still_one_line_for_people(words, kind, cause, cgwatch):
    result = cgwatch(*words.split())

    error = json.loads(result.out)["error"]
    assert result.status == 2
    assert error["kind"] == kind
    assert cause in error["message"]
    assert result.err == f"cgwatch: {error['message']}\n"


def test_without_json_an_error_prints_nothing_on_standard_output(cgwatch):
    assert cgwatch("check", "--from", "/no/such-o json").out == ""


def test_an_error_of_ours_is_json(cgwatch, monkeypatch):
    monkeypatch.setattr("cgwatch.cli.check.check", lambda *_: 1 / 0)

    assert json.loads(cgwatch("check", "--from", DEMO, "-o", "json").out)["error"]["kind"] == "internal"


def _catches_sigterm(pid):
    caught = re.search(r"SigCgt:\s*(\w+)", Path(f"/proc/{pid}/status").read_text())[1]
    return int(caught, 16) >> (signal.SIGTERM - 1) & 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_run_that_is_cut_short_says_so_in_json(number, tmp_path):
    flags = golden.source_flags("healthy-systemd-crun", tmp_path)
    words = [*real_node.CGWATCH, "check", "--live", "--duration=5m", "-o", "json", *flags]

    def heed_ctrl_c():  # a test run in the background inherits SIG_IGN
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(words, stdout=subprocess.PIPE, preexec_fn=heed_ctrl_c) as process:
        wait_for(lambda: _catches_sigterm(process.pid), "the command to start")
        process.send_signal(number)
        printed = json.loads(process.communicate(timeout=60)[0])

    assert printed["error"] == {"kind": "interrupted", "message": f"cut short by {number.name}"}
    assert process.returncode in (128 + number, -number)  # Python ends by the signal if it came during an `exec`


@pytest.mark.parametrize("command", ["check", "top", "advise"])
def test_a_fleet_in_which_every_node_times_out_still_gives_json(command, capsys):
    status = run_plugin([command, "-o", "json"], {}, [Silence("a", "timed out")], selection=Selection(None, "shop"))

    printed = json.loads(capsys.readouterr().out)
    assert status == 2
    assert printed["unanswered"] == [{"node": "a", "why": "timed out"}]
    assert not schema_faults(command, printed)


def test_the_check_of_a_fleet_fits_the_schema(capsys):
    documents = {"a": document_of(NodeEntry("a", 2, None, None), [])}

    run_plugin(["check", "-o", "json"], documents, selection=Selection(None, "shop"))

    assert not schema_faults("check", json.loads(capsys.readouterr().out))


# Names that 0.1.0 had published. Any other request or limit is named like cpu_limit_cores or memory_request_bytes.
_OLD_NAMES = {
    "TopRow": {"limit_cores", "request_cores"},
    "AdviceRow": {"limit_cores", "suggested_limit_cores", "suggested_request_cores", "workload"},
    "Forecast": {"limit_millicores"},
    "WhatIf": {"limit_millicores", "smallest_limit_millicores", "advised_limit_millicores"},
    "VolumeDocument": {"request_bytes"},
}


@pytest.mark.parametrize("command", DOCUMENTS)
def test_a_new_field_has_the_name_and_shape_that_it_has_elsewhere(command):
    for kind, schema in schema_of(command)["$defs"].items():
        for name in schema["properties"].keys() - _OLD_NAMES.get(kind, set()):
            if re.search(r"(limit|request)_((milli)?cores|bytes)$", name):
                assert re.search(r"cpu_(limit|request)_cores$|memory_(limit|request)_bytes$", name), f"{kind}.{name}"
            if name == "workload":
                assert "$defs/Workload" in json.dumps(schema["properties"][name]), f"{kind}.{name}"


def test_the_error_in_the_manual_fits_the_schema():
    (example,) = re.findall(r"```json\n(.*?)```", (ROOT / "docs/json.md").read_text(), re.DOTALL)

    assert not schema_faults("check", json.loads(example))

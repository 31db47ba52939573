"""Programs written against a release keep working: its outputs may gain fields and better words, and nothing else."""

import pytest

from tools.generate import golden
from tools.support.documents import schema_faults

_HOW = 'If that is intended: python -m tools.generate.golden accept NAME "REASON" --input {}'


@pytest.mark.parametrize("name", golden.INPUTS)
def test_outputs_keep_what_the_release_printed_and_fit_their_schema(name, tmp_path):
    released = golden.saved(name)

    present = golden.outputs_of(released, golden.source_flags(name, tmp_path))

    found = golden.differences(name, released, present, golden.corrections())
    assert not found, "\n".join([*map(str, found), _HOW.format(name)])
    for command, output in present.items():
        if "-o json" in command:
            assert not schema_faults(command.split()[0], output["json"]), command


def test_every_correction_is_of_one_field_of_a_saved_command():
    commands = {name: golden.saved(name) for name in golden.INPUTS}

    for where in golden.corrections():
        name, command, path = where.split(": ", 2)
        assert command in commands[name], where
        assert path not in ("", ".json"), where


def test_a_changed_or_missing_field_is_a_change_and_an_added_one_is_not():
    released = {"a": 1, "b": [{"pod": "web", "c": 2}], "d": 3}

    found = list(golden.changes(released, {"a": 1, "b": [{"pod": "web", "c": 5, "new": 6}]}))

    assert found == [(".b[web].c", 2, 5), (".d", 3, golden.MISSING)]


def test_an_added_entry_is_one_change_and_shifts_no_other():
    found = list(golden.changes([{"pod": "web", "c": 2}], [{"pod": "db", "c": 1}, {"pod": "web", "c": 2}]))

    assert found == [("[db]", golden.MISSING, golden.ADDED)]


def test_the_correction_of_an_added_container_holds_its_cause():
    def recorded(cause):
        return list(golden.changes({"json": {"containers": []}}, {"json": {"containers": [{"cause": cause}]}}))

    assert recorded("spikes") != recorded("limit-too-low")


def test_another_order_is_a_change():
    assert list(golden.changes(["a", "b"], ["b", "a"])) == [("(order)", [0, 1], [1, 0])]


@pytest.mark.parametrize(("present", "differs"), [(2, False), (3, True), (1, True)])
def test_a_correction_allows_only_its_own_value(present, differs):
    corrected = {"input: check: .status": ["2"]}

    found = golden.differences("input", {"check": {"status": 1}}, {"check": {"status": present}}, corrected)

    assert bool(found) == differs

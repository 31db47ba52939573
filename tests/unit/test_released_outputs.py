"""Programs written against a release keep working: its outputs may gain fields and better words, and nothing else."""

import fnmatch
import os

import pytest

from tools.generate import golden

# Sentences for people. CGWATCH_COMPARE_PROSE=1 compares them too, to show that a refactoring changed nothing.
_PROSE = () if os.environ.get("CGWATCH_COMPARE_PROSE") else ("message", "text", "why", "note", "notes")
_UNSTABLE = ("newest_cgroup_id",)  # an inode, which an unpacked copy gets anew
_NEWER_CHECKS = ("memory-stall", "io-stall")  # `skipped` lists them for what an older recording does not hold

# Results of the release that were wrong, as patterns of "INPUT: COMMAND: PATH", each under a comment that says why.
_CORRECTED = [
    line
    for path in (golden.SAVED / "corrections").glob("*.txt")
    for line in path.read_text().splitlines()
    if line and not line.startswith("#")
]


def differences(released, present, path=""):
    """Where `present` lacks or changes something of `released`."""
    if path.endswith(".skipped"):
        present = [each for each in present if each["check"] not in _NEWER_CHECKS]
    if isinstance(released, dict) and isinstance(present, dict):
        for key, value in released.items():
            if key not in present:
                yield f"{path}.{key}", value, "(missing)"
            elif key not in (*_PROSE, *_UNSTABLE):
                yield from differences(value, present[key], f"{path}.{key}")
    elif isinstance(released, list) and isinstance(present, list) and len(released) == len(present):
        for index, pair in enumerate(zip(released, present, strict=True)):
            yield from differences(*pair, f"{path}.{index}")
    elif released != present:
        yield path, released, present


@pytest.mark.parametrize("name", golden.INPUTS)
def test_outputs_keep_what_the_release_printed(name, tmp_path):
    saved, flags = golden.saved(name), golden.source_flags(name, tmp_path)
    released = saved["commands"] | {"scrape": saved["scrape"]}
    present = {command: golden.output_of(command, flags) for command in saved["commands"]}
    present["scrape"] = golden.scrape_of(flags)

    changed = {
        f"{name}: {command}: {path}": f"{str(before)[:300]} became {str(after)[:300]}"
        for command in released
        for path, before, after in differences(released[command], present[command])
    }

    unexpected = [
        f"{where}: {how}"
        for where, how in changed.items()
        if not any(fnmatch.fnmatchcase(where, pattern) for pattern in _CORRECTED)
    ]
    assert not unexpected, "\n".join(unexpected)


def test_a_changed_or_missing_field_is_a_difference_and_an_added_one_is_not():
    released = {"a": 1, "b": [{"c": 2}], "d": 3}

    found = list(differences(released, {"a": 1, "b": [{"c": 5, "new": 6}]}))

    assert found == [(".b.0.c", 2, 5), (".d", 3, "(missing)")]

"""The monitors for node-problem-detector."""

import json
from pathlib import Path

DIRECTORY = Path(__file__).parents[2] / "daemonset/npd"
MONITORS = [json.loads((DIRECTORY / f"{name}.json").read_text()) for name in ("drivers", "controllers", "limits")]
RULES = [rule for monitor in MONITORS for rule in monitor["rules"]]


def check_arguments(rule):
    """Those that the rule gives to cgwatch."""
    return rule["args"][3:]


def command(rule, cgwatch):
    """The rule's command, with this cgwatch and no pause."""
    return [rule["path"], str(DIRECTORY / Path(rule["args"][0]).name), "0", *cgwatch, *check_arguments(rule)]

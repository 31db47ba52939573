"""The JSON of commands in tests: a report made by hand, and the check of any output against its schema."""

import functools

import jsonschema

from cgwatch.api.check import CheckDocument
from cgwatch.api.common import finding_entry
from cgwatch.api.schema import schema_of
from cgwatch.model.doubt import Reach


def document_of(node, findings, doubts=()):
    time = "2026-01-01T00:00:00Z"
    return CheckDocument(
        time, node, [], list(map(finding_entry, findings)), Reach(("cpu",), time, time, 0.0, 0, 0), doubts=list(doubts)
    )


@functools.cache
def _strict_validator(command):
    schema = schema_of(command)
    jsonschema.Draft202012Validator.check_schema(schema)
    for each in schema["$defs"].values():
        each["additionalProperties"] = False
    return jsonschema.Draft202012Validator(schema)


def schema_faults(command, printed):
    """Return where the JSON breaks the command's schema. A field that the schema lacks is a fault too."""
    faults = []
    for error in _strict_validator(command).iter_errors(printed):
        by_document = {}
        for each in error.context:
            by_document.setdefault(each.schema_path[0], []).append(each)
        nearest = min(by_document.values(), key=lambda errors: sum(not each.path for each in errors))
        faults += [f"{each.json_path}: {each.message[:200]}" for each in nearest]
    return faults

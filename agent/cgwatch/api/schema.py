"""The JSON Schema of what each command prints, made from the types."""

from typing import Any

import msgspec

from cgwatch.api.advise import AdviseDocument
from cgwatch.api.check import CheckDocument, FleetCheckDocument
from cgwatch.api.error import ErrorDocument
from cgwatch.api.explain import ExplainDocument
from cgwatch.api.fix import FixDocument
from cgwatch.api.history import PastCheckDocument
from cgwatch.api.nodes import NodesDocument
from cgwatch.api.rightsize import RightsizeDocument
from cgwatch.api.top import TopDocument
from cgwatch.api.verify import PlanDocument, VerifyDocument, VerifySummaryDocument, VolumeDocument

DOCUMENTS: dict[str, tuple[type, ...]] = {
    "check": (CheckDocument, FleetCheckDocument, PastCheckDocument),
    "top": (TopDocument,),
    "advise": (AdviseDocument,),
    "explain": (ExplainDocument,),
    "verify": (VerifyDocument, VerifySummaryDocument, PlanDocument, VolumeDocument),
    "fix": (FixDocument,),
    "nodes": (NodesDocument,),
    "rightsize": (RightsizeDocument,),
    "demo": (CheckDocument,),
}
"""What each command can print with `-o json`, in either program, besides an error."""


def schema_of(command: str) -> dict[str, Any]:
    """Return the schema of a command's JSON. It allows unknown fields, since a later release may add some."""
    documents, types = msgspec.json.schema_components((*DOCUMENTS[command], ErrorDocument), schema_hook=_any_value)
    for each in types.values():
        each["properties"] = {name: field for name, field in each["properties"].items() if "writeOnly" not in field}
        # A default is for our own code: the field is printed all the same.
        each["required"] += [name for name, field in each["properties"].items() if field.pop("default", ...) is not ...]
    draft = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": draft, "title": f"cgwatch {command} -o json", "anyOf": list(documents), "$defs": types}


def object_schema(kind: type) -> dict[str, Any]:
    """Return the schema of one type, with its own fields at the top, as the Model Context Protocol asks."""
    _, types = msgspec.json.schema_components([kind], schema_hook=_any_value)
    own: dict[str, Any] = types.pop(kind.__name__)
    return own | ({"$defs": types} if types else {})


def _any_value(_: type) -> dict[str, str]:
    return {"description": "Any JSON value."}

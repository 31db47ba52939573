"""The parts of the chart that follow from the settings. `python -m tools.generate.chart_settings` refreshes them."""

import json
from pathlib import Path

from msgspec import inspect

from cgwatch.config.schema import AllSettings
from cgwatch.model.settings.base import Duration
from cgwatch.topics.catalog import SECTIONS

CHART = Path(__file__).parents[2] / "daemonset/chart"
# `helm --set` makes a string of every number that is not whole, and cgwatch takes that.
_NUMBER = r"^-?([0-9]+(\.[0-9]+)?)([eE][-+]?[0-9]+)?$"
_DURATION = r"^ *([0-9]*\.?[0-9]+ *(us|ms|s|m|h|d) *)*[0-9]*\.?[0-9]+ *(us|ms|s|m|h|d)? *$"
_WHOLE_NUMBER = r"^-?[0-9]+$"
_SWITCH = r"^([Tt][Rr][Uu][Ee]|[Ff][Aa][Ll][Ss][Ee]|[01])$"


def schema_of(shape):
    """A JSON schema for all that a settings file may hold in this place. Null stands for the default."""
    match shape:
        case inspect.Metadata():
            return schema_of(shape.type)
        case inspect.UnionType():
            options = [schema_of(each) for each in shape.types if not isinstance(each, inspect.NoneType)]
            return options[0] if len(options) == 1 else {"anyOf": options}
        case inspect.StructType():
            fields = {
                field.encode_name: (_without_null if field.required else dict)(schema_of(field.type))
                for field in shape.fields
            }
            required = [field.encode_name for field in shape.fields if field.required]
            table = {"type": ["object", "null"], "additionalProperties": False, "properties": fields}
            return table | ({"required": required} if required else {})
        case inspect.CollectionType():  # one item may stand for a list of it
            item = schema_of(shape.item_type)
            return {"if": {"type": "array"}, "then": {"items": _without_null(item)}, "else": item}
        case inspect.DictType():
            return {"type": ["object", "null"], "additionalProperties": schema_of(shape.value_type)}
        case inspect.LiteralType():
            return {"enum": [*shape.values, None]}
        case inspect.CustomType(cls=cls) if cls is Duration:
            return {"type": ["number", "string", "null"], "minimum": 0, "pattern": _DURATION}
        case inspect.BoolType():
            return {"type": ["boolean", "integer", "string", "null"], "minimum": 0, "maximum": 1, "pattern": _SWITCH}
        case inspect.IntType():
            return {"type": ["integer", "string", "null"], "pattern": _WHOLE_NUMBER}
        case inspect.FloatType():
            return {"type": ["number", "string", "null"], "pattern": _NUMBER}
        case inspect.StrType():
            return {"type": ["string", "null"]}
    raise NotImplementedError(shape)


def _without_null(schema):
    """Narrows a schema for a place that has no default: an item of a list, or a key that is required."""
    if "enum" in schema:
        return schema | {"enum": [each for each in schema["enum"] if each is not None]}
    return schema | {"type": [each for each in schema["type"] if each != "null"]}


def generated():
    """The text that each file should have."""
    path = CHART / "values.schema.json"
    schema = json.loads(path.read_text())
    schema["properties"]["config"] = schema_of(inspect.type_info(AllSettings))
    followed = sorted(("mute", "burst", "controller", *(section.key for section in SECTIONS)))
    template = (
        "{{/* The settings that a running agent follows. Written by `python -m tools.generate.chart_settings`. */}}\n"
        f'{{{{- define "cgwatch.followedSettings" -}}}}\n{json.dumps(followed)}\n{{{{- end }}}}\n'
    )
    return {path: _formatted(schema) + "\n", CHART / "templates/_followed.tpl": template}


def _formatted(value, indent=""):
    """JSON, with whatever fits on one line."""
    if len(line := json.dumps(value)) <= 110 or not isinstance(value, dict):
        return line
    entries = (f"{indent}  {json.dumps(key)}: {_formatted(item, indent + '  ')}" for key, item in value.items())
    return "{\n" + ",\n".join(entries) + f"\n{indent}}}"


if __name__ == "__main__":
    for file, text in generated().items():
        file.write_text(text)

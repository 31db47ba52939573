"""The settings as a flat list, for flags, variables, error messages and the manual."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Literal, cast

import msgspec
from msgspec import inspect

from cgwatch.model.settings import MuteRule, Settings
from cgwatch.model.settings.base import Duration, doc
from cgwatch.topics.catalog import REASONS, SECTIONS

_REASONS = Annotated[tuple[Literal[REASONS], ...], doc("the reasons to mute; all if left out")]  # type: ignore[valid-type]
CheckedMuteRule = msgspec.defstruct("MuteRule", [("reasons", _REASONS, ())], bases=(MuteRule,), frozen=True)
"""A mute rule that takes only the reasons that topics declare."""
_MUTE = "mute", Annotated[tuple[CheckedMuteRule, ...], doc("findings to mute")], ()  # type: ignore[valid-type]
_FIELDS = [_MUTE, *((each.key, each, each()) for each in SECTIONS)]
AllSettings = cast(type[Settings], msgspec.defstruct("AllSettings", _FIELDS, bases=(Settings,), frozen=True))
"""The settings, with a section for each topic."""


@dataclass(frozen=True)
class Setting:
    path: tuple[str, ...]
    kind: Literal["value", "switch", "list", "nested"]  # nested: rules or a map, which only the file can hold
    metavar: str
    default: object
    description: str

    @property
    def key(self) -> str:
        return ".".join(self.path)

    @property
    def variable(self) -> str:
        return "_".join(("cgwatch", *self.path)).upper().replace("-", "_")


def unwrap(shape: inspect.Type) -> inspect.Type:
    """Return the type without its help text and without `| None`."""
    if isinstance(shape, inspect.Metadata):
        return unwrap(shape.type)
    if isinstance(shape, inspect.UnionType):
        return unwrap(next(each for each in shape.types if not isinstance(each, inspect.NoneType)))
    return shape


def settings_named(*keys: str) -> list[Setting]:
    """Return the settings under these top-level keys, or all of them if no key is given."""
    return [setting for setting in _flatten(inspect.type_info(AllSettings), ()) if not keys or setting.path[0] in keys]


def _flatten(section: inspect.Type, path: tuple[str, ...]) -> Iterator[Setting]:
    assert isinstance(section, inspect.StructType)
    for field in section.fields:
        shape, here = unwrap(field.type), (*path, field.encode_name)
        if isinstance(shape, inspect.StructType):
            yield from _flatten(shape, here)
            continue
        extra = field.type.extra_json_schema if isinstance(field.type, inspect.Metadata) else None
        default = None if field.default is msgspec.NODEFAULT else field.default
        yield Setting(here, _kind(shape), _metavar(shape, here), default, (extra or {}).get("description", ""))


def _kind(shape: inspect.Type) -> Literal["value", "switch", "list", "nested"]:
    if isinstance(shape, inspect.BoolType):
        return "switch"
    if isinstance(shape, inspect.CollectionType):
        return "nested" if isinstance(unwrap(shape.item_type), inspect.StructType) else "list"
    return "nested" if isinstance(shape, inspect.DictType) else "value"


def _metavar(shape: inspect.Type, path: tuple[str, ...]) -> str:
    if isinstance(shape, inspect.LiteralType):
        return "{" + ",".join(map(str, shape.values)) + "}"
    if isinstance(shape, inspect.CustomType) and shape.cls is Duration:
        return "TIME"
    if isinstance(shape, inspect.IntType | inspect.FloatType):
        return "N"
    return path[-1].rpartition("-")[2].upper()

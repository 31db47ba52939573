"""Makes the kubectl commands in a result name the cluster that was asked, or they would act on another."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar, cast

import msgspec

from cgwatch.history.timeline import Timeline
from cgwatch.model.text import shell

T = TypeVar("T")
_LEAVES = frozenset({int, float, bool, type(None)})
_PROGRAM = r"(?P<program>kubectl(?: cgwatch \w+)?)"  # kubectl takes a plugin's flags only after the plugin's name
_IN_COMMAND = re.compile(rf"'[^']*'|\"[^\"]*\"|(?:^|(?<=[&|;] )){_PROGRAM}(?= )")  # quoted words are passed over
_IN_SENTENCE = re.compile(rf"(?<=`){_PROGRAM}(?=[ `])")


def addressed(result: T, cluster_flags: Sequence[str]) -> T:
    """A copy of `result` with the flags in each field named `command`, and in each command that a sentence quotes.

    Agents and topics write plain `kubectl`, since only the user's side knows how it reached the cluster.
    """
    flags = shell(*cluster_flags)

    def with_flags(value: Any, field: str) -> Any:
        if not isinstance(value, str) or "kubectl" not in value:
            return None
        pattern = _IN_COMMAND if field == "command" else _IN_SENTENCE
        return pattern.sub(lambda found: f"{found[0]} {flags}" if found["program"] else found[0], value)

    return cast(T, rewritten(result, with_flags, with_text=True)) if cluster_flags else result


def rewritten(result: Any, rewrite: Callable[[Any, str], Any], with_text: bool = False) -> Any:
    """Return a result with some parts replaced. `rewrite` takes a part and its field's name, and returns one or None.

    It is given no numbers, and strings only `with_text`. They are most of a cluster's answer, which may have millions.
    """
    leaves = _LEAVES if with_text else _LEAVES | {str}

    def changes(parts: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
        return {key: new for key, old in parts if type(old) not in leaves and (new := walk(old, key)) is not old}

    def walk(value: Any, key: Any) -> Any:
        if (new := rewrite(value, key if isinstance(key, str) else "")) is not None:
            return new
        if isinstance(value, msgspec.Struct):
            changed = changes(zip(value.__struct_fields__, msgspec.structs.astuple(value), strict=True))
            return msgspec.structs.replace(value, **changed) if changed else value
        if isinstance(value, dict):
            return value | changed if (changed := changes(value.items())) else value
        if isinstance(value, list | tuple) and (changed := changes(enumerate(value))):
            return getattr(value, "_make", type(value))(changed.get(index, old) for index, old in enumerate(value))
        if isinstance(value, Timeline):  # its many points hold no command
            return dataclasses.replace(value, episodes=walk(value.episodes, ""))
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            fields = ((each.name, getattr(value, each.name)) for each in dataclasses.fields(value) if each.init)
            return dataclasses.replace(value, **changes(fields))
        return value

    return walk(result, "")

"""Makes the kubectl commands in a result name the cluster that was asked, or they would act on another."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import msgspec

from cgwatch.history.timeline import Timeline
from cgwatch.model.text import shell

T = TypeVar("T")
_PROGRAM = r"(?P<program>kubectl(?: cgwatch \w+)?)"  # kubectl takes a plugin's flags only after the plugin's name
_IN_COMMAND = re.compile(rf"'[^']*'|\"[^\"]*\"|(?:^|(?<=[&|;] )){_PROGRAM}(?= )")  # quoted words are passed over
_IN_SENTENCE = re.compile(rf"(?<=`){_PROGRAM}(?=[ `])")


def addressed(result: T, cluster_flags: Sequence[str]) -> T:
    """A copy of `result` with the flags in each field named `command`, and in each command that a sentence quotes.

    Agents and topics write plain `kubectl`, since only the user's side knows how it reached the cluster.
    """
    flags = shell(*cluster_flags)

    def with_flags(value: Any, field: str) -> Any:
        if not isinstance(value, str):
            return None
        pattern = _IN_COMMAND if field == "command" else _IN_SENTENCE
        return pattern.sub(lambda found: f"{found[0]} {flags}" if found["program"] else found[0], value)

    return cast(T, rewritten(result, with_flags)) if cluster_flags else result


def rewritten(value: Any, rewrite: Callable[[Any, str], Any], field: str = "") -> Any:
    """Return a deep copy of a result. `rewrite` takes a part and its field's name, and returns a new part or None."""
    if (new := rewrite(value, field)) is not None:
        return new
    if isinstance(value, list | tuple):
        items = [rewritten(each, rewrite) for each in value]
        return getattr(value, "_make", type(value))(items)
    if isinstance(value, dict):
        return {key: rewritten(each, rewrite, key) for key, each in value.items()}
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.replace(value, **rewritten(msgspec.structs.asdict(value), rewrite))
    if isinstance(value, Timeline):  # its many points hold no command
        return dataclasses.replace(value, episodes=rewritten(value.episodes, rewrite))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {each.name: getattr(value, each.name) for each in dataclasses.fields(value) if each.init}
        return dataclasses.replace(value, **rewritten(fields, rewrite))
    return value

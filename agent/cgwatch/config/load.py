"""Settings from a file, the environment and flags, each overriding the one before."""

import difflib
import os
import re
import stat
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import inspect

from cgwatch.config.documents import read_documents
from cgwatch.config.schema import AllSettings, settings_named, unwrap
from cgwatch.model.errors import UserError
from cgwatch.model.settings import Settings
from cgwatch.model.settings.base import Duration

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger


class Config:
    def __init__(self, path: str | None, environment: Mapping[str, str], flags: Mapping[str, object]) -> None:
        self._path = path
        self._overrides: dict[tuple[str, ...], tuple[str, object]] = {}
        # Only our own names are looked up, so what a Service named cgwatch injects (CGWATCH_PORT) is never seen.
        for setting in settings_named():
            if setting.key in flags:
                self._overrides[setting.path] = (f"--{setting.path[-1]}", flags[setting.key])
            elif setting.kind != "nested" and (text := environment.get(setting.variable)):
                value = [item.strip() for item in text.split(",")] if setting.kind == "list" else text
                self._overrides[setting.path] = (setting.variable, value)
        self._stamp = file_stamp(path)
        self.settings = self._load()
        self.error: UserError | None = None  # why the file, as it is now, was refused

    def reload(self, log: "FilteringBoundLogger | None" = None) -> bool:
        """Whether an edit of the file changed the settings. One that is refused sets `error`, and they stay."""
        stamp = file_stamp(self._path)
        if stamp == self._stamp:
            return False
        self._stamp, previous = stamp, self.settings
        try:
            self.settings, self.error = self._load(), None
        except UserError as error:
            self.error = error
        if log and self.error:
            log.error("configuration refused", error=str(self.error))
        elif log and self.settings != previous:
            log.info("configuration reloaded")
        return self.settings != previous

    def over(self, document: object, origin: str) -> Settings:
        """The settings, with this document in the place of the file."""
        tree = _checked(document, inspect.type_info(AllSettings), origin, ())
        for path, (_, value) in self._overrides.items():
            section = tree
            for key in path[:-1]:
                section = section.setdefault(key, {})
            section[path[-1]] = value
        try:
            return msgspec.convert(tree, AllSettings, strict=False, dec_hook=_decode_custom)
        except msgspec.ValidationError as error:
            raise UserError(self._explain(str(error), document, origin)) from error

    def _load(self) -> Settings:
        return self.over(self._read_file(), self._path or "")

    def _read_file(self) -> dict[str, Any]:
        documents = read_documents(self._path) if self._path else []
        if len(documents) > 1:
            raise UserError(f"{self._path}: holds {len(documents)} documents; a configuration is one")
        document: dict[str, Any] = documents[0] if documents else {}
        return document

    def _explain(self, message: str, document: object, origin: str) -> str:
        """Turn msgspec's `problem - at $.a.b[0]` into where the user wrote that value."""
        problem, _, place = message.partition(" - at `$")
        problem = problem[:1].lower() + problem[1:].replace("`", "")
        path = tuple(re.findall(r"[\w-]+", place))
        for known, (name, _) in self._overrides.items():
            if path[: len(known)] == known:
                return f"{name}: {problem}"
        if not path or not origin:
            return problem
        return f"{_place(origin, document, path)}: {'.'.join(path)}: {problem}"


def changed_sections(settings: Settings, *keys: str) -> dict[str, object]:
    """As a file would give them. Defaults are left out, so that an older cgwatch can read most of a newer one's."""
    ours, usual = (msgspec.to_builtins(each, enc_hook=_encode_custom) for each in (settings, AllSettings()))

    def changed(value: Any, default: Any) -> object:
        return {key: item for key, item in value.items() if item != default[key]} if isinstance(value, dict) else value

    return {key: changed(ours[key], usual[key]) for key in keys if ours[key] != usual[key]}


def file_stamp(path: str | None) -> tuple[int, int, int] | None:
    """Changes when the file does, also when a ConfigMap swaps its link. None for a pipe: it can be read only once."""
    try:
        status = os.stat(path) if path else None
    except OSError:
        return None
    return (status.st_ino, status.st_mtime_ns, status.st_size) if status and stat.S_ISREG(status.st_mode) else None


def _decode_custom(shape: type, value: object) -> object:
    if shape is Duration:
        return Duration.parse(value)
    raise NotImplementedError(shape)


def _encode_custom(value: Duration) -> str:
    return f"{value:f}s"


def _checked(value: Any, shape: inspect.Type, where: str, path: tuple[str, ...]) -> Any:
    """A copy without empty keys. Refuses unknown keys and words here, where the nearest known one can be named."""
    shape = unwrap(shape)
    if isinstance(shape, inspect.LiteralType) and value not in shape.values:
        raise UserError(f"{where}: {'.'.join(path)}: unknown value {value!r}{_nearest(value, shape.values)}")
    if isinstance(shape, inspect.CollectionType):
        items = value if isinstance(value, list) else [value]
        return [_checked(item, shape.item_type, where, path) for item in items]
    if not isinstance(shape, inspect.StructType):
        return value
    if not isinstance(value, dict):
        raise UserError(f"{where}: {'.'.join(path) or 'the file'} must hold `key: value` lines")
    fields = {field.encode_name: field.type for field in shape.fields}
    copy = {}
    for key, item in value.items():
        here = _place(re.sub(r":\d+$", "", where), value, (key,))
        if key not in fields:
            raise UserError(f"{here}: unknown key {'.'.join((*path, str(key)))!r}{_nearest(key, tuple(fields))}")
        if item is not None:
            copy[key] = _checked(item, fields[key], here, (*path, key))
    return copy


def _nearest(word: object, known: tuple[object, ...]) -> str:
    names = {str(name).lower(): name for name in known}
    close = difflib.get_close_matches(str(word).lower(), names, n=1, cutoff=0.5)
    return f"; did you mean {names[close[0]]!r}?" if close else f"; known: {', '.join(map(str, known))}"


def _place(file: str, value: Any, path: tuple[str, ...]) -> str:
    """`file:line` of the deepest key on the path that has a line. JSON has none."""
    line = None
    for key in path:
        if isinstance(value, list) and key.isdecimal():
            value = value[int(key)]
        elif isinstance(value, dict):
            line = getattr(value, "lines", {}).get(key, line)
            value = value.get(key)
    return f"{file}:{line}" if line else file

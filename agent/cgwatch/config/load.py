"""Settings from a file, the environment and flags, each overriding the one before."""

import difflib
import os
import stat
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import inspect

from cgwatch.config.documents import read_yaml
from cgwatch.config.schema import AllSettings, settings_named, unwrap
from cgwatch.model.errors import UserError
from cgwatch.model.settings import Settings
from cgwatch.model.settings.base import Duration

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger


class Config:
    def __init__(
        self,
        path: str | None,
        environment: Mapping[str, str],
        flags: Mapping[str, object],
        unread: Collection[str] = (),
    ) -> None:
        """The sections in `unread` are another program's and keep their defaults, so no mistake in them stops us."""
        self.path = path
        self._unread = unread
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
        """Read the file again if it was edited, and return whether the settings changed.

        An edit that is refused sets `error`, and the old settings stay.
        """
        stamp = file_stamp(self.path)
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
        """Return the settings that this document would give in place of the file. `origin` names it in errors."""
        settings: Settings = self._convert(document, AllSettings, (), origin, None)
        return settings

    def _load(self) -> Settings:
        documents = read_yaml(self.path) if self.path else []
        if len(documents) > 1:
            raise UserError(f"{self.path}: holds {len(documents)} documents; a configuration is one")
        return self.over(documents[0] if documents else {}, self.path or "")

    def _convert(self, value: Any, annotation: Any, path: tuple[str, ...], origin: str, line: int | None) -> Any:
        """Convert one value, key by key, so that an error can name its line, flag or variable, and suggest a word."""
        where = [f"{origin}:{line}" if line else origin, ".".join(path)] if origin and path else []
        if path in self._overrides:
            name, value = self._overrides[path]
            where = [name]
        shape = unwrap(inspect.type_info(annotation))
        is_list = isinstance(shape, inspect.CollectionType)
        item_shape = unwrap(shape.item_type) if isinstance(shape, inspect.CollectionType) else shape
        items = value if is_list and isinstance(value, list) else [value]
        if isinstance(item_shape, inspect.StructType):
            items = [self._convert_keys(item, item_shape.cls, path, origin, line) for item in items]
        elif isinstance(item_shape, inspect.LiteralType):
            for item in (item for item in items if item not in item_shape.values):
                raise UserError(": ".join([*where, f"unknown value {item!r}{_nearest(item, item_shape.values)}"]))
        try:
            given = items if is_list else items[0]
            return msgspec.convert(given, annotation, strict=False, dec_hook=lambda _, text: Duration.parse(text))
        except msgspec.ValidationError as error:
            problem = str(error.__cause__ or error).replace("`", "")
            raise UserError(": ".join([*where, problem[:1].lower() + problem[1:]])) from error

    def _convert_keys(
        self, mapping: Any, section: Any, path: tuple[str, ...], origin: str, line: int | None
    ) -> dict[str, Any]:
        """Return the converted values of one section: those that the file gives, and those that are overridden."""

        def place(key: object) -> str:
            return ":".join(map(str, filter(None, (origin, lines.get(key, line)))))

        lines = getattr(mapping, "lines", {})
        if not isinstance(mapping, dict):
            raise UserError(f"{place(None)}: {'.'.join(path) or 'the file'} must hold `key: value` lines")
        types = {field.encode_name: field.type for field in msgspec.structs.fields(section)}
        for key in (key for key in mapping if key not in types):
            raise UserError(f"{place(key)}: unknown key {'.'.join((*path, str(key)))!r}{_nearest(key, tuple(types))}")
        for key, value in mapping.items() if section.refuses_empty_keys else ():
            if value in (None, []) or not str(value).strip():
                name = ".".join((*path, key))
                raise UserError(f"{place(key)}: {name} is empty; give it a value, or leave the key out to match all")
        given: dict[str, Any] = {each[len(path)]: {} for each in self._overrides if each[: len(path)] == path}
        given |= {key: value for key, value in mapping.items() if value is not None}
        return {
            key: self._convert(value, types[key], (*path, key), origin, lines.get(key, line))
            for key, value in given.items()
            if path or key not in self._unread
        }


def changed_sections(settings: Settings, *keys: str) -> dict[str, object]:
    """Return these sections as a file would give them, without the values that are the defaults."""
    ours, usual = msgspec.to_builtins([settings, AllSettings()], enc_hook=lambda duration_s: f"{duration_s:f}s")

    def changed(value: Any, default: Any) -> object:
        return {key: item for key, item in value.items() if item != default[key]} if isinstance(value, dict) else value

    return {key: changed(ours[key], usual[key]) for key in keys if ours[key] != usual[key]}


def file_stamp(path: str | None) -> tuple[int, int, int] | None:
    """Return a value that changes when the file does, also when a ConfigMap swaps its link.

    It is None for a missing file, and for a pipe, which can be read only once.
    """
    try:
        status = os.stat(path) if path else None
    except OSError:
        return None
    return (status.st_ino, status.st_mtime_ns, status.st_size) if status and stat.S_ISREG(status.st_mode) else None


def _nearest(word: object, known: tuple[object, ...]) -> str:
    names = {str(name).lower(): name for name in known}
    close = difflib.get_close_matches(str(word).lower(), names, n=1, cutoff=0.5)
    return f"; did you mean {names[close[0]]!r}?" if close else f"; known: {', '.join(map(str, known))}"

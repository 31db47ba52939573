"""The configuration files of the node's daemons, which are parsed again only when they change."""

import glob
import os
import stat
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from cgwatch.kernel.layout import Layout

T = TypeVar("T")
_MAX_CONFIG_BYTES = 1 << 20


def parse_toml(text: str) -> object:
    import tomllib  # with the default privilege there is never a file to parse

    return tomllib.loads(text)


def dig(document: object, *keys: str) -> Any:
    """The value at this path of tables, or None."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def table(document: object, *keys: str) -> dict[str, Any]:
    found = dig(document, *keys)
    return found if isinstance(found, dict) else {}


class UnreadableError(Exception):
    """Part of a configuration is out of sight or malformed. Any part may override any key, so all of it is unknown."""


class ConfigFiles:
    """The node's files, by the paths that they have on the node. Remembers what it was asked for."""

    def __init__(self, layout: Layout) -> None:
        self._root = str(layout.root).rstrip("/")
        self._live = layout.live
        self._stamps: dict[str, object] = {}
        self._listings: dict[str, list[str]] = {}
        self.modified_wall_s = 0.0  # of the newest file that was loaded

    def load(self, path: str, parse: Callable[[str], object]) -> dict[str, Any]:
        if not self.exists(path):
            raise UnreadableError(path)
        try:
            status = os.stat(self._root + path)
            if not stat.S_ISREG(status.st_mode) or status.st_size > _MAX_CONFIG_BYTES:
                raise UnreadableError(path)
            with open(self._root + path, encoding="utf-8-sig") as file:
                text = file.read()
            document = parse(text) if text.strip() else None
        except (OSError, ValueError, RecursionError) as error:
            raise UnreadableError(path) from error
        if not isinstance(document, dict | None):
            raise UnreadableError(path)
        self.modified_wall_s = max(self.modified_wall_s, status.st_mtime)
        return document or {}

    def exists(self, path: str) -> bool:
        self._stamps[path] = self._stamp(path)
        return self._stamps[path] is not None

    def matching(self, pattern: str) -> list[str]:
        """The files that match, in order. A directory that is not mounted for us must not pass for an empty one."""
        directory = os.path.dirname(pattern)
        while glob.has_magic(directory) or not self.exists(directory):
            if directory in ("/", ""):
                raise UnreadableError(pattern)
            directory = os.path.dirname(directory)
        try:
            os.listdir(self._root + directory)
        except OSError as error:
            raise UnreadableError(pattern) from error
        if not self._is_the_nodes(directory):
            raise UnreadableError(pattern)
        self._listings[pattern] = self._glob(pattern)
        return self._listings[pattern]

    def unchanged(self) -> bool:
        return all(self._stamp(path) == stamp for path, stamp in self._stamps.items()) and all(
            self._glob(pattern) == found for pattern, found in self._listings.items()
        )

    def _is_the_nodes(self, directory: str) -> bool:
        """Whether the root is a whole filesystem, or this directory lies in something that is mounted into it."""
        if not self._live or os.path.exists(f"{self._root}/etc/passwd"):
            return True
        try:
            return os.stat(self._root + directory).st_dev != os.stat(self._root or "/").st_dev
        except OSError:
            return False

    def _glob(self, pattern: str) -> list[str]:
        found = glob.glob(glob.escape(self._root) + pattern, recursive=True, include_hidden=True)
        return sorted((path[len(self._root) :] for path in found if os.path.isfile(path)), key=lambda p: p.split("/"))

    def _stamp(self, path: str) -> object:
        if not path.startswith("/"):  # relative to a working directory that we do not know
            return None
        try:
            status = os.stat(self._root + path)
        except (OSError, ValueError):
            return None
        return stat.S_ISDIR(status.st_mode) or (status.st_ino, status.st_size, status.st_ctime_ns)


class Cached(Generic[T]):
    """A value that is read from configuration files, until one of them or the key changes."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._last: tuple[object, ConfigFiles, T] | None = None

    def get(self, key: object, read: Callable[[ConfigFiles], T]) -> T:
        if self._last is None or self._last[0] != key or not self._last[1].unchanged():
            files = ConfigFiles(self._layout)
            self._last = (key, files, read(files))
        return self._last[2]

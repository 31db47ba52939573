"""Reads a YAML or JSON file into plain values."""

import json
import re
import sys
from collections.abc import Hashable
from typing import Any

import yaml
from yaml.composer import Composer

from cgwatch.model.errors import UserError

MAX_FILE_BYTES = 64 << 20
MAX_DEPTH = 100
MAX_JSON_VALUES = 5_000_000
MAX_YAML_VALUES = 500_000  # each costs about twenty times the time and memory of one in JSON


class Mapping(dict[Any, Any]):
    """A YAML mapping that remembers the line of each key, for error messages."""

    lines: dict[Any, int]


class _Loader(Composer, yaml.CSafeLoader):
    """libyaml's parser under Python's composer, which lets us refuse repeated keys, deep nesting and alias bombs."""

    def __init__(self, data: bytes) -> None:
        yaml.CSafeLoader.__init__(self, data)
        Composer.__init__(self)
        self._depth = 0
        self._values = 0
        self._sizes: dict[int, int] = {}

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event: Any = self.peek_event()
        is_alias, mark, before = isinstance(event, yaml.AliasEvent), event.start_mark, self._values
        if self._depth >= MAX_DEPTH:
            raise yaml.MarkedYAMLError(problem=f"nested more than {MAX_DEPTH} levels deep", problem_mark=mark)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        # An alias of something unfinished contains itself, and so has no size.
        self._values += self._sizes.get(id(node), MAX_JSON_VALUES) if is_alias else 1
        if self._values > MAX_JSON_VALUES:
            raise yaml.MarkedYAMLError(problem=f"expands to more than {MAX_JSON_VALUES:,} values", problem_mark=mark)
        if self.anchors and not is_alias:
            self._sizes[id(node)] = self._values - before
        return node

    def construct_lined(self, node: yaml.MappingNode) -> Mapping:
        lines: dict[Hashable, int] = {}
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in lines:
                    problem = f"the key {key.value!r} is given twice, first on line {lines[key.value]}"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                lines[key.value] = key.start_mark.line + 1
        mapping = Mapping(self.construct_mapping(node, deep=True))
        mapping.lines = lines
        return mapping


_Loader.add_constructor("tag:yaml.org,2002:map", _Loader.construct_lined)
# Kubernetes has no date type: a label such as 2026-01-31 is a string, and times are parsed where they are used.
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


class _ValuesDecoder(json.JSONDecoder):
    """Decodes one JSON value, or several in a row as `jq` prints them, into a list."""

    def decode(self, s: str, _w: Any = json.decoder.WHITESPACE.match) -> list[Any]:  # type: ignore[attr-defined]
        values, position = [], 0
        while (position := _w(s, position).end()) < len(s):
            value, position = self.raw_decode(s, position)
            values.append(value)
        return values


def read_yaml(path: str) -> list[Any]:
    """Return the documents of a YAML file that are not empty. `-` is standard input. Raises UserError."""
    return _parse_yaml(_read_bytes(path), path)


def read_json_or_yaml(path: str) -> list[Any]:
    """Return the documents of a file that a program wrote. JSON is tried first, since it parses much faster."""
    data = _read_bytes(path)
    _refuse_many_values(data, path, (b",", b"[", b"{"), MAX_JSON_VALUES)
    try:
        values: list[Any] = json.loads(data, cls=_ValuesDecoder, object_pairs_hook=_without_repeats)
        return values
    except json.JSONDecodeError as error:
        text, problem = error.doc.strip(), f"{path}:{error.lineno}: bad JSON: {error.msg.removesuffix(' starting at')}"
        if text.startswith(("{", "[")) and (not text.endswith(("}", "]")) or not error.doc[error.pos :].strip()):
            raise UserError(f"{problem}; the file is cut off") from error
        try:
            return _parse_yaml(data, path)
        except UserError as yaml_error:
            raise (UserError(problem) if text.startswith(("{", "[")) else yaml_error) from error
    except UnicodeDecodeError as error:
        raise _not_text(data, path, error.start) from error
    except RecursionError as error:
        raise UserError(f"{path}: nested more than {MAX_DEPTH} levels deep") from error
    except ValueError as error:
        raise UserError(f"{path}: {error}") from error


def _read_bytes(path: str) -> bytes:
    data = bytearray()
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            while chunk := file.read(1 << 20):
                data += chunk
                if len(data) > MAX_FILE_BYTES:
                    raise UserError(f"{path}: larger than {MAX_FILE_BYTES >> 20} MiB")
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from error
    return bytes(data)


def _parse_yaml(data: bytes, path: str) -> list[Any]:
    marks = (b"\n", b"- ", b",", b"[", b"{")
    _refuse_many_values(data, path, marks, MAX_YAML_VALUES, "; JSON may hold ten times as many")
    try:
        return [document for document in yaml.load_all(data, _Loader) if document is not None]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = ", ".join(filter(None, (error.context, error.problem)))
        if isinstance(error, yaml.scanner.ScannerError) and error.problem_mark:  # libyaml does not say which character
            found = b"".join(data.split(b"\n")[line - 1 : line]).decode(errors="replace")[error.problem_mark.column :]
            problem += f", at {found[0]!r}" if found and b"\0" not in data else ""
        problem += "; a comment starts with #, not //" if re.search(rb"^[ \t]*//", data, re.MULTILINE) else ""
        raise UserError(f"{path}:{line}: {problem}") from error
    except yaml.reader.ReaderError as error:
        raise _not_text(data, path, error.position) from error
    except (yaml.YAMLError, ValueError) as error:
        raise UserError(f"{path}: {str(error).splitlines()[0]}") from error


def _not_text(data: bytes, path: str, offset_bytes: int) -> UserError:
    line = data.count(b"\n", 0, offset_bytes) + 1
    return UserError(f"{path}:{line}: not UTF-8 text; save it as UTF-8")


def _refuse_many_values(data: bytes, path: str, marks: tuple[bytes, ...], limit: int, hint: str = "") -> None:
    """Count the marks that begin a value, which takes milliseconds where parsing could take gigabytes."""
    if sum(map(data.count, marks)) > limit:
        raise UserError(f"{path}: holds more than {limit:,} values{hint}")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        key = next(key for key, _ in pairs if mapping.pop(key, pairs) is pairs)
        raise ValueError(f"the key {key!r} is given twice in one object")
    return mapping

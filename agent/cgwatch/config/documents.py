"""Reads a YAML or JSON file into plain values."""

import json
import re
import sys
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import yaml
from yaml.composer import Composer

from cgwatch.model.errors import UserError

MAX_FILE_BYTES = 64 << 20
MAX_DEPTH = 100
MAX_JSON_VALUES = 5_000_000
MAX_YAML_VALUES = 500_000  # each costs about twenty times the time and memory of one in JSON
_BLANKS = re.compile(r"\s*")
_SLASH_COMMENT = re.compile(r"^[ \t]*//.*", re.MULTILINE)
# What editing JSON by hand leaves in it. Both reach a line's end, which no JSON string does.
_HASH_COMMENT = re.compile(r"^[ \t]*#.*", re.MULTILINE)
_TRAILING_COMMA = re.compile(r",(?=[ \t\r]*\n\s*+[\]}])")


class Mapping(dict[Any, Any]):
    """A YAML mapping that remembers the line of each key, for error messages."""

    lines: dict[Any, int]


class _Loader(Composer, yaml.CSafeLoader):
    """libyaml's parser under Python's composer, which lets us refuse repeated keys, deep nesting and alias bombs."""

    def __init__(self, text: str) -> None:
        yaml.CSafeLoader.__init__(self, text)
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


def read_text(path: str) -> str:
    """The file, or standard input for `-`, with its `//` comment lines emptied."""
    data = bytearray()
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            while chunk := file.read(1 << 20):
                data += chunk
                if len(data) > MAX_FILE_BYTES:
                    raise UserError(f"{path}: larger than {MAX_FILE_BYTES >> 20} MiB")
        text = data.decode(json.detect_encoding(data))  # by BOM or by zero bytes, as YAML specifies too
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}:{line}: not {error.encoding.upper()} text; save it as UTF-8") from error
    return _SLASH_COMMENT.sub("", text.replace("\ufeff", ""))  # joined files keep their BOMs


def parse_yaml(text: str, path: str) -> list[Any]:
    """The documents that are not empty. One JSON value is YAML too."""
    _refuse_many_values(text, path, ("\n", "- ", ",", "[", "{"), MAX_YAML_VALUES, "; JSON may hold ten times as many")
    with _parse_errors(path, text):
        return [document for document in yaml.load_all(text, _Loader) if document is not None]


def parse_json(text: str, path: str) -> list[Any]:
    """One value, or several in a row as `jq` prints them."""
    _refuse_many_values(text, path, (",", "[", "{"), MAX_JSON_VALUES)
    text = _TRAILING_COMMA.sub("", _HASH_COMMENT.sub("", text)).rstrip()
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    documents, position = [], 0
    with _parse_errors(path, text):
        while (blanks := _BLANKS.match(text, position)) and blanks.end() < len(text):
            document, position = decoder.raw_decode(text, blanks.end())
            documents.append(document)
    return documents


def _refuse_many_values(text: str, path: str, marks: tuple[str, ...], limit: int, hint: str = "") -> None:
    """Counts the marks that begin a value, which takes milliseconds where parsing could take gigabytes."""
    if sum(map(text.count, marks)) > limit:
        raise UserError(f"{path}: holds more than {limit:,} values{hint}")


@contextmanager
def _parse_errors(path: str, text: str) -> Iterator[None]:
    try:
        yield
    except json.JSONDecodeError as error:
        is_cut = not error.doc.endswith(("}", "]")) or error.pos == len(error.doc)
        problem = f"bad JSON: {error.msg.removesuffix(' starting at')}{'; the file is cut off' if is_cut else ''}"
        raise UserError(f"{path}:{error.lineno}: {problem}") from error
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = ", ".join(filter(None, (error.context, error.problem)))
        if isinstance(error, yaml.scanner.ScannerError) and error.problem_mark:  # libyaml does not say which character
            found = "".join(text.split("\n")[line - 1 : line])[error.problem_mark.column :][:1]
            problem += f", at {found!r}" if found else ""
        raise UserError(f"{path}:{line}: {problem}") from error
    except RecursionError as error:
        raise UserError(f"{path}: nested more than {MAX_DEPTH} levels deep") from error
    except (yaml.YAMLError, ValueError) as error:
        raise UserError(f"{path}: {str(error).splitlines()[0]}") from error


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        key = next(key for key, _ in pairs if mapping.pop(key, pairs) is pairs)
        raise ValueError(f"the key {key!r} is given twice in one object")
    return mapping

"""YAML or JSON, however it was saved, into plain values."""

import codecs
import json
import re
import sys
from collections.abc import Hashable
from typing import Any

import yaml

from cgwatch.model.errors import UserError

MAX_FILE_BYTES = 64 << 20
MAX_DEPTH = 100
MAX_VALUES = 5_000_000
_COMMENT_LINE = re.compile(r"^[ \t]*(?://|#).*", re.MULTILINE)


class Mapping(dict[Any, Any]):
    """A YAML mapping that remembers the line of each key, for error messages."""

    lines: dict[Any, int]


class _Loader(yaml.SafeLoader):
    """Refuses what is ambiguous or explosive: a key given twice, deep nesting, aliases that multiply."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._depth = 0
        self._values = 0
        self._sizes: dict[int, int] = {}

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        is_alias, before, mark = self.check_event(yaml.AliasEvent), self._values, self.get_mark()
        if self._depth >= MAX_DEPTH:
            raise yaml.MarkedYAMLError(problem=f"nested more than {MAX_DEPTH} levels deep", problem_mark=mark)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        # An alias of something unfinished contains itself, and so has no size.
        self._values += self._sizes.get(id(node), MAX_VALUES) if is_alias else 1
        if self._values > MAX_VALUES:
            raise yaml.MarkedYAMLError(problem=f"expands to more than {MAX_VALUES:,} values", problem_mark=mark)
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


def read_documents(path: str) -> list[Any]:
    """Every document in the file, or in standard input for `-`. Empty documents are left out."""
    text = _read_text(path)
    bare = _COMMENT_LINE.sub("", text)  # safe for JSON, whose strings hold no line break
    try:
        documents = _parse_json(bare) if bare.lstrip()[:1] in ("{", "[") else _parse_yaml(text)
    except json.JSONDecodeError as error:
        is_cut = error.pos >= len(bare.rstrip()) or error.msg.startswith("Unterminated")
        problem = "the JSON ends too early: the file is cut off" if is_cut else f"bad JSON: {error.msg}"
        raise UserError(f"{path}:{error.lineno}: {problem}") from error
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UserError(f"{path}:{line}: {', '.join(filter(None, (error.context, error.problem)))}") from error
    except RecursionError as error:
        raise UserError(f"{path}: nested more than {MAX_DEPTH} levels deep") from error
    except (yaml.YAMLError, ValueError) as error:
        raise UserError(f"{path}: {str(error).splitlines()[0]}") from error
    return [document for document in documents if document is not None]


def _read_text(path: str) -> str:
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            chunks = [file.read(1 << 20)]
            while chunks[-1] and len(chunks) <= MAX_FILE_BYTES >> 20:
                chunks.append(file.read(1 << 20))
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from error
    data = b"".join(chunks)
    if len(data) > MAX_FILE_BYTES:
        raise UserError(f"{path}: larger than {MAX_FILE_BYTES >> 20} MiB")
    encoding = json.detect_encoding(data)  # by BOM or by zero bytes, as YAML specifies too
    try:
        return data.decode(encoding).replace(codecs.BOM_UTF8.decode(), "")  # joined files keep their BOMs
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}:{line}: not {encoding.removesuffix('-sig').upper()} text; save it as UTF-8") from error


def _parse_yaml(text: str) -> list[Any]:
    return list(yaml.load_all(text, _Loader))


def _parse_json(text: str) -> list[Any]:
    """One value or several in a row. Far quicker than YAML, which gets its turn for comments and the flow style."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    documents, position = [], 0
    try:
        while (position := _skip_blanks(text, position)) < len(text):
            document, position = decoder.raw_decode(text, position)
            documents.append(document)
    except json.JSONDecodeError as error:
        if error.pos >= len(text.rstrip()):
            raise
        try:
            return _parse_yaml(text.replace("\t", " "))
        except yaml.YAMLError:
            raise error from None
    except _RepeatedKeyError:
        return _parse_yaml(text.replace("\t", " "))  # which refuses it too, and knows the line
    return documents


def _skip_blanks(text: str, position: int) -> int:
    while position < len(text) and text[position].isspace():
        position += 1
    return position


class _RepeatedKeyError(Exception):
    pass


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise _RepeatedKeyError
    return mapping

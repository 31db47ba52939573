"""The names under which the commands still import api/check.py."""

import msgspec

from cgwatch.api.check import CheckDocument as Document
from cgwatch.api.check import NodeEntry, to_document
from cgwatch.api.common import DOCUMENT_VERSION, FindingEntry, finding_entry

__all__ = ["DOCUMENT_VERSION", "Document", "FindingEntry", "NodeEntry", "finding_entry", "to_document"]


def decode_document(json: bytes) -> Document:
    return msgspec.json.decode(json, type=Document)

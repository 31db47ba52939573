"""The names under which two modules still import api/check.py."""

from cgwatch.api.check import CheckDocument as Document
from cgwatch.api.check import to_document

__all__ = ["Document", "to_document"]

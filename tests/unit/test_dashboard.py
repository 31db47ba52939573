"""The dashboard against the types that Grafana generates from its schema. tests/cluster runs its queries."""

import copy
import enum
import itertools
import json
import re
import typing

import pytest
from grafana_foundation_sdk.models import dashboard as schema

from cgwatch.topics.catalog import SERIES
from tools.lab.chart import DASHBOARD

BOARD = json.loads(DASHBOARD.read_text())
# The schema leaves the shape of these to plugins.
_OF_PLUGINS = {schema.AnnotationQuery: ("titleFormat", "textFormat"), schema.Panel: ("targets",)}


def violations(value, kind, path="dashboard"):
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin is typing.Union:
        return min((violations(value, each, path) for each in parts), key=len)
    if origin is list and isinstance(value, list):
        return [each for index, item in enumerate(value) for each in violations(item, parts[0], f"{path}.{index}")]
    if origin is typing.Literal or isinstance(kind, enum.EnumType):
        is_valid = value in (parts or [each.value for each in kind])
    elif hasattr(kind, "from_json") and isinstance(value, dict):
        return _of_fields(value, kind, path)
    else:
        is_valid = isinstance(value, (int, float) if kind is float else origin or kind)
    return [] if is_valid else [f"{path}: {value!r:.40} is no {kind}"]


def _of_fields(value, kind, path):
    hints, found = typing.get_type_hints(kind), []
    for key in value.keys() - _OF_PLUGINS.get(kind, ()):
        name = re.sub("[A-Z]", lambda match: f"_{match[0].lower()}", key)
        hint = hints.get(name) or hints.get(f"{name}_val")  # the suffix is for Python's reserved words
        found += violations(value[key], hint, f"{path}.{key}") if hint else [f"{path}.{key} is unknown"]
    return found


def test_it_fits_grafanas_schema():
    assert violations(BOARD, schema.Dashboard) == []


@pytest.mark.parametrize("wrong", [{"gridPos": {"x": "0"}}, {"titel": "x"}, {"fieldConfig": {"overrides": {}}}])
def test_a_wrong_panel_does_not(wrong):
    board = copy.deepcopy(BOARD)
    board["panels"][1] |= wrong
    assert violations(board, schema.Dashboard)


def test_panels_have_ids_and_places_of_their_own():
    places = [panel["gridPos"] for panel in BOARD["panels"]]
    cells = [
        cell
        for at in places
        for cell in itertools.product(range(at["x"], at["x"] + at["w"]), range(at["y"], at["y"] + at["h"]))
    ]
    assert len(set(cells)) == len(cells)
    assert len({panel["id"] for panel in BOARD["panels"]}) == len(places)


def test_it_shows_the_stall_by_every_resource():
    stalls = [family.name for family in SERIES if family.name.endswith("_stalled_seconds_total")]
    assert len(stalls) >= 3
    assert [name for name in stalls if name not in DASHBOARD.read_text()] == []

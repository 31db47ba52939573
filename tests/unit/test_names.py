"""One name means one thing: no public type is declared twice."""

import ast
from collections import defaultdict
from pathlib import Path

import cgwatch
from cgwatch.topics.catalog import TOPICS


def declared_types(source):
    """Yield the public classes and type aliases of a module. An alias is a module-level name in CamelCase."""
    for node in ast.parse(source).body:
        targets = node.targets if isinstance(node, ast.Assign) else [getattr(node, "target", None)]
        for name in [node.name] if isinstance(node, ast.ClassDef) else [getattr(each, "id", "") for each in targets]:
            if name[:1].isupper() and not name.isupper():
                yield name


def test_no_public_type_is_declared_twice():
    places, root = defaultdict(list), Path(cgwatch.__file__).parent
    for path in root.rglob("*.py"):
        for name in declared_types(path.read_text()):
            places[name].append(str(path.relative_to(root)))

    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}


def test_classes_and_aliases_count_as_types_and_constants_do_not():
    source = "class Row: ...\nclass _Own: ...\nKind = str\nKey: TypeAlias = str\nLIMIT = 1\nT = TypeVar('T')"

    assert list(declared_types(source)) == ["Row", "Kind", "Key"]


def test_the_states_that_released_checkpoints_hold_keep_their_names():
    """A checkpoint files each state under its class's name, so a renamed one would be lost from old recordings."""
    released = {"CpuMeter", "Drivers", "Exits", "MemoryHistory", "MemoryTrend", "OomLog", "ResizeHistory"}
    released |= {"SurveyTrend", "Tasks", "Trail"}

    assert released <= {kind.__name__ for topic in TOPICS for kind in topic.states}

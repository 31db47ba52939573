"""Which of the kubelet's cgroups hold processes, and which controllers each has."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from cgwatch.kernel.layout import Layout
from cgwatch.kernel.survey.files import read_text, subdirectories
from cgwatch.model.cgroup import Cgroup
from cgwatch.model.survey import CONTROLLERS

_SURVEYS_PER_ROUND = 11  # a prime, since inodes come in even strides
_MAX_BELOW = 64  # a container may make any number of cgroups


class TreeState(NamedTuple):
    populated_ids: frozenset[int]
    empty_ids: frozenset[int]
    lacks: dict[int, tuple[str, ...]]


def root_lacks(layout: Layout) -> tuple[str, ...] | None:
    """The controllers that the machine as a whole is without; None if that cannot be told."""
    if layout.version == 2:
        listed = read_text(f"{layout.main}/cgroup.controllers")
        return None if listed is None else _absent(listed, CONTROLLERS)
    unseen = [name for name in CONTROLLERS if name not in layout.v1]
    rows = v1_controller_rows(layout)
    if unseen and not rows:
        return None
    # One that is mounted somewhere is only out of our sight.
    return tuple(name for name in unseen if name not in rows or not (rows[name].hierarchy and rows[name].enabled))


class ControllerRow(NamedTuple):
    hierarchy: int
    cgroup_count: int
    enabled: int


def v1_controller_rows(layout: Layout) -> dict[str, ControllerRow]:
    rows = (line.split() for line in (read_text(f"{layout.proc}/cgroups") or "").splitlines())
    return {row[0]: ControllerRow(*map(int, row[1:])) for row in rows if len(row) == 4 and "".join(row[1:]).isdecimal()}


def _absent(listed: str, wanted: Sequence[str]) -> tuple[str, ...]:
    present = listed.split()
    return tuple(name for name in wanted if name not in present)


class TreeReader:
    """Cgroups that were in order are read in turns, so an old answer can hide a fault a while but never make one."""

    def __init__(self, layout: Layout) -> None:
        self._top = str(layout.main)
        self._v2 = layout.version == 2
        self._state = TreeState(frozenset(), frozenset(), {})
        self._surveys = 0

    def read(self, cgroups: Sequence[Cgroup], available: Sequence[str]) -> TreeState:
        """`available` are the controllers that the root has."""
        before, turn = self._state, self._surveys % _SURVEYS_PER_ROUND
        self._surveys += 1
        populated, empty, lacks = set(), set(), {}
        # Parents come first. Where one is in doubt, so is all below it.
        doubtful: set[int | None] = set()
        ordered = [each for kind in ("kubepods", "qos", "pod", "container") for each in cgroups if each.kind == kind]
        for cgroup in ordered:
            settled = cgroup.id in before.populated_ids and cgroup.id not in before.lacks and not cgroup.stray
            routine = cgroup.kind in ("pod", "container") and cgroup.id % _SURVEYS_PER_ROUND != turn
            if settled and routine and cgroup.parent_id not in doubtful:
                populated.add(cgroup.id)
                continue
            directory = self._top + cgroup.path
            state = self._is_populated(directory)
            if state:
                populated.add(cgroup.id)
                # systemd takes controllers from a slice that has no use for them, so an empty one proves nothing.
                if self._v2 and (absent := _absent(_listed_controllers(directory), available)):
                    lacks[cgroup.id] = absent
            elif state is False:
                empty.add(cgroup.id)
            if not state or cgroup.id in lacks:
                doubtful.add(cgroup.id)
        self._state = TreeState(frozenset(populated), frozenset(empty), lacks)
        return self._state

    def first_pid(self, cgroup: Cgroup) -> str | None:
        for directory in islice(_walk(self._top + cgroup.path), _MAX_BELOW):
            if pids := (read_text(f"{directory}/cgroup.procs", 32) or "").split():
                return pids[0]
        return None

    def _is_populated(self, directory: str) -> bool | None:
        if self._v2:
            events = read_text(f"{directory}/cgroup.events") or ""
            return True if "populated 1" in events else False if "populated 0" in events else None
        for count, below in enumerate(_walk(directory)):
            pids = read_text(f"{below}/cgroup.procs", 32)
            if pids:
                return True
            if pids is None or count == _MAX_BELOW:
                return None
        return False


def _listed_controllers(directory: str) -> str:
    listed = read_text(f"{directory}/cgroup.controllers")
    return " ".join(CONTROLLERS) if listed is None else listed


def _walk(directory: str) -> Iterator[str]:
    stack = [directory]
    while stack:
        yield (current := stack.pop())
        stack += subdirectories(current)

"""Which of the kubelet's cgroups hold processes, and which controllers each has."""

import os
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from cgwatch.kernel.files import read_text, walk
from cgwatch.kernel.layout import Layout
from cgwatch.model.cgroup import Cgroup
from cgwatch.model.survey import CONTROLLERS

_DEPTHS = {"kubepods": 0, "qos": 1, "pod": 2, "container": 3}
_SURVEYS_PER_ROUND = 29  # a prime, since inodes come in even strides
_MAX_PIDS = 256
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
    rows = v1_controller_rows(layout.proc)
    if unseen and not rows:
        return None
    # One that is mounted somewhere is only out of our sight.
    return tuple(name for name in unseen if name not in rows or not (rows[name].hierarchy and rows[name].enabled))


class ControllerRow(NamedTuple):
    hierarchy: int
    cgroup_count: int
    enabled: int


def v1_controller_rows(proc: Path) -> dict[str, ControllerRow]:
    rows = (line.split() for line in (read_text(f"{proc}/cgroups") or "").splitlines())
    return {row[0]: ControllerRow(*map(int, row[1:])) for row in rows if len(row) == 4 and "".join(row[1:]).isdecimal()}


def _absent(listed: str, wanted: Sequence[str]) -> tuple[str, ...]:
    present = listed.split()
    return tuple(name for name in wanted if name not in present)


class TreeReader:
    """Reads the cgroups that are new, changing or suspect, and a few of the others in turns."""

    def __init__(self, layout: Layout) -> None:
        self._top = str(layout.main)
        self._v2 = layout.version == 2
        self._parents: dict[int, int | None] = {}
        self._populated: dict[int, bool] = {}
        self._lacks: dict[int, tuple[str, ...]] = {}
        self._again: set[int | None] = set()
        self._surveys = 0

    def read(self, cgroups: Sequence[Cgroup], available: Sequence[str]) -> TreeState:
        """`available` are the controllers that the root has."""
        ordered = sorted((each for each in cgroups if each.kind in _DEPTHS), key=lambda each: _DEPTHS[each.kind])
        due = self._due_ids(ordered)
        before, lacked = self._populated, self._lacks
        self._populated, self._lacks, self._again = {}, {}, set()
        changed: set[int | None] = set()
        for cgroup in ordered:
            state = before.get(cgroup.id)
            if cgroup.id in due or state is None or cgroup.parent_id in changed:
                was, state = state, self._read_one(cgroup, available)
                if state != was:
                    changed.add(cgroup.id)
                    self._again.update(() if state else (cgroup.id,))  # it may be about to get its first process
            if state is not None:
                self._populated[cgroup.id] = state
        if self._lacks.keys() - lacked.keys():  # whether one pod has lost a controller or all have, matters
            self._again.update(self._parents)
        populated = self._with_ancestors(ordered)
        return TreeState(
            frozenset(key for key, state in populated.items() if state),
            frozenset(key for key, state in populated.items() if state is False),
            self._lacks,
        )

    def _due_ids(self, cgroups: Sequence[Cgroup]) -> set[int | None]:
        before, self._parents = self._parents, {each.id: each.parent_id for each in cgroups}
        turn = self._surveys % _SURVEYS_PER_ROUND
        self._surveys += 1
        due = self._again | self._lacks.keys()
        due |= {parent for _, parent in before.items() ^ self._parents.items()}  # a child came or went
        always = ("kubepods", "qos")
        return due | {c.id for c in cgroups if c.id % _SURVEYS_PER_ROUND == turn or c.stray or c.kind in always}

    def _read_one(self, cgroup: Cgroup, available: Sequence[str]) -> bool | None:
        directory = self._top + cgroup.path
        if not self._v2 and cgroup.kind in ("kubepods", "qos"):
            return False if os.path.isdir(directory) else None  # it would take a walk; its pods tell
        state = self._is_populated(directory)
        # systemd takes controllers from a slice that has no use for them, so an empty one proves nothing.
        if state and self._v2 and (absent := _absent(_listed_controllers(directory), available)):
            self._lacks[cgroup.id] = absent
        return state

    def _with_ancestors(self, ordered: Sequence[Cgroup]) -> dict[int, bool | None]:
        """No cgroup is called empty unless all that we know of in it are."""
        states: dict[int, bool | None] = {each.id: self._populated.get(each.id) for each in ordered}
        for cgroup in reversed(ordered):
            state, parent_id = states[cgroup.id], cgroup.parent_id
            if state is not False and parent_id is not None and states.get(parent_id, True) is not True:
                states[parent_id] = state
        return states

    def some_pids(self, cgroup: Cgroup) -> list[str]:
        directories = islice(walk(self._top + cgroup.path), _MAX_BELOW)
        # The last line of a file that was not read to its end is cut.
        pids = (pid for each in directories for pid in (read_text(f"{each}/cgroup.procs") or "").split("\n")[:-1])
        return list(islice(pids, _MAX_PIDS))

    def _is_populated(self, directory: str) -> bool | None:
        if self._v2:
            events = read_text(f"{directory}/cgroup.events") or ""
            return True if "populated 1" in events else False if "populated 0" in events else None
        for count, below in enumerate(walk(directory)):
            pids = read_text(f"{below}/cgroup.procs", 32)
            if pids:
                return True
            if pids is None or count == _MAX_BELOW:
                return None
        return False


def _listed_controllers(directory: str) -> str:
    listed = read_text(f"{directory}/cgroup.controllers")
    return " ".join(CONTROLLERS) if listed is None else listed

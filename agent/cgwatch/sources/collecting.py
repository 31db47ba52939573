"""Runs the topics' collectors: each at its pace, or once when a topic asks."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from cgwatch.kernel.proc_files import NodeProcFiles, ProcPass
from cgwatch.model.collector import Collector
from cgwatch.model.errors import error_text
from cgwatch.model.frame import Collect, Collected
from cgwatch.sources.sampler import Sampler
from cgwatch.topics.catalog import COLLECTORS

_WATCHED_EVERY_S = 2.0  # a short look needs several readings
_HURRIED_EVERY_S = 5.0
_TICK_SLACK_S = 0.5
_UNREAD = object()

_Targets = dict[int | None, list[str]]
"""The cgroups that a collector runs for, each with the paths of those that hold its processes."""


@dataclass(slots=True)
class _LastRun:
    """What one paced collector gave for one cgroup, or for the node."""

    at_s: float | None = None
    value: object = _UNREAD
    error: str | None = None
    remembered: object = None
    hurry_until_s: float = 0.0


class Collecting:
    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler
        self._runs: dict[str, dict[int | None, _LastRun]] = {each.name: {} for each in COLLECTORS}
        self._all_ran_s = dict.fromkeys(self._runs, -math.inf)
        self._last_frame_s = math.inf
        self._targets: tuple[object, dict[str, _Targets]] = (None, {})  # by scope, for the cgroups that were followed

    def due(self, now_s: float, is_watched: bool) -> Iterator[Collected]:
        """Run the collectors whose time has come, and yield the results that changed."""
        shared = ProcPass(self._sampler.layout, now_s)
        # A frame that comes early counts too. That keeps collectors in step, so that they share lists of processes.
        slack_s, self._last_frame_s = max(_TICK_SLACK_S, (now_s - self._last_frame_s) / 3), now_s
        for collector in (each for each in COLLECTORS if each.every_s):
            name, targets = collector.name, self._targets_of(collector.scope)
            every_s = min(collector.every_s or 0, _WATCHED_EVERY_S if is_watched else math.inf)
            if all_are_due := now_s - self._all_ran_s[name] + slack_s >= every_s:
                self._all_ran_s[name] = now_s
            if self._runs[name].keys() != targets.keys():
                self._runs[name] = {key: self._runs[name].get(key) or _LastRun() for key in targets}
            for key, last in self._runs[name].items():
                if last.at_s is None or all_are_due or _is_hurried(last.at_s, last.hurry_until_s, now_s):
                    files = NodeProcFiles(shared, targets[key], last.remembered)
                    value, error = _run(collector, files)
                    if value != last.value or error != last.error:
                        yield Collected(name, key, now_s, msgspec.Raw(msgspec.json.encode(value)), error, last.at_s)
                        last.value, last.error = value, error
                    last.at_s, last.remembered = now_s, files.remembered
                    last.hurry_until_s = max(last.hurry_until_s, files.hurry_until_s)

    def asked(self, want: Collect) -> Collected:
        """Answer a want. This may be called on any thread."""
        collector, now_s = next(each for each in COLLECTORS if each.name == want.name), time.monotonic()
        paths = self._targets_of(collector.scope).get(want.cgroup_id, [])
        value, error = _run(collector, NodeProcFiles(ProcPass(self._sampler.layout, now_s), paths))
        return Collected(want.name, want.cgroup_id, now_s, msgspec.Raw(msgspec.json.encode(value)), error)

    def _targets_of(self, scope: str) -> _Targets:
        (known_for, by_scope), followed, cgroups = self._targets, self._sampler.followed, self._sampler.cgroups
        if known_for is not followed:
            by_scope = {"node": {None: []}, "pod": {}, "container": {}}
            for cgroup_id, path in followed.items():
                owner = cgroups.get(cgroup_id)
                if owner and owner.kind == "unit":
                    by_scope["container"][owner.id] = [path]
                while owner and cgroups.get(cgroup_id, owner).kind in ("container", "inner"):
                    if owner.kind in by_scope:
                        by_scope[owner.kind].setdefault(owner.id, []).append(path)
                    owner = cgroups.get(owner.parent_id or 0)
            self._targets = followed, by_scope
        return by_scope[scope]


def _is_hurried(ran_s: float, until_s: float, now_s: float) -> bool:
    return ran_s < until_s and now_s - ran_s + _TICK_SLACK_S >= _HURRIED_EVERY_S


def _run(collector: Collector[Any], files: NodeProcFiles) -> tuple[object, str | None]:
    """Return the value, or why there is none. That names no process, so that many pods can share one message."""
    try:
        return collector.read(files), None
    except OSError as error:
        return None, error.strerror or str(error)
    except Exception as error:  # a parser that fails costs one reading, not the frame
        return None, error_text(error)

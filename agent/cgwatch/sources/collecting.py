"""Runs the topics' collectors: each at its pace, or once when a topic asks."""

import math
import time
from collections.abc import Iterator
from typing import Any

import msgspec

from cgwatch.kernel.proc_files import NodeProcFiles
from cgwatch.model.collector import Collector
from cgwatch.model.errors import error_text
from cgwatch.model.frame import Collect, Collected
from cgwatch.sources.sampler import Sampler
from cgwatch.topics.catalog import COLLECTORS

_WATCHED_EVERY_S = 2.0  # a short look needs several readings
_TICK_SLACK_S = 0.1


class Collecting:
    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler
        self._latest: dict[str, tuple[float, dict[int | None, Collected]]] = {}  # each paced collector's last run

    def due(self, now_s: float, is_watched: bool) -> Iterator[Collected]:
        """Run the collectors whose time has come, and yield the results that changed."""
        for collector in (each for each in COLLECTORS if each.every_s):
            ran_s, before = self._latest.get(collector.name, (-math.inf, {}))
            if now_s - ran_s + _TICK_SLACK_S < min(
                collector.every_s or 0, _WATCHED_EVERY_S if is_watched else math.inf
            ):
                continue
            after: dict[int | None, Collected] = {}
            self._latest[collector.name] = now_s, after
            for key, paths in self._targets(collector).items():
                old = before.get(key)
                new = after[key] = self._run(collector, key, paths, now_s, ran_s if old else None)
                if old is None or (old.value, old.error) != (new.value, new.error):
                    yield new

    def asked(self, want: Collect) -> Collected:
        """Answer a want. This may be called on any thread."""
        collector = next(each for each in COLLECTORS if each.name == want.name)
        return self._run(collector, want.cgroup_id, self._targets(collector).get(want.cgroup_id, []), time.monotonic())

    def _targets(self, collector: Collector[Any]) -> dict[int | None, list[str]]:
        """Return the cgroups that it runs for, each with the paths of those that hold its processes."""
        if collector.scope == "node":
            return {None: []}
        cgroups = self._sampler.cgroups
        targets: dict[int | None, list[str]] = {}
        for cgroup_id, path in self._sampler.followed.items():
            if (owner := cgroups.get(cgroup_id)) and owner.kind in ("container", "inner"):
                while owner and owner.kind != collector.scope:
                    owner = cgroups.get(owner.parent_id or 0)
                if owner:
                    targets.setdefault(owner.id, []).append(path)
        return targets

    def _run(
        self, collector: Collector[Any], key: int | None, paths: list[str], at_s: float, previous_s: float | None = None
    ) -> Collected:
        try:
            value, why = collector.read(NodeProcFiles(self._sampler.layout, paths)), None
        except Exception as error:  # a parser that fails costs one reading, not the frame
            value, why = None, error_text(error)
        return Collected(collector.name, key, at_s, msgspec.Raw(msgspec.json.encode(value)), why, previous_s)

"""Counts the OOM kills in each window.

kube-state-metrics shows the reason of a container's last exit until its next exit, however late that is. So a reason
alone dates nothing: a kill is a change of the reason to OOMKilled, or a restart after which it still is OOMKilled.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from cgwatch.model.long_history import Grid
from cgwatch.prometheus.queries import BY_CONTAINER, CONTAINERS
from cgwatch.prometheus.scope import ContainerKey, Queries, SeriesScope, container_key

_RESTARTS = ("kube_pod_container_status_restarts_total", "kube_pod_init_container_status_restarts_total")
_REASONS = (
    "kube_pod_container_status_last_terminated_reason",
    "kube_pod_container_status_terminated_reason",
    "kube_pod_init_container_status_last_terminated_reason",
)
_LOOKBACK_S = 600  # longer than the kubelet waits between a kill and its restart
_START_UP_S = 360  # that wait is up to 5 minutes, and samples do not tell it apart from the run
_PODS_A_RAW_QUERY = 20


class WindowKills(NamedTuple):
    counts: dict[ContainerKey, int | None]  # None where it restarted for an unknown reason
    inherited: dict[ContainerKey, bool | None]  # OOMKilled from its first sample on: was that kill in the span?
    killed: set[ContainerKey]  # it shows OOMKilled, from a kill at any time
    ended: set[ContainerKey]  # something would have shown a kill that no restart follows
    at_start: set[ContainerKey]  # it was killed in its first minutes


class KillReader:
    def __init__(self, queries: Queries, grid: Grid, interval_s: float) -> None:
        self._queries, self._grid = queries, grid
        self._lookback_s = max(_LOOKBACK_S, math.ceil(2.2 * interval_s))
        self._killed_before: set[ContainerKey] = set()

    def ask(self, scope: SeriesScope, age: int) -> WindowKills:
        """Ask the server about one window. Threads may do so at once."""
        wall_s, window_s = self._grid.end_wall_s(age), self._grid.window_s
        rises = _any("increase", _RESTARTS, f"{{$}}[{window_s + self._lookback_s}s]")
        restarts = self._queries.by_container(f"max {BY_CONTAINER} ({rises})", scope, wall_s)
        reasons = _any("max_over_time", _REASONS, f"{{$}}[{window_s}s]")
        found = self._queries.ask(f"max by (namespace, pod, container, reason) ({reasons}) > 0", scope, wall_s)
        ended = {container_key(each.labels) for each in found}
        killed = {container_key(each.labels) for each in found if each.labels.get("reason") == "OOMKilled"}
        counts = {key: None if count and key not in ended else 0 for key, count in restarts.items()}
        kills = WindowKills(counts, {}, killed, ended, set())
        if killed:
            earlier = _any(
                "last_over_time", _REASONS, f'{{$,reason="OOMKilled"}}[{self._lookback_s}s] offset {window_s}s'
            )
            own = scope.of_pods(key[1] for key in killed)
            before = self._queries.by_container(f"max {BY_CONTAINER} ({earlier}) > 0", own, wall_s)
            pods = sorted({key[1] for key in killed if restarts.get(key) or key not in before})
            for start in range(0, len(pods), _PODS_A_RAW_QUERY):
                self._add_sampled(kills, scope.of_pods(pods[start : start + _PODS_A_RAW_QUERY]), age)
        for key, count in self._counted(scope, wall_s).items():
            counts[key] = counts.get(key) or count  # the counters count processes, of which one death may have many
            ended.add(key)
        return kills

    def counts(self, kills: WindowKills) -> dict[ContainerKey, int | None]:
        """The final counts of a window. Give the windows oldest first, so that a kill before a gap counts once."""
        counts = dict(kills.counts)
        for key in kills.inherited.keys() - self._killed_before:
            is_in_span, later = kills.inherited[key], counts.get(key) or 0
            counts[key] = (later or None) if is_in_span is None else later + is_in_span
        self._killed_before |= kills.killed
        return counts

    def _add_sampled(self, kills: WindowKills, scope: SeriesScope, age: int) -> None:
        """Count from the stored samples, which alone show which restart came after which reason."""
        wall_s, start_s = self._grid.end_wall_s(age), self._grid.end_wall_s(age + 1)
        over = f"[{self._grid.window_s + self._lookback_s}s]"

        def samples(names: tuple[str, ...], matcher: str = "") -> dict[ContainerKey, dict[float, float]]:
            found: dict[ContainerKey, dict[float, float]] = defaultdict(dict)
            for name in names:
                for trace in self._queries.server.raw_samples(f"{name}{{{scope.matchers()}{matcher}}}{over}", wall_s):
                    found[container_key(trace.labels)].update(each for each in trace.points if each[1] or not matcher)
            return found

        restarts, undated = samples(_RESTARTS), {}
        for key, times in samples(_REASONS, ',reason="OOMKilled"').items():
            if times and key in restarts:
                found = list(_kills(restarts[key], set(times), start_s))
                kills.counts[key] = sum(count for count, _ in found)
                if any(run_s < _START_UP_S for _, run_s in found):
                    kills.at_start.add(key)
            if times and start_s < min(times) <= min(restarts.get(key) or [math.inf]):
                undated[key] = min(times)
        if undated:
            since_s = self._grid.end_wall_s(self._grid.window_count)
            ended_s, created_s = (
                self._queries.by_container(f"min {BY_CONTAINER} (min_over_time({name}{{$}}{over}))", scope, wall_s)
                for name in ("kube_pod_container_status_last_terminated_timestamp", "kube_pod_created")
            )
            for key, seen_s in undated.items():
                began_s = created_s.get((*key[:2], ""), -math.inf)
                kills.inherited[key] = ended_s[key] >= since_s if key in ended_s else began_s >= since_s or None
                if seen_s - began_s < _START_UP_S:
                    kills.at_start.add(key)

    def _counted(self, scope: SeriesScope, wall_s: float) -> dict[ContainerKey, int]:
        """The kills by our counter or by cAdvisor's. cAdvisor often misses a kill, so its 0 says nothing."""
        window_s = self._grid.window_s
        counts: dict[ContainerKey, int] = {}
        for name, trusts_zero in (("container_oom_events_total", False), ("cgwatch_container_oom_kills_total", True)):
            samples = f"{name}{CONTAINERS}[{window_s}s]"
            rises = self._queries.by_container(f"max {BY_CONTAINER} (max_over_time({samples}))", scope, wall_s)
            if pods := [key[1] for key, total in rises.items() if total]:
                # `increase` would extrapolate, and drop what happens between two windows. "- 0" drops the name.
                before = f"last_over_time({name}{CONTAINERS}[{self._lookback_s}s] offset {window_s}s) - 0"
                rise = f"max {BY_CONTAINER} (max_over_time({samples}) - (({before}) or min_over_time({samples})))"
                rises |= self._queries.by_container(rise, scope.of_pods(pods), wall_s)
            counts |= {key: max(0, round(rise)) for key, rise in rises.items() if rise > 0 or trusts_zero}
        return counts


def _any(function: str, names: tuple[str, ...], selection: str) -> str:
    return " or ".join(f"{function}({name}{selection})" for name in names)


def _kills(restarts: dict[float, float], killed_times: set[float], start_s: float) -> Iterator[tuple[int, float]]:
    """Yield the number of kills at each scrape after `start_s` that has any, and the time since the run before began.

    `restarts` has the count of restarts at each scrape, and `killed_times` the scrapes that showed OOMKilled.
    """
    awaits_restart, times = False, sorted(restarts)
    began_s = times[0] if times and not restarts[times[0]] else -math.inf  # the samples begin long before `start_s`
    for before_s, wall_s in pairwise(times):
        rise, new = max(0, round(restarts[wall_s] - restarts[before_s])), 0
        if wall_s in killed_times and before_s not in killed_times:
            new, awaits_restart = 1, not rise
        elif wall_s in killed_times and rise:
            new, awaits_restart = rise - awaits_restart, False
        if new and wall_s > start_s:
            yield new, wall_s - began_s
        began_s = wall_s if rise else began_s

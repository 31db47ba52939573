"""The history of the chosen workloads, from Prometheus. The server sums up each window, and any failure ends it all."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from msgspec.structs import replace

from cgwatch.model.errors import UserError
from cgwatch.model.long_history import (
    DAY_S,
    UNKNOWN_HPA,
    UNKNOWN_KILLS,
    UNKNOWN_PEAK,
    UNKNOWN_THROTTLING,
    ContainerHistory,
    Grid,
    Window,
)
from cgwatch.model.pod import Pod, Resources, Workload
from cgwatch.model.text import format_time
from cgwatch.prometheus import queries as promql
from cgwatch.prometheus.client import Prometheus
from cgwatch.prometheus.clusters import refuse_mixed_clusters, refuse_renamed_labels
from cgwatch.prometheus.constraints import add_constraints
from cgwatch.prometheus.kills import KillReader, WindowKills
from cgwatch.prometheus.pods import KubeState, resources_by_container
from cgwatch.prometheus.scope import ContainerKey, Queries, SeriesScope, container_key
from cgwatch.recommend.workloads import Choice, History, PodKey, Workloads

Progress = Callable[[int, int], None]
"""Takes the steps that are done, and all steps."""

_SETTLED_BY = {
    UNKNOWN_KILLS: "kube_pod_container_status_restarts_total, _last_terminated_reason and _terminated_reason",
    UNKNOWN_PEAK: "container_memory_max_usage_bytes",
    UNKNOWN_THROTTLING: "container_cpu_cfs_throttled_periods_total",
    UNKNOWN_HPA: "kube_horizontalpodautoscaler_info and _spec_target_metric",
}
_PARALLEL = 3
_PODS_A_QUERY = 2000
_MOST_PREFIXES = 20
_PREFIX_LENGTH = 40  # a long name is cut short in the names of its pods
_USUAL_INTERVAL_S = 60.0
_PROBED_PODS = 5
_TRAIL_STEP_S = 120
_NOTABLE_STALL_SHARE = 0.005


class _Answers(NamedTuple):
    """What the server said of one scope in one window."""

    age: int
    owners: dict[PodKey, Workload]
    resources: dict[ContainerKey, Resources]  # only of the containers that were stalled or killed
    measures: dict[str, dict[ContainerKey, float]]
    kills: WindowKills


def read_history(
    server: Prometheus,
    labels: Sequence[tuple[str, str]],
    choice: Choice,
    span: tuple[float, float],
    progress: Progress,
    pods: Sequence[Pod] | None = None,
) -> tuple[Workloads, History]:
    """Find the chosen workloads and their history. `labels` choose the cluster.

    Without `pods` from the API server, the pods are those that kube-state-metrics saw at the end of the span.
    """
    queries, (since_wall_s, until_wall_s) = Queries(server), span
    scope = SeriesScope(tuple(labels), (choice.namespace,) if choice.namespace else ())
    refuse_renamed_labels(queries, scope, until_wall_s)
    state = KubeState(queries, scope, until_wall_s)
    refuse_mixed_clusters(queries, scope, until_wall_s, state.exists)
    if pods is not None:
        pods = [replace(pod, workload=state.workload_of(pod)) for pod in pods]
    elif not state.exists:
        raise UserError(_why_no_pods(queries, scope, choice, until_wall_s))
    workloads = Workloads(state.pods(choice) if pods is None else pods, choice)
    if not workloads.all():
        raise UserError(f"no {choice} is running" if pods is not None else f"{server.name} knows no running {choice}")
    reader = _Reader(queries, scope, state, workloads, since_wall_s, until_wall_s)
    reader.read(progress)
    windows = (window for each in workloads.all() for own in each.containers.values() for window in own.windows())
    if not any(each.observed_s or each.oom_kills for each in windows):
        raise UserError(
            f"{server.name} has no use of any {choice} in this span: "
            "it needs cAdvisor's container_memory_working_set_bytes and container_cpu_usage_seconds_total"
        )
    history = History(reader.grid, workloads.all(), settled_by=dict(_SETTLED_BY))
    if pods is None:  # else the API server tells these
        add_constraints(queries, scope, state, workloads, history)
    return workloads, history


def _why_no_pods(queries: Queries, scope: SeriesScope, choice: Choice, wall_s: float) -> str:
    name, when = queries.server.name, format_time(wall_s)
    if choice.namespace and queries.ask("count(kube_pod_owner{$})", scope._replace(namespaces=()), wall_s):
        return f"{name} knows no pod in namespace {choice.namespace} at {when}"
    labels = "".join(f" with {label}={value}" for label, value in scope.labels)
    return (
        f"{name} has no kube_pod_owner series{labels} at {when}: it needs kube-state-metrics, "
        "or use `kubectl cgwatch rightsize`"
    )


class _Reader:
    def __init__(
        self,
        queries: Queries,
        scope: SeriesScope,
        state: KubeState,
        workloads: Workloads,
        since_s: float,
        until_s: float,
    ) -> None:
        self._queries, self._scope, self._state, self._workloads = queries, scope, state, workloads
        self._scopes = list(self._parts())
        interval_s, self._from_agents = self._probe(until_s)
        self.grid = Grid.over(since_s, until_s, interval_s)
        self._interval_s = interval_s
        self._kills = KillReader(queries, self.grid, interval_s)
        self._owned: set[PodKey] = set(workloads.pods)  # the pods whose owner has been asked for
        self._seen_ending: set[tuple[str, Workload, str]] = set()  # the containers of which any run has an exit reason

    def read(self, progress: Progress) -> None:
        jobs = [(scope, age) for scope in self._scopes for age in reversed(range(self.grid.window_count))]
        pool = ThreadPoolExecutor(_PARALLEL, "prometheus")
        try:
            for done, answers in enumerate(pool.map(lambda job: self._ask_window(*job), jobs), 1):
                self._store(answers)
                progress(done, len(jobs))
            killed = [
                (each.pod.namespace, name, history)
                for each in self._workloads.all()
                for name, history in each.containers.items()
                if any(window.oom_kills for window in history.windows())
            ]
            list(pool.map(lambda each: self._add_trail(*each), killed))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        self._forget_kills_of_unseen_endings()
        self._add_runtimes()

    def _parts(self) -> Iterator[SeriesScope]:
        """Scopes that cover the chosen workloads, each of a size that servers usually take."""
        chosen = self._workloads.all()
        prefixes = {each.workload.name[:_PREFIX_LENGTH] for each in chosen}
        by_name = all(
            pod.workload and pod.name.startswith(pod.workload.name[:_PREFIX_LENGTH])
            for pod in self._workloads.pods.values()
        )
        scope = self._scope._replace(
            pod_prefixes=tuple(sorted(prefixes)) if by_name and len(prefixes) <= _MOST_PREFIXES else ()
        )
        namespaces: list[str] = []
        pod_count = 0
        for namespace, count in sorted(Counter(namespace for namespace, _ in self._workloads.pods).items()):
            if namespaces and pod_count + count > _PODS_A_QUERY:
                yield scope._replace(namespaces=tuple(namespaces))
                namespaces, pod_count = [], 0
            namespaces.append(namespace)
            pod_count += count
        yield scope._replace(namespaces=tuple(namespaces))

    def _probe(self, wall_s: float) -> tuple[float, bool]:
        """The time between samples, and whether only the agents' series tell of use."""
        pods = sorted(self._workloads.pods.values(), key=lambda pod: (pod.finished, pod.created_wall_s or 0))
        for from_agents in (False, True):
            intervals_s = []
            for pod in pods[:_PROBED_PODS]:
                selector = promql.use_series(from_agents)[0].replace("$", self._of_pod(pod.namespace, pod.name))
                series = self._queries.server.raw_samples(f"{selector}[1h]", wall_s)
                if len(points := max((each.points for each in series), key=len, default=[])) > 1:
                    intervals_s.append(median(later[0] - earlier[0] for earlier, later in pairwise(points)))
            if intervals_s:
                return max(intervals_s), from_agents
        return _USUAL_INTERVAL_S, False

    def _of_pod(self, namespace: str, pod: str) -> str:
        return self._scope._replace(namespaces=(namespace,), pods=(pod,)).matchers()

    def _ask_window(self, scope: SeriesScope, age: int) -> _Answers:
        """Ask about one window. What takes the server longest is asked only for the pods that need it."""
        wall_s, grid = self.grid.end_wall_s(age), self.grid

        def measure(templates: dict[str, str], of: SeriesScope) -> dict[str, dict[ContainerKey, float]]:
            return {name: self._queries.by_container(each, of, wall_s) for name, each in templates.items()}

        refuse_mixed_clusters(self._queries, scope, wall_s, self._state.exists)
        kills, use = self._kills.ask(scope, age), measure(promql.use(grid, self._interval_s), scope)
        stalls = measure(promql.stalls(grid, exact=False), scope)
        observed_s = use["cpu_observed_s"] | use["memory_observed_s"]
        stalled = {
            key
            for values in stalls.values()
            for key, stall_s in values.items()
            if stall_s > _NOTABLE_STALL_SHARE * observed_s.get(key, 0)
        }
        if stalled:
            for name, values in measure(
                promql.stalls(grid, exact=True), scope.of_pods(key[1] for key in stalled)
            ).items():
                stalls[name] |= values
        _use_our_periods(stalls)
        harmed = stalled | {key for key, count in kills.counts.items() if count} | kills.inherited.keys()
        resources = self._ask_resources(scope.of_pods(key[1] for key in harmed), wall_s) if harmed else {}
        if self._state.exists:  # it saw these, so they had no values
            resources = dict.fromkeys(harmed & kills.counts.keys(), Resources()) | resources
        strangers = {key[:2] for key in (*observed_s, *kills.counts, *kills.inherited)} - self._owned
        owners = {}
        if strangers and self._state.exists:
            owners = self._state.past_owners(scope.of_pods(pod for _, pod in strangers), wall_s, grid.window_s)
        return _Answers(age, owners, resources, use | stalls, kills)

    def _ask_resources(self, scope: SeriesScope, wall_s: float) -> dict[ContainerKey, Resources]:
        if not self._state.exists:
            return resources_by_container((), self._queries.ask(promql.enforced_limits(self.grid), scope, wall_s))
        templates = (promql.declared(section, self.grid) for section in ("requests", "limits"))
        return resources_by_container(*(self._queries.ask(each, scope, wall_s) for each in templates))

    def _store(self, answers: _Answers) -> None:
        """Add one window's answers to the workloads. The windows of a scope must come oldest first."""
        self._workloads.add_past_pods(answers.owners)
        self._owned = self._owned.union(answers.owners) if answers.owners else self._owned  # other threads read it
        kills = self._kills.counts(answers.kills)
        windows: dict[ContainerKey, Window] = {}
        for key in set(kills).union(*answers.measures.values()):
            if workload := self._workloads.of_pod(*key[:2]):
                window = windows[key] = workload.replica(*key[1:]).window(answers.age)
                window.oom_kills = kills.get(key)
                window.was_killed_at_start = key in answers.kills.at_start
                window.resources = self._resources(key, answers.resources.get(key), workload.pod)
                if key in answers.kills.ended:
                    self._seen_ending.add((key[0], workload.workload, key[2]))
        for name, values in answers.measures.items():
            for key in values.keys() & windows.keys():
                setattr(windows[key], name, max(0.0, values[key]))
        for each in windows.values():  # before Prometheus 3, a range counts the steps at both of its ends
            each.observed_s = min(max(each.cpu_observed_s, each.memory_observed_s), self.grid.window_s)

    def _resources(self, key: ContainerKey, then: Resources | None, newest: Pod) -> Resources | None:
        """The values that a container had in a window. Where `then` does not tell, they are those that it has now."""
        if then and self._state.exists:
            return _shared(then)
        pod = self._workloads.pods.get(key[:2], newest)
        now = next((each.spec for each in pod.containers if each.name == key[2]), None)
        if then and now:
            then = replace(
                then, cpu_request_millicores=now.cpu_request_millicores, memory_request_bytes=now.memory_request_bytes
            )
        return _shared(then) if then else now

    def _forget_kills_of_unseen_endings(self) -> None:
        """A Job's container need not restart after a kill, so "no restarts" proves nothing without its exit reasons."""
        for workload in (each for each in self._workloads.all() if each.workload.kind == "CronJob"):
            for name, history in workload.containers.items():
                if (workload.pod.namespace, workload.workload, name) not in self._seen_ending:
                    for window in history.windows():
                        window.oom_kills = window.oom_kills or None

    def _add_trail(self, namespace: str, container: str, history: ContainerHistory) -> None:
        """Add the working set of the day up to the latest kill, which shows whether it grew all the way there."""
        replicas = history.replicas.items()
        age, pod = min((age, pod) for pod, own in replicas for age, each in own.windows.items() if each.oom_kills)
        end_s, step_s = self.grid.end_wall_s(age), min(_TRAIL_STEP_S, self.grid.step_s)
        matchers = f"{self._of_pod(namespace, pod)},container={json.dumps(container)}"
        selector = promql.use_series(self._from_agents)[1].replace("$", matchers)
        # The lowest, since cAdvisor's series of a killed container lingers beside that of the next.
        lowest = f"min(last_over_time({selector}[{max(step_s, round(2.2 * self._interval_s))}s]))"
        start_s = max(end_s - DAY_S, self.grid.end_wall_s(self.grid.window_count))
        for trace in self._queries.server.query_range(lowest, start_s, end_s, step_s):
            history.replicas[pod].trail = trace.points

    def _add_runtimes(self) -> None:
        for name, template in promql.RUNTIMES.items():
            for sample in (
                each for scope in self._scopes for each in self._queries.ask(template, scope, self.grid.until_wall_s)
            ):
                namespace, pod, container = container_key(sample.labels)
                value = True if name == "heap_may_follow_limit" else int(sample.value)
                for history in self._containers(namespace, pod, container):
                    history.runtime = replace(history.runtime, **{name: value})

    def _containers(self, namespace: str, pod: str, container: str) -> Iterable[ContainerHistory]:
        """The history of this container; or of all in the pod, where the series does not say which one exports it."""
        workload = self._workloads.of_pod(namespace, pod)
        return [each for name, each in workload.containers.items() if container in ("", name)] if workload else []


def _use_our_periods(measures: dict[str, dict[ContainerKey, float]]) -> None:
    """Our stall is set against these counts, so they must cover the same time. cAdvisor's may have other gaps."""
    periods, held = measures["cpu_throttled_periods_s"], measures["cpu_throttled_s"]
    for key, ours_s in measures.pop(promql.OUR_PERIODS).items():
        if (held_s := held.pop(key, None)) and periods.get(key):
            held[key] = held_s / periods[key] * ours_s
        periods[key] = ours_s


@lru_cache(maxsize=16384)
def _shared(resources: Resources) -> Resources:
    """One object for equal values, as nearly all windows of a container have."""
    return resources

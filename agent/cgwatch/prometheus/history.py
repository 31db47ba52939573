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
from cgwatch.model.pod import Pod, Resources, Workload
from cgwatch.model.text import format_time
from cgwatch.prometheus import queries as promql
from cgwatch.prometheus.client import Prometheus, Sample
from cgwatch.prometheus.pods import ContainerKey, KubeState, container_key, resources_by_container
from cgwatch.prometheus.scope import Queries, Scope
from cgwatch.sizing.history import DAY_S, ContainerHistory, Grid, History, Window
from cgwatch.sizing.workloads import Choice, PodKey, Workloads

Progress = Callable[[int, int], None]
"""Takes the steps that are done, and all steps."""

_PARALLEL = 3
_PODS_A_QUERY = 2000
_MOST_PREFIXES = 20
_PREFIX_LENGTH = 40  # a long name is cut short in the names of its pods
_USUAL_INTERVAL_S = 60.0
_PROBED_PODS = 5
_TRAIL_STEP_S = 120


class _Answers(NamedTuple):
    """Of one scope in one window."""

    age: int
    owners: dict[PodKey, Workload]
    resources: dict[ContainerKey, Resources]
    measures: dict[str, dict[ContainerKey, float]]
    kills: dict[ContainerKey, int]


def read_history(
    server: Prometheus,
    labels: Sequence[tuple[str, str]],
    choice: Choice,
    span: tuple[float, float],
    progress: Progress,
    pods: Sequence[Pod] | None = None,
) -> tuple[Workloads, History]:
    """`labels` choose the cluster. Without `pods` from the API server, they are those at the end of the span."""
    queries, (since_wall_s, until_wall_s) = Queries(server), span
    scope = Scope(tuple(labels), (choice.namespace,) if choice.namespace else ())
    _refuse_mixed_series(queries, scope, until_wall_s)
    state = KubeState(queries, scope, until_wall_s)
    if pods is not None:
        owners = state.owners()  # it knows the owners of ReplicaSets, which a pod does not name
        pods = [replace(pod, workload=owners.get((pod.namespace, pod.name), pod.workload)) for pod in pods]
    elif not state.exists:
        raise UserError(_why_no_pods(queries, scope, choice, until_wall_s))
    workloads = Workloads(state.pods(choice) if pods is None else pods, choice)
    if not workloads.all():
        raise UserError(f"no {choice} is running" if pods is not None else f"{server.name} knows no running {choice}")
    state.add_autoscalers(workloads)
    reader = _Reader(queries, scope, state, workloads, since_wall_s, until_wall_s)
    reader.read(progress)
    if not any(
        window.observed_s for each in workloads.all() for own in each.containers.values() for window in own.windows()
    ):
        raise UserError(
            f"{server.name} has no use of any {choice} in this span: "
            "it needs cAdvisor's container_memory_working_set_bytes and container_cpu_usage_seconds_total"
        )
    return workloads, History(reader.grid, workloads.all())


def _refuse_mixed_series(queries: Queries, scope: Scope, wall_s: float) -> None:
    """Raise UserError if namespace and pod would not name one pod."""
    template = "count by (cluster) (kube_pod_owner{$}) or count by (cluster) (container_memory_working_set_bytes{$})"
    clusters = sorted({each.labels.get("cluster", "") for each in queries.ask(template, scope, wall_s)} - {""})
    if len(clusters) > 1:
        raise UserError(
            f"{queries.server.name} holds the clusters {', '.join(clusters)}: "
            f"choose one, as in --prometheus-label cluster={clusters[0]}"
        )
    if queries.ask('count(kube_pod_owner{$,exported_pod!=""})', scope._replace(namespaces=()), wall_s):
        raise UserError(f"{queries.server.name} renames the labels of kube-state-metrics: scrape it with honor_labels")


def _why_no_pods(queries: Queries, scope: Scope, choice: Choice, wall_s: float) -> str:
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
        self, queries: Queries, scope: Scope, state: KubeState, workloads: Workloads, since_s: float, until_s: float
    ) -> None:
        self._queries, self._scope, self._state, self._workloads = queries, scope, state, workloads
        self._scopes = list(self._parts())
        interval_s, self._from_agents = self._probe(until_s)
        self.grid = Grid.over(since_s, until_s, interval_s)
        self._interval_s = interval_s
        self._measures = promql.measures(self.grid, interval_s)
        self._kills = promql.kills(self.grid, interval_s)

    def read(self, progress: Progress) -> None:
        jobs = [(scope, age) for scope in self._scopes for age in range(self.grid.window_count)]
        pool = ThreadPoolExecutor(_PARALLEL, "prometheus")
        try:
            for done, answers in enumerate(pool.map(lambda job: self._ask_window(*job), jobs), 1):
                self._store(answers)
                progress(done, len(jobs))
            containers = ((each, *item) for each in self._workloads.all() for item in each.containers.items())
            list(pool.map(lambda item: self._add_trail(item[0].pod.namespace, item[1], item[2]), containers))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        self._add_runtimes()

    def _parts(self) -> Iterator[Scope]:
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
                if len(points := max(series, key=len, default=[])) > 1:
                    intervals_s.append(median(later[0] - earlier[0] for earlier, later in pairwise(points)))
            if intervals_s:
                return max(intervals_s), from_agents
        return _USUAL_INTERVAL_S, False

    def _of_pod(self, namespace: str, pod: str) -> str:
        return f"{self._scope._replace(namespaces=(namespace,)).matchers('pod')},pod={json.dumps(pod)}"

    def _ask_window(self, scope: Scope, age: int) -> _Answers:
        wall_s = self.grid.end_wall_s(age)

        def ask(template: str) -> list[Sample]:
            return self._queries.ask(template, scope, wall_s)

        def by_container(template: str) -> dict[ContainerKey, float]:
            return {container_key(each): each.value for each in ask(template)}

        kills = _kills(**{name: by_container(template) for name, template in self._kills.items()})
        measures = {"observed_s": by_container(self._measures["observed_s"])}
        if not (measures["observed_s"] or kills):
            return _Answers(age, {}, {}, {}, {})
        measures |= {name: by_container(template) for name, template in self._measures.items() if name not in measures}
        _use_our_periods(measures)
        if not self._state.exists:
            return _Answers(
                age, {}, resources_by_container((), ask(promql.enforced_limits(self.grid))), measures, kills
            )
        resources = resources_by_container(*(ask(promql.declared(each, self.grid)) for each in ("requests", "limits")))
        return _Answers(age, self._state.past_owners(scope, wall_s, self.grid.window_s), resources, measures, kills)

    def _store(self, answers: _Answers) -> None:
        self._workloads.add_past_pods(answers.owners)
        windows: dict[ContainerKey, Window] = {}
        for key in {*answers.kills, *(key for values in answers.measures.values() for key in values)}:
            if workload := self._workloads.of_pod(*key[:2]):
                window = windows[key] = workload.replica(*key[1:]).window(answers.age)
                window.oom_kills = answers.kills.get(key)
                window.resources = self._resources(key, answers)
        for name, values in answers.measures.items():
            for key in values.keys() & windows.keys():
                setattr(windows[key], name, max(0.0, values[key]))
        for window in windows.values():  # before Prometheus 3, a range counts the steps at both of its ends
            window.observed_s = min(window.observed_s, self.grid.window_s)

    def _resources(self, key: ContainerKey, answers: _Answers) -> Resources | None:
        """Those that a container had then; where no series tells, those that its pod has now."""
        then = answers.resources.get(key)
        if self._state.exists and (then or key[:2] in answers.owners):
            return _shared(then or Resources())
        pod = self._workloads.pods.get(key[:2])
        now = next((each.spec for each in pod.containers if each.name == key[2]), None) if pod else None
        if then and now:
            then = replace(
                then, cpu_request_millicores=now.cpu_request_millicores, memory_request_bytes=now.memory_request_bytes
            )
        return _shared(then) if then else now

    def _add_trail(self, namespace: str, container: str, history: ContainerHistory) -> None:
        """The working set in the day up to the latest kill, which shows whether it grew all the way there."""
        killed = [
            (age, pod)
            for pod, replica in history.replicas.items()
            for age, each in replica.windows.items()
            if each.oom_kills
        ]
        if not killed:
            return
        age, pod = min(killed)
        end_s, step_s = self.grid.end_wall_s(age), min(_TRAIL_STEP_S, self.grid.step_s)
        matchers = f"{self._of_pod(namespace, pod)},container={json.dumps(container)}"
        selector = promql.use_series(self._from_agents)[1].replace("$", matchers)
        # The lowest, since cAdvisor's series of a killed container lingers beside that of the next.
        lowest = f"min(last_over_time({selector}[{max(step_s, round(2.2 * self._interval_s))}s]))"
        start_s = max(end_s - DAY_S, self.grid.end_wall_s(self.grid.window_count))
        history.replicas[pod].trail = next(iter(self._queries.server.query_range(lowest, start_s, end_s, step_s)), [])

    def _add_runtimes(self) -> None:
        for name, template in promql.RUNTIMES.items():
            for sample in (
                each for scope in self._scopes for each in self._queries.ask(template, scope, self.grid.until_wall_s)
            ):
                namespace, pod, container = container_key(sample)
                value = True if name == "heap_may_follow_limit" else int(sample.value)
                for history in self._containers(namespace, pod, container):
                    history.runtime = replace(history.runtime, **{name: value})

    def _containers(self, namespace: str, pod: str, container: str) -> Iterable[ContainerHistory]:
        """All of the pod's, where the series does not say which one exports it."""
        workload = self._workloads.of_pod(namespace, pod)
        return [each for name, each in workload.containers.items() if container in ("", name)] if workload else []


def _use_our_periods(measures: dict[str, dict[ContainerKey, float]]) -> None:
    """Our stall is set against these counts, so they must cover the same time. cAdvisor's may have other gaps."""
    periods, held = measures["cpu_throttled_periods_s"], measures["cpu_throttled_s"]
    for key, ours_s in measures.pop(promql.OUR_PERIODS).items():
        if (held_s := held.pop(key, None)) and periods.get(key):
            held[key] = held_s / periods[key] * ours_s
        periods[key] = ours_s


def _kills(
    counted: dict[ContainerKey, float],
    restarts: dict[ContainerKey, float],
    ended_by_kill: dict[ContainerKey, float],
    first: dict[ContainerKey, float],
) -> dict[ContainerKey, int]:
    """A container with a count of restarts, and no such reason for them, is known to have had none."""
    return {
        key: round(max(0, counted.get(key, 0), restarts.get(key, 0) * (key in ended_by_kill), key in first))
        for key in {*counted, *restarts, *first}
    }


@lru_cache(maxsize=16384)
def _shared(resources: Resources) -> Resources:
    """One object for equal values, as nearly all windows of a container have."""
    return resources

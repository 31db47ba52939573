"""The history of the chosen workloads, from what the agents keep of each node."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from cgwatch.model.long_history import BUSY_QUANTILE, DAY_S, Grid, Replica, Window
from cgwatch.model.past import STEPS_S, Past, PastFinding, PastQuery, Usage
from cgwatch.model.pod import Pod, Resources, Workload
from cgwatch.recommend.workloads import History, PodKey, Workloads

_LONGEST_FINE_SPAN_S = 3 * 3600
_SUMS = ("cpu_stalled_s", "cpu_throttled_periods_s", "cpu_throttled_s", "memory_stalled_s", "oom_kills")
_PEAKS = (
    *("memory_peak_bytes", "memory_high_water_bytes", "memory_cache_bytes", "memory_anon_bytes"),
    *("memory_rescued_from_bytes", "cpu_rescued_from_millicores"),
)

_ContainerKey = tuple[str, str, str]


def grid_for_agents(since_wall_s: float, until_wall_s: float) -> Grid:
    is_short = until_wall_s - since_wall_s <= _LONGEST_FINE_SPAN_S
    return Grid.over(since_wall_s, until_wall_s, STEPS_S[0] if is_short else STEPS_S[1])


class NodeHistory:
    """One node's usage, summed up into windows. It is fetched a day at a time, so that weeks take little memory."""

    def __init__(self, grid: Grid, namespace: str | None, fetch: Callable[[PastQuery], Past]) -> None:
        self.replicas: dict[_ContainerKey, Replica] = defaultdict(Replica)
        self.owners: dict[PodKey, Workload] = {}
        self.pods: dict[PodKey, Pod] = {}  # those that were there at the end
        self._grid = grid
        self._floors: dict[_ContainerKey, list[tuple[float, float]]] = {}  # of the latest day
        count = DAY_S // grid.window_s
        for latest in reversed(range(0, grid.window_count, count)):
            ages = range(latest, min(latest + count, grid.window_count))
            since_s, until_s = grid.end_wall_s(ages.stop), grid.end_wall_s(ages.start)
            self._add(fetch(PastQuery(since_s, until_s, namespace, step_s=grid.step_s)), ages)
        self._floors.clear()

    def _add(self, past: Past, ages: range) -> None:
        self.pods = {
            (each.pod.namespace, each.pod.name): each.pod
            for each in past.pods
            if not each.is_gone or each.last_wall_s >= self._grid.until_wall_s
        }
        for pod in (each.pod for each in past.pods):
            self.owners[pod.namespace, pod.name] = pod.workload or Workload("Pod", pod.name)
        specs = {
            (each.pod.namespace, each.pod.name, container.name): container.spec
            for each in past.pods
            for container in each.pod.containers
        }
        by_container: dict[_ContainerKey, list[Usage]] = defaultdict(list)
        for each in past.containers:
            subject = each.subject
            if subject.namespace and subject.pod and subject.container:
                by_container[subject.namespace, subject.pod, subject.container] += each.usage
        for key, usage in by_container.items():
            own = sorted(
                (each for each in usage if self._age(each.start_wall_s) in ages), key=lambda each: each.end_wall_s
            )
            by_age: dict[int, list[Usage]] = defaultdict(list)
            for step in own:
                by_age[self._age(step.start_wall_s)].append(step)
            self.replicas[key].windows |= {age: _window(age, steps, specs.get(key)) for age, steps in by_age.items()}
            self._add_trail(key, own)
        for episode in past.findings:
            if episode.finding.reason == "OOMKilled" and "age_s" in episode.finding.evidence:
                self._note_start_up_kills(episode)

    def _age(self, wall_s: float) -> int:
        """Return the age of the window that holds this time. A step counts where it starts, so none counts twice."""
        return math.ceil((self._grid.until_wall_s - wall_s) / self._grid.window_s) - 1

    def _note_start_up_kills(self, episode: PastFinding) -> None:
        """Mark the windows of a finding that gives the container's age, as only one of a kill at start-up does."""
        subject, end_wall_s = episode.finding.subject, episode.ended_wall_s or self._grid.until_wall_s
        replica = self.replicas.get((str(subject.namespace), str(subject.pod), str(subject.container)), Replica())
        for age, window in replica.windows.items():
            if self._age(end_wall_s) <= age <= self._age(episode.opened_wall_s) + 1:
                window.was_killed_at_start = True

    def _add_trail(self, key: _ContainerKey, usage: Sequence[Usage]) -> None:
        floors = [(each.end_wall_s, float(floor)) for each in usage if (floor := each.get("memory_floor_bytes"))]
        if kills_s := [each.end_wall_s for each in usage if each.oom_kills]:
            both = self._floors.get(key, []) + floors
            self.replicas[key].trail = [each for each in both if kills_s[-1] - DAY_S <= each[0] <= kills_s[-1]]
        self._floors[key] = floors


def history_of(
    grid: Grid, workloads: Workloads, nodes: Mapping[str, NodeHistory], silent: Iterable[str] = ()
) -> History:
    """A workload with a pod on one of the `silent` nodes is marked as seen only in part."""
    for node, own in nodes.items():
        workloads.add_past_pods(own.owners)
        for (namespace, pod, container), replica in own.replicas.items():
            if workload := workloads.of_pod(namespace, pod):
                kept = workload.replica(f"{pod} on {node}", container)
                kept.windows, kept.trail = replica.windows, replica.trail
    unseen = set(silent)
    for key, each in workloads.pods.items():
        if each.node_name in unseen and (workload := workloads.of_pod(*key)):
            workload.unseen = f"no history from node {each.node_name}"
    return History(grid, workloads.all())


def _window(age: int, usage: Sequence[Usage], declared: Resources | None) -> Window:
    """Sum up the steps of one window. `declared` is for a container that was killed before any sample."""

    def known(name: str) -> list[float]:
        return [
            value for each in usage if (value := each.oom_kills if name == "oom_kills" else each.get(name)) is not None
        ]

    window = Window(age, sum(each.observed_s for each in usage), resources=declared, cpu_busy_cores=_busy_cores(usage))
    window.cpu_observed_s = sum(each.observed_s for each in usage if each.get("cpu_used_s") is not None)
    window.memory_observed_s = sum(each.observed_s for each in usage if each.get("memory_peak_bytes") is not None)
    for names, combine in ((_SUMS, sum), (_PEAKS, max), (("memory_floor_bytes",), min)):
        for name in names:
            if values := known(name):
                setattr(window, name, combine(values))
    if observed := [each for each in usage if each.observed_s]:
        window.resources = Resources(
            int(min(each.get("cpu_request_millicores") or 0 for each in observed)) or None,
            _lowest(each.get("cpu_limit_millicores") for each in observed),
            int(min(each.get("memory_request_bytes") or 0 for each in observed)) or None,
            _lowest(each.get("memory_limit_bytes") for each in observed),
        )
    return window


def _busy_cores(usage: Sequence[Usage]) -> float | None:
    """Return the BUSY_QUANTILE of the CPU use, where each step weighs as much as it lasted."""
    rates = sorted(
        (used_s / each.observed_s, each.observed_s)
        for each in usage
        if (used_s := each.get("cpu_used_s")) is not None and each.observed_s
    )
    left_s = BUSY_QUANTILE * sum(span_s for _, span_s in rates)
    for cores, span_s in rates:
        if (left_s := left_s - span_s) <= 0:
            return cores
    return None


def _lowest(limits: Iterable[float | None]) -> int | None:
    return min((int(each) for each in limits if each is not None and each < math.inf), default=None)

"""The order of a fix: measure one pod, ask, resize it, prove and measure; then the others. Harm undoes it all."""

from collections.abc import Sequence
from dataclasses import dataclass

from cgwatch.model.action import Edit
from cgwatch.model.errors import UserError
from cgwatch.model.pod import Pod
from cgwatch.model.text import counted
from cgwatch.recommend.bounds import Bounds, violation
from cgwatch.resize import changes, harm, search, words
from cgwatch.resize.changes import Change
from cgwatch.resize.cluster import Cluster, InterferenceError
from cgwatch.resize.goals import Goal, goals_of
from cgwatch.resize.reading import Reading
from cgwatch.resize.result import Result
from cgwatch.resize.undo import put_back
from cgwatch.rules.resize import NAMED_FIELDS, Slot, pod_after, values_of


@dataclass(frozen=True)
class Options:
    dry_run: bool = False
    may_restart: bool = False
    target_share: float | None = None
    container: str | None = None
    batch: int = 2


class _HarmError(Exception):
    """The change has to be taken back."""


class Run:
    """One fix of one workload. The first of `pods` is tried first. With no `change`, it finds the cure itself."""

    def __init__(self, cluster: Cluster, pods: Sequence[Pod], bounds: Bounds, options: Options) -> None:
        self._cluster, self._pods, self._bounds, self._options = cluster, pods, bounds, options
        self._before: dict[str, Reading] = {}  # by name
        self._now: dict[str, Pod] = {}  # as we left each
        self._old: dict[str, dict[Slot, int]] = {}  # the values that we have changed
        self._killed: set[str] = set()
        self._left_out: list[str] = []
        self._restarts = False

    def carry_out(self, change: Change | None, left_out: Sequence[str] = ()) -> Result:
        """`left_out` has a sentence for each pod that is not among ours. Raises UserError if the API server is lost."""
        self._left_out += left_out
        (first,) = self._measure_before(self._pods[:1])
        goals: list[Goal] = []
        if change is None:
            options, before = self._options, self._before[first.name]
            goals, others = goals_of(
                first, before, self._bounds, len(self._pods), options.target_share, options.container
            )
            if not goals:
                return words.no_cure(first, before, others)
            for line in others:
                self._cluster.say(line)
        edits = change(first) if change else changes.to_values(first, {each.slot: each.first for each in goals}, first)
        if not edits:
            return words.stopped(f"somebody else resized {first.name}", [])
        if early := self._agree(first, edits, goals):
            return early
        try:
            return self._change_all(first, edits, goals, change)
        except InterferenceError as error:
            return words.stopped(str(error), list(self._old))
        except (_HarmError, UserError) as error:
            return self._roll_back(str(error).rstrip(".?"))

    def _agree(self, first: Pod, edits: Sequence[Edit], goals: list[Goal]) -> Result | None:
        """Show the change and ask. Returns the result if that ends the run."""
        cluster, template = self._cluster, changes.template_fix(first, edits)
        if why := violation(first, pod_after(first, edits), self._bounds, len(self._pods)):
            return Result("refused", f"{changes.describe(edits)} is not allowed: {why}.")
        if why := self._obstacle(first, edits):
            return Result(
                "refused",
                f"{first.name} cannot be resized in place ({changes.describe(edits)}). {why}",
                template=template,
            )
        for line in words.proposal(self._before[first.name], edits, goals, len(self._pods), self._restarts):
            cluster.say(line)
        if self._options.dry_run:
            return Result("dry-run", "Nothing was changed.", template=template)
        return None if cluster.confirm("Go ahead?") else Result("declined", "Nothing was changed.")

    def _change_all(self, first: Pod, edits: Sequence[Edit], goals: list[Goal], change: Change | None) -> Result:
        (after,), missed = self._try([(first, edits)], must_land=True), []
        if change is None:
            values, after = self._search(first, goals, after)
            missed = [each for each in goals if not search.meets_target(each, search.trial_of(each, 0, after))]
            edits, change = changes.to_values(first, values, first), changes.at_least(values)
        size = 1 if self._restarts else self._options.batch
        for start in range(1, len(self._pods), size):
            self._do_batch(self._pods[start : start + size], change)
        before = self._before[first.name]
        return words.finished(
            before, after, edits, list(self._old), missed, self._left_out, changes.template_fix(first, edits)
        )

    def _search(self, first: Pod, goals: list[Goal], reading: Reading) -> tuple[dict[Slot, int], Reading]:
        """From the first trial to the best values. Leaves the pod with those, and returns them with a reading."""
        values, name = {goal.slot: goal.first for goal in goals}, first.name
        if not all(search.meets_target(goal, search.trial_of(goal, 0, reading)) for goal in goals):
            (reading,) = self._measure_after([self._now[name]])  # it may have been catching up
        trials = {goal: [search.trial_of(goal, goal.first, reading)] for goal in goals}
        readings = [(values, reading)]
        while not self._restarts:
            upcoming = {goal: value for goal in goals if (value := search.next_value(goal, trials[goal]))}
            wanted = {goal.slot: upcoming.get(goal) or search.best(goal, trials[goal]).value for goal in goals}
            edits = changes.to_values(first, wanted, self._now[name])
            if not upcoming or self._obstacle(self._now[name], edits):
                break
            (reading,) = self._try([(self._now[name], edits)], must_land=True)
            readings.append((wanted, reading))
            for goal, value in upcoming.items():
                trials[goal].append(search.trial_of(goal, value, reading))
        if not (values := search.values_to_keep(trials, self._before[name])):
            raise _HarmError(f"the stall of {goals[0].container} did not fall")
        edits = changes.to_values(first, values, self._now[name])
        if edits and self._obstacle(self._now[name], edits):  # as when its page cache has grown past that value
            return readings[-1]
        if edits and (trouble := self._land(self._now[name], edits)):
            raise _HarmError(trouble)
        return values, next((each for tried, each in readings if values.items() <= tried.items()), reading)

    def _do_batch(self, pods: Sequence[Pod], change: Change) -> None:
        due = []
        for pod in self._measure_before(pods):
            try:
                edits = change(pod)
            except UserError as error:
                self._left_out.append(f"{pod.name} is left out: {error}.")
                continue
            why = self._obstacle(pod, edits) if edits else None
            self._left_out += [f"{pod.name} is left out. {why}"] if why else []
            due += [(pod, edits)] if edits and not why else []
        self._try(due, must_land=False)

    def _obstacle(self, pod: Pod, edits: Sequence[Edit]) -> str | None:
        if why := changes.obstacle(pod, edits):
            return why
        if name := harm.unwatched(self._before[pod.name], pod_after(pod, edits)):
            return f"The CPU stall of {name} could not be measured, so harm would go unseen."
        outlook = self._cluster.plan(pod, edits)
        if outlook.outcome == "restart" and not self._options.may_restart:
            return f"{outlook.why} Add --allow-restart to consent."
        self._restarts |= outlook.outcome == "restart"
        return self._cluster.dry_run(pod, edits) if outlook.outcome in ("landed", "restart") else outlook.why

    def _try(self, due: Sequence[tuple[Pod, Sequence[Edit]]], must_land: bool) -> list[Reading]:
        """Resize, prove and measure. Unless it `must_land`, a pod on which it does not is put back alone."""
        landed = []
        for pod, edits in due:
            if (trouble := self._land(pod, edits)) is None:
                landed.append(self._now[pod.name])
            elif must_land or put_back(self._cluster, pod, self._old[pod.name]):
                raise _HarmError(trouble)
            else:
                del self._old[pod.name]
                self._left_out.append(f"{trouble}, so it was put back.")
        return self._measure_after(landed)

    def _land(self, pod: Pod, edits: Sequence[Edit]) -> str | None:
        """Returns why it did not land."""
        present, old = values_of(pod), self._old.get(pod.name, {})
        slots = ((edit.container, NAMED_FIELDS[edit.field]) for edit in edits)
        self._old[pod.name] = {slot: present.get(slot, 0) for slot in slots} | old  # first: the answer may be lost
        try:
            resized = self._now[pod.name] = self._cluster.resize(pod, edits)
        except InterferenceError:
            self._old = self._old if old else {name: each for name, each in self._old.items() if name != pod.name}
            raise
        landing = self._cluster.prove(resized, until_ready=self._restarts)
        if landing.outcome != "landed":
            return f"{pod.name}: the resize did not land ({landing.message.removesuffix('.')})"
        self._cluster.say(f"{pod.name}: the kernel has {changes.describe(edits)}.")
        return None

    def _measure_before(self, pods: Sequence[Pod]) -> list[Pod]:
        """Returns the pods as they are afterwards. One that is gone is left out, unless it is the first."""
        self._cluster.say(f"Measuring {', '.join(each.name for each in pods)} ...")
        found = []
        for pod, reading in zip(pods, self._cluster.measure(pods), strict=True):
            if reading.pod is not None and not reading.pod.deleting:
                self._before[pod.name] = reading
                found.append(reading.pod)
            elif pod is self._pods[0]:
                raise UserError(f"{pod.name} was deleted")
            else:
                self._left_out.append(f"{pod.name} was deleted.")
        return found

    def _measure_after(self, pods: Sequence[Pod]) -> list[Reading]:
        def sudden(pod: Pod, reading: Reading) -> str | None:
            return harm.accident(self._before[pod.name], reading, int(self._restarts))

        readings = self._cluster.measure(
            pods, lambda pod, each: bool(harm.interference(pod, each.pod) or sudden(pod, each))
        )
        pairs = list(zip(pods, readings, strict=True))
        self._killed |= {pod.name for pod, each in pairs if harm.was_killed(self._before[pod.name], each)}
        meddling = {pod.name: why for pod, each in pairs if (why := harm.interference(pod, each.pod))}
        for pod, reading in (pair for pair in pairs if pair[0].name not in meddling):  # harm comes first
            before = self._before[pod.name]
            if why := sudden(pod, reading) or harm.worsening(before, reading):
                raise _HarmError(f"{pod.name}: {why}")
            self._cluster.say(f"{pod.name}: {words.stalls(before, reading)}.")
        if meddling:
            raise InterferenceError(" and ".join(meddling.values()))
        return readings

    def _roll_back(self, why: str) -> Result:
        self._cluster.say(f"Taking it back, because {why}.")
        troubles = {
            name: trouble
            for name, values in reversed(self._old.items())
            if (pod := self._before[name].pod)
            if (trouble := put_back(self._cluster, pod, values, keeps_memory=name in self._killed))
        }
        if troubles:
            return Result("not-restored", " ".join([f"It failed, because {why}.", *troubles.values()]), tuple(troubles))
        return Result("rolled-back", f"Rolled back {counted(len(self._old), 'pod')}, because {why}.")

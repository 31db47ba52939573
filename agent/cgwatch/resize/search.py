"""What the trials so far say that one value needs, until the smallest that meets the target is known closely enough."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from cgwatch.model.field import resource_of
from cgwatch.model.need import Need, Recommendation
from cgwatch.recommend.constraints import Constraints
from cgwatch.recommend.decide import recommend
from cgwatch.resize.reading import ContainerReading, Reading, use_of
from cgwatch.resize.result import Goal
from cgwatch.rules.resize import Slot

MOST_TRIALS = 7
_CLOSE_ENOUGH = 1.3  # the ratio of a value that works to one that does not
_ABOVE_USE = 1.2
_LEAST_FALL = 0.2  # of the stall before
_MOST_RISES = 3


class Trial(NamedTuple):
    value: int
    stall_share: float | None  # the part that this value bears on
    resource_share: float  # all the stall on that resource
    use: int


def trial_of(goal: Goal, value: int, reading: Reading) -> Trial:
    container, resource = reading.get(goal.container, ContainerReading()), resource_of(goal.field)
    whole = sum(share for field, share in container.stall.items() if resource_of(field) == resource)
    return Trial(value, container.stall.get(goal.field), whole, container.use.get(resource, 0))


def meets_target(goal: Goal, trial: Trial) -> bool:
    return goal.stall_share is None or (trial.stall_share is not None and trial.stall_share <= goal.target_share)


def has_helped(goal: Goal, before: Trial, trial: Trial) -> bool:
    """Return whether the stall fell. Throttling that only turns into waiting for a CPU is no gain."""
    if goal.stall_share is None or before.stall_share is None:
        return True
    least = _LEAST_FALL * before.stall_share
    has_fallen = trial.stall_share is not None and trial.stall_share <= before.stall_share - least
    return (has_fallen or meets_target(goal, trial)) and trial.resource_share <= before.resource_share - least / 2


def best(goal: Goal, trials: Sequence[Trial]) -> Trial:
    """Return the smallest value that met the target, else the one that stalled least."""
    met = [each for each in trials if meets_target(goal, each)]
    if met:
        return min(met, key=lambda each: each.value)
    return min(trials, key=lambda each: (math.inf if each.stall_share is None else each.stall_share, each.value))


def next_amount(goal: Goal, trials: Sequence[Trial]) -> float | None:
    """Return what the trials so far say that it needs, or None when its search is over. There is at least one."""
    chosen = best(goal, trials)
    if goal.stall_share is None or len(trials) >= MOST_TRIALS:
        return None
    if not meets_target(goal, chosen):
        highest = max(each.value for each in trials)
        return 2 * highest if highest < goal.most and len(trials) < _MOST_RISES else None
    # Once it is no longer held back, its use shows its demand, and no value below that can do.
    low = max(goal.present, 1, chosen.use, *(each.value for each in trials if each.value < chosen.value))
    if not goal.narrows or chosen.value <= _CLOSE_ENOUGH * low:
        return None
    return _ABOVE_USE * low if low == chosen.use else math.sqrt(low * chosen.value)


class Search:
    """The trials of one pod that ran under a like load. `constraints` has that pod as it was before them."""

    def __init__(self, goals: Sequence[Goal], before: Reading, constraints: Constraints, span_s: float) -> None:
        self._goals, self._before, self._constraints, self._span_s = goals, before, constraints, span_s
        self.readings: list[tuple[Mapping[Slot, int], Reading]] = []

    def _trials(self, goal: Goal) -> list[Trial]:
        """Return the latest trial of each value."""
        latest = {values[goal.slot]: reading for values, reading in self.readings}
        return [trial_of(goal, value, reading) for value, reading in latest.items()]

    def is_met(self) -> bool:
        return all(any(meets_target(goal, each) for each in self._trials(goal)) for goal in self._goals)

    def busiest(self) -> Reading:
        """Return the reading with the most CPU use, which the load of the next trial has to be like."""
        readings = (self._before, *(each for _, each in self.readings))
        return max(readings, key=lambda each: sum(use_of(each, goal.container, "cpu") or 0 for goal in self._goals))

    def upcoming(self) -> dict[Slot, int] | None:
        """Return the values for the next trial, or None when the search is over."""
        new = {goal.slot: value for goal in self._goals if (value := self._next_value(goal))}
        return {goal.slot: best(goal, self._trials(goal)).value for goal in self._goals} | new if new else None

    def _next_value(self, goal: Goal) -> int | None:
        trials = self._trials(goal)
        if (amount := next_amount(goal, trials)) is None:
            return None
        need = Need(field=goal.field, at_least=amount, cause=goal.cause, span_s=self._span_s, is_harmed=True)
        result = recommend(need, replace(self._constraints, container=goal.slot[0]))
        value = min(result.value, goal.most) if isinstance(result, Recommendation) else None
        return None if any(each.value == value for each in trials) else value

    def kept(self) -> dict[Slot, int]:
        """Return the best value of each goal that has helped. One that has not goes back, and takes no other along."""
        chosen = {goal: best(goal, self._trials(goal)) for goal in self._goals}
        return {
            goal.slot: trial.value
            for goal, trial in chosen.items()
            if has_helped(goal, trial_of(goal, goal.present, self._before), trial)
        }

    def reading_at(self, values: Mapping[Slot, int]) -> Reading | None:
        return next((each for tried, each in reversed(self.readings) if values.items() <= tried.items()), None)

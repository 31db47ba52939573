"""The next value to try, until the smallest that meets the target is known closely enough."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cgwatch.model.field import resource_of
from cgwatch.resize.goals import Goal
from cgwatch.resize.reading import ContainerReading, Reading
from cgwatch.rules.resize import NEAT_STEP, Slot

_CLOSE_ENOUGH = 1.3  # the ratio of a value that works to one that does not
_ABOVE_USE = 1.2
_LEAST_FALL = 0.2  # of the stall before
_MOST_RISES = 3
_MOST_TRIALS = 7


class Trial(NamedTuple):
    value: int
    stall_share: float | None  # the part that this value bears on
    resource_share: float  # all the stall on that resource
    use: int


def trial_of(goal: Goal, value: int, reading: Reading) -> Trial:
    container, resource = reading.containers.get(goal.container, ContainerReading()), resource_of(goal.field)
    whole = sum(share for field, share in container.stall.items() if resource_of(field) == resource)
    return Trial(value, container.stall.get(goal.field), whole, container.use.get(resource, 0))


def meets_target(goal: Goal, trial: Trial) -> bool:
    return goal.stall_share is None or (trial.stall_share is not None and trial.stall_share <= goal.target_share)


def _has_helped(goal: Goal, before: Trial, trial: Trial) -> bool:
    """Throttling that only turns into waiting for a CPU is no gain."""
    if goal.stall_share is None:
        return True
    least = _LEAST_FALL * goal.stall_share
    has_fallen = trial.stall_share is not None and trial.stall_share <= goal.stall_share - least
    return (has_fallen or meets_target(goal, trial)) and trial.resource_share <= before.resource_share - least / 2


def best(goal: Goal, trials: Sequence[Trial]) -> Trial:
    """The smallest value that met the target, else the one that stalled least."""
    met = [each for each in trials if meets_target(goal, each)]
    if met:
        return min(met, key=lambda each: each.value)
    return min(trials, key=lambda each: (math.inf if each.stall_share is None else each.stall_share, each.value))


def values_to_keep(trials: Mapping[Goal, Sequence[Trial]], before: Reading) -> dict[Slot, int]:
    """The best value of each goal that has helped. One that has not goes back, and takes no other with it."""
    chosen = {goal: best(goal, own) for goal, own in trials.items()}
    return {
        goal.slot: trial.value
        for goal, trial in chosen.items()
        if _has_helped(goal, trial_of(goal, goal.present, before), trial)
    }


def next_value(goal: Goal, trials: Sequence[Trial]) -> int | None:
    """None when the search is over. There is at least one trial."""
    chosen = best(goal, trials)
    if goal.stall_share is None or len(trials) >= _MOST_TRIALS:
        return None
    if not meets_target(goal, chosen):
        highest = max(each.value for each in trials)
        return min(goal.most, 2 * highest) if highest < goal.most and len(trials) < _MOST_RISES else None
    # Once it is no longer held back, its use shows its demand, and no value below that can do.
    step = NEAT_STEP[resource_of(goal.field)]
    low = max(goal.present, chosen.use, step, *(each.value for each in trials if each.value < chosen.value))
    if not goal.narrows or chosen.value <= _CLOSE_ENOUGH * low:
        return None
    guess = _ABOVE_USE * low if low == chosen.use else math.sqrt(low * chosen.value)
    value = math.ceil(guess / step) * step
    return value if value < chosen.value else None

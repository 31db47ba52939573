"""A timeline's marks as a reader counts them: a crash loop is one event, and so is a rollout."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from cgwatch.model.finding import Subject
from cgwatch.model.past import Mark
from cgwatch.model.text import counted

_NOUNS = {"oom-kill": "OOM kill", "evicted": "eviction", "exit": "exit", "resize": "resize"}
_LANE_OF_KIND = {
    "oom-kill": "kills",
    "evicted": "kills",
    "resize": "resizes",
    "receipt": "resizes",
    "created": "rollouts",
    "deleted": "rollouts",
}
_PAUSES_S = {"rollouts": 120, "resizes": 0}
_LONGEST_BACK_OFF_S = 300
_USUAL_PAUSE_S = 2 * _LONGEST_BACK_OFF_S


@dataclass
class Event:
    lane: str
    name: str  # of a container, a pod or a workload
    marks: list[Mark]

    @property
    def subject(self) -> Subject | None:
        """The pod or container that the event is about, or None if it is about a workload."""
        return None if self.lane == "rollouts" else self.marks[0].subject

    @property
    def is_rollout(self) -> bool:
        """Whether pods were both created and deleted, which tells a rollout from a change of scale."""
        return {mark.kind for mark in self.marks} == {"created", "deleted"}

    @property
    def text(self) -> str:
        if self.lane == "rollouts":
            counts = Counter(mark.kind for mark in self.marks)
            return ", ".join(f"{counted(count, 'pod')} {kind}" for kind, count in sorted(counts.items()))
        last, count = self.marks[-1].message, len(self.marks)
        if count == 1:
            return last
        is_same = all(mark.message == last for mark in self.marks)
        return f"{last.removesuffix('.')}, {count} times" if is_same else f"{count} times, the last: {last}"


def lane_of(mark: Mark) -> str:
    return _LANE_OF_KIND.get(mark.kind, "exits")


def events_of(marks: Iterable[Mark]) -> list[Event]:
    """Group marks that are alike and close in time into events, ordered by their start."""
    events: list[Event] = []
    latest: dict[tuple[str, str], Event] = {}
    for mark in sorted(marks, key=lambda each: each.wall_s):
        lane = lane_of(mark)
        name = owner_name(mark.subject) if lane == "rollouts" else str(mark.subject)
        event = latest.get((lane, name))
        if event and mark.wall_s - event.marks[-1].wall_s < _PAUSES_S.get(lane, _USUAL_PAUSE_S):
            event.marks.append(mark)
        else:
            events.append(Event(lane, name, [mark]))
            latest[lane, name] = events[-1]
    return events


def event_counts(events: Sequence[Event]) -> str:
    """Count what happened, as in "6 OOM kills, 1 resize, 1 rollout"."""
    counts = Counter[str]()
    for event in events:
        if event.lane == "rollouts":
            counts["rollout" if event.is_rollout else "pod change"] += 1
        for mark in (each for each in event.marks if each.kind in _NOUNS):
            counts[_NOUNS[mark.kind]] += mark.oom_kills or 1
    return ", ".join(counted(count, noun) for noun, count in counts.items()) or str(len(events))


def owner_name(subject: Subject) -> str:
    """Name a subject's workload, as in "deployment/web in shop", or its pod if it has none."""
    owner = subject.workload
    name = f"{owner.kind.lower()}/{owner.name}" if owner else f"pod/{subject.pod}"
    return f"{name} in {subject.namespace}" if subject.namespace else name

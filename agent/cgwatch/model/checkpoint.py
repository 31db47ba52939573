"""What an engine remembers beyond the latest raw values, so that another can go on from where it stands.

Parts whose shape belongs to a topic stay encoded, so that a reader can pass over those that it does not know.
"""

from msgspec import Raw, Struct

from cgwatch.model.host import HostLoad

SavedStates = dict[str, Raw]
"""By the name of the state's class."""


class SavedContainer(Struct, omit_defaults=True):
    inspected_s: float | None = None
    states: SavedStates = {}


class SavedPod(Struct, omit_defaults=True):
    fetched_s: float | None = None
    times_s: dict[float, float | None] = {}
    states: SavedStates = {}
    containers: dict[str, SavedContainer] = {}  # by subject
    reads_s: tuple[float, float] | None = None  # its last two, where they are not those of the node


class SavedJob(Struct, omit_defaults=True):
    """The saved state of one check on one pod, or on the node."""

    check: str
    pod: str | None = None
    due_s: float | None = None
    rested_s: float | None = None
    skips: list[Raw] = []
    entries: list[Raw] = []  # its open and pending findings


class Checkpoint(Struct, omit_defaults=True):
    started_s: float
    previous_s: float
    settings: dict[str, dict[str, str]] = {}  # by topic, those that are not the defaults
    loads: list[tuple[float, HostLoad]] = []
    tracks: dict[int, tuple[float, float | None]] = {}  # when each was first seen, and when its sample last changed
    states: SavedStates = {}
    pods: dict[str, SavedPod] = {}
    unsettled: dict[str, list[str]] = {}  # by topic, the pods whose meter asked to be called on the next tick
    followed: dict[str, list[str]] = {}  # by topic, the pods that any activity wakes it for
    jobs: list[SavedJob] = []
    closed: list[tuple[float, Raw]] = []
    spacing_s: float = 0.0  # how far apart frames came

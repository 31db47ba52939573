"""What the keeper hands to the store at each flush. It is written whole or not at all."""

from dataclasses import dataclass, field
from typing import Final, NamedTuple

from cgwatch.history.chunks import ChunkBuilder
from cgwatch.history.usage import ContainerUsage
from cgwatch.model.past import Gap, Mark, PastFinding
from cgwatch.model.pod import Pod

# Why a run began, which is why there is a gap before it.
STARTED: Final = "the agent was not running"
PAUSED: Final = "the agent took no samples"
CLOCK_STEPPED: Final = "the node's clock was stepped"
NOT_WRITTEN: Final = "the history could not be written"
EXPIRED: Final = "the history goes back no further"


class Pin(NamedTuple):
    """Keep the frames around this moment for this pod."""

    wall_s: float
    owner: str
    is_repeat: bool  # of what was pinned not long ago, so it is the first to go when room is short


@dataclass(slots=True)
class Batch:
    """A run is a stretch without a gap, on one steady clock. Its first batch tells of every pod and open finding."""

    start_wall_s: float
    end_wall_s: float
    new_run: str | None = None
    opening: ChunkBuilder | None = None  # a full frame at the start, with which a new chapter begins
    frames: ChunkBuilder = field(default_factory=ChunkBuilder)
    pods: dict[str, tuple[Pod, float]] = field(default_factory=dict)  # by UID, with when each was seen
    gone_pods: dict[str, float] = field(default_factory=dict)
    findings: dict[int, PastFinding] = field(default_factory=dict)  # by a number that stands for it within the run
    doubts: list[Gap] = field(default_factory=list)  # one that goes on comes again with the same start
    marks: list[Mark] = field(default_factory=list)
    pins: list[Pin] = field(default_factory=list)
    used: list[ContainerUsage] = field(default_factory=list)

    def packed_frames(self) -> list[bytes]:
        """Compress the frames, if that has not been done, and return their chunks."""
        return [each.packed() for each in (self.opening, self.frames) if each]

    @property
    def size_bytes(self) -> int:
        """Roughly what the batch takes in memory."""
        frames_bytes = self.frames.size_bytes + (self.opening.size_bytes if self.opening else 0)
        return (
            frames_bytes + 600 * (len(self.used) + len(self.marks)) + 2000 * (1 + len(self.findings) + len(self.pods))
        )

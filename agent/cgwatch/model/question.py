"""What a command wants in its reports, beyond findings. The agent asks for nothing, since all of it costs time."""

from typing import Literal

from msgspec import Struct

from cgwatch.model.frame import Focus


class Question(Struct, frozen=True, kw_only=True):
    focus: Focus | None = None
    # With `active`, a quiet container keeps its first settled diagnosis, which makes a long replay cheap.
    diagnose: Literal["none", "active", "all"] = "none"
    last_frames: int = 0  # if set, a replay diagnoses only so many frames at its end
    explain: bool = False  # the containers in focus; without one, each that anything can be said of
    past: bool = False  # explain the worst moment, and not the latest
    target_share: float | None = None  # the stall to size a limit for
    verify: bool = False  # the pods in focus
    plan: dict[str, int] | None = None  # also predict this resize of them
    capabilities: bool = False  # of the node

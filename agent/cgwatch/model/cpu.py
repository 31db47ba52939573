"""A container's use of the CPU and its stalls, over time."""


class CpuMeter:
    """Advanced by the engine, read by checks."""

    def __init__(self) -> None:
        self.stalled_s: float | None = None  # since the container was first seen; None until it can be told

"""What runs in a container. Of environments and command lines, only sizing settings get this far."""

from typing import Literal

from msgspec import Struct

Runtime = Literal["python", "jvm", "go", "node", "dotnet", "nginx"]


class Process(Struct, frozen=True, omit_defaults=True):
    pid: int
    started_wall_s: float
    name: str
    thread_count: int
    cpu_cores: float | None = None  # over the inspection's span; None in a plain copy
    busy_threads: int | None = None  # those that did a real share of that work
    run_delay_cores: float | None = None  # runnable but not running, throttled time included, summed over threads
    runtime: Runtime | None = None
    version: str | None = None
    server: str | None = None  # gunicorn, uvicorn, celery and the like
    free_threaded: bool | None = None
    pools: tuple[str, ...] | None = None  # openblas, openmp, mkl; None without the right to read its maps
    sizing: dict[str, str] = {}  # allow-listed variables and flags


class Inspection(Struct, frozen=True, omit_defaults=True, tag="inspection"):
    """The answer to an Inspect."""

    cgroup_id: int
    span_s: float
    processes: tuple[Process, ...] = ()
    privileged: bool = False  # whether exe, maps and environ were readable
    truncated: bool = False

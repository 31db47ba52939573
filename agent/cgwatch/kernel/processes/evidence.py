"""All that /proc says of one process. It holds secrets, so it goes no further than this package."""

from dataclasses import dataclass, field
from pathlib import Path

from cgwatch.kernel.processes import procfs

_MAX_THREAD_NAMES = 48  # a runtime starts its own threads first


@dataclass(slots=True, repr=False)
class Evidence:
    name: str
    arguments: list[str] = field(default_factory=list)
    thread_names: set[str] = field(default_factory=set)
    caught_signals: int = 0  # a mask
    # These need the rights of a debugger.
    executable: str | None = None
    mapped_files: list[str] | None = None
    environment: dict[str, str] = field(default_factory=dict)
    whole_environment: bool = False

    @property
    def programs(self) -> list[str]:
        """Each name that it goes by, the most trustworthy first."""
        paths = (self.executable or "", self.arguments[0] if self.arguments else "")
        return [*(path.rpartition("/")[2] for path in paths), self.name]


def gather(process: Path) -> Evidence | None:
    """None if it is gone."""
    name = procfs.read_name(process / "comm")
    if name is None:
        return None
    evidence = Evidence(name, executable=procfs.read_executable(process))
    if arguments := procfs.read_list(process / "cmdline"):
        evidence.arguments = [word for word in arguments[0] if word]
    for thread_id in procfs.list_numbered(process / "task", _MAX_THREAD_NAMES):
        evidence.thread_names.add(procfs.read_name(process / f"task/{thread_id}/comm") or "")
    try:
        evidence.caught_signals = int(procfs.read_status(process).get("SigCgt", "0"), 16)
    except ValueError:
        evidence.caught_signals = 0
    if evidence.executable is not None:
        evidence.mapped_files = procfs.read_mapped_files(process)
    if environment := procfs.read_list(process / "environ"):
        pairs = [word.partition("=") for word in environment[0]]
        evidence.environment = {key: value for key, equals, value in pairs if equals}
        # A program that sets its title, as nginx does, writes over the start of its environment.
        evidence.whole_environment = environment[1] and all(equals for _, equals, _ in pairs)
    return evidence

"""The heap cap that a language runtime has, or would choose under a memory limit."""

import math
from typing import Literal, NamedTuple

from msgspec.structs import replace

from cgwatch.model.process import RUNTIME_INIT, Inspection, Process
from cgwatch.rules.runtimes import sees_v2_limits

MIB = 1 << 20
_JVM_SMALL_HEAP_BYTES = 96 * MIB * 13 // 10
_JVM_BESIDE_HEAP_BYTES = 32 * MIB  # even an idle one needs this for its classes, code and stacks
_LEAST_LIMIT_BYTES = 64 * MIB  # under less, no heap setting saves a runtime
_SMALL_HEAP_SHARE = 0.6  # of the limit
JVM_COMPRESSED_HEAP_BYTES = 30 << 30
_NODE_PERCENTAGE = "--max-old-space-size-percentage"  # it outranks the sizes
_JVM_OTHER_RULES = frozenset(
    {"-Xmx", "-Xmn", "-XX:MaxRAM", "-XX:MaxRAMFraction", "-XX:ErgoHeapSizeLimit", "-XX:AggressiveHeap", "OpenJ9"}
)


class HeapCap(NamedTuple):
    size_bytes: int
    basis: Literal["measured", "set", "derived", "assumed"]  # derived: from the limit that it started under
    setting: str | None  # the one that fixes it whatever the limit, as people write it


def heap_cap(process: Process, start_limit_bytes: float | None) -> HeapCap | None:
    """The most that its heap may grow to; None if it has no cap, or the cap cannot be told."""
    fixed = _fixed_heap(process)
    if process.heap_cap_bytes:
        return HeapCap(process.heap_cap_bytes, "measured", fixed.setting if fixed else None)
    if fixed or start_limit_bytes is None:
        return fixed
    size_bytes = heap_for_limit(process, start_limit_bytes)
    return None if size_bytes is None else HeapCap(size_bytes, "derived", None)


def assumed_heap_cap(process: Process, start_limit_bytes: float | None) -> HeapCap | None:
    """Return its heap cap or, if its environment cannot be read, the cap that it has unless a variable sets one."""
    if (cap := heap_cap(process, start_limit_bytes)) or start_limit_bytes is None:
        return cap
    size_bytes = heap_for_limit(replace(process, privileged=True), start_limit_bytes)
    return None if size_bytes is None else HeapCap(size_bytes, "assumed", None)


def needs_bytes(process: Process, cap: HeapCap) -> int:
    """Return the least memory limit under which the process can fill its heap."""
    return cap.size_bytes + (_JVM_BESIDE_HEAP_BYTES if process.runtime == "jvm" else 0)


def fitting_share(process: Process) -> float:
    """Return the largest share of a memory limit that its heap should have, so that the rest of it has room."""
    return 0.9 if process.runtime == "go" else 0.75


def heap_holder(inspection: Inspection) -> Process | None:
    """Return the largest process of a runtime whose heap has a cap."""
    managed = (each for each in inspection.processes if each.runtime in ("jvm", "node", "go", "dotnet"))
    managed = (each for each in managed if not each.name.startswith(RUNTIME_INIT))
    return max(managed, key=lambda each: each.resident_bytes or 0, default=None)


def oversized_cap(process: Process, limit_bytes: int) -> HeapCap | None:
    """Return its heap cap if that leaves no room under this memory limit, and a smaller one would."""
    cap = heap_cap(process, limit_bytes) if limit_bytes >= _LEAST_LIMIT_BYTES else None
    return cap if cap and needs_bytes(process, cap) > limit_bytes else None


def smaller_heap(process: Process, cap: HeapCap, limit_bytes: int, sees_limit: bool = True) -> tuple[str, str]:
    """Return the setting that fits its heap into the limit, and the advice to make that change."""
    setting = _fitting_setting(process, limit_bytes, sees_limit)
    text = f"{_change_text(process, cap, setting)} Only if it then runs out of heap does it need a higher limit."
    return setting, text


def fills_limit(cap: HeapCap, limit_bytes: int | None) -> bool:
    """Return whether a larger heap needs a higher memory limit."""
    return limit_bytes is not None and cap.size_bytes > _SMALL_HEAP_SHARE * limit_bytes


def larger_heap(process: Process, cap: HeapCap, limit_bytes: int | None) -> tuple[str, str]:
    """Return the setting that gives a full heap all the room under the limit, and the advice to make that change."""
    leak = "If it fills that too, look for a leak."
    if fills_limit(cap, limit_bytes):
        return "a higher memory limit", f"Raise its memory limit, and its heap cap with it. {leak}"
    setting = _fitting_setting(
        process, limit_bytes or 2 * needs_bytes(process, cap) / fitting_share(process), bool(limit_bytes)
    )
    return setting, f"{_change_text(process, cap, setting)} {leak}"


def _fitting_setting(process: Process, limit_bytes: float, sees_limit: bool) -> str:
    """Under a small limit a JVM ignores MaxRAMPercentage, and needs more than a quarter beside its heap."""
    share = fitting_share(process)
    if process.runtime == "jvm" and limit_bytes / 2 < _JVM_SMALL_HEAP_BYTES:
        share, sees_limit = max(0.5, min(share, 1 - 1.25 * _JVM_BESIDE_HEAP_BYTES / limit_bytes)), False
    return heap_setting(process, share, limit_bytes, sees_limit)


def _change_text(process: Process, cap: HeapCap, setting: str) -> str:
    """Return the sentence that tells people to give a process this setting in place of its present cap."""
    if cap.setting:
        initial = process.sizing.get("-Xms")  # it would outrank a lower cap
        return f"Replace {cap.setting}{f' and -Xms{initial}' if initial else ''} with {setting}."
    variable = "NODE_OPTIONS" if setting.startswith("--") else "JAVA_TOOL_OPTIONS"
    return f"Add {setting} to its command line or to {variable}." if setting.startswith("-") else f"Set {setting}."


def heap_setting(process: Process, share: float, limit_bytes: float, sees_limit: bool = True) -> str:
    """Return the flag or variable that gives the heap of a JVM, Node.js, Go or .NET this share of the limit."""
    mebibytes = round(limit_bytes * share) // MIB
    return {
        "jvm": f"-XX:MaxRAMPercentage={share * 100:.0f}.0" if sees_limit else f"-Xmx{mebibytes}m",
        "node": f"--max-old-space-size={mebibytes}",
        "go": f"GOMEMLIMIT={mebibytes}MiB",
        "dotnet": f"DOTNET_GCHeapHardLimitPercent={round(share * 100):#x}",
    }[process.runtime or ""]


def _fixed_heap(process: Process) -> HeapCap | None:
    sizing = process.sizing
    if value := sizing.get("-Xmx"):
        return HeapCap(_scaled(value), "set", f"-Xmx{value}")
    for flag in () if _NODE_PERCENTAGE in sizing else ("--max-old-space-size", "--max-heap-size"):
        if (value := sizing.get(flag)) and int(value):
            return HeapCap(int(value) * MIB, "set", f"{flag}={value}")
    if value := sizing.get("GOMEMLIMIT"):
        return HeapCap(_scaled(value.removesuffix("B").removesuffix("i")), "set", f"GOMEMLIMIT={value}")
    if (value := sizing.get("DOTNET_GCHeapHardLimit")) and int(value, 16):
        return HeapCap(int(value, 16), "set", f"DOTNET_GCHeapHardLimit={value}")
    return None


def _scaled(size: str) -> int:
    power = "kmgt".find(size[-1].lower()) + 1
    return int(size[:-1] if power else size) << (10 * power)


def heap_for_limit(process: Process, limit_bytes: float) -> int | None:
    """The heap cap that it would choose if it started under this memory limit.

    None where that cannot be told, as when the environment is unreadable and might hold any flag.
    """
    if math.isinf(limit_bytes) or sees_v2_limits(process) is False:
        return None
    if process.runtime == "jvm":
        return _jvm_heap(process, limit_bytes)
    if percent := process.sizing.get(_NODE_PERCENTAGE):
        return int(limit_bytes * float(percent) / 100)
    if process.runtime == "node" and process.privileged and limit_bytes <= 4 << 30:
        return int(max(limit_bytes / 2, 256 * MIB))  # above that, it depends on the version of V8
    return None  # .NET's share may be set in a file of the application's


def _jvm_heap(process: Process, limit_bytes: float) -> int | None:
    sizing = process.sizing
    percent = sizing.get("-XX:MaxRAMPercentage")
    if not _JVM_OTHER_RULES.isdisjoint(sizing) or sizing.get("-XX:UseContainerSupport") == "0":
        return None
    if percent is None and (not process.privileged or limit_bytes / 4 > JVM_COMPRESSED_HEAP_BYTES):
        return None
    size_bytes = limit_bytes * float(sizing.get("-XX:MinRAMPercentage", 50)) / 100
    if size_bytes >= _JVM_SMALL_HEAP_BYTES:
        size_bytes = max(limit_bytes * float(percent or 25) / 100, _JVM_SMALL_HEAP_BYTES)
    initial_bytes = limit_bytes * float(sizing.get("-XX:InitialRAMPercentage", 0)) / 100
    if initial_bytes > size_bytes:
        return None  # versions differ on which of the two gives way
    return int(max(size_bytes, _scaled(sizing.get("-Xms", "0"))))

"""A finding's evidence as labels and values for people. The unit comes from the end of each name."""

import re
from collections.abc import Callable, Mapping

from cgwatch.model.finding import UNCONFIRMED
from cgwatch.model.text import format_bytes, format_cores, format_duration, format_share


def _number(number: float) -> str:
    """Spell a number without an exponent, and with decimals only where they matter."""
    return f"{number:,.0f}" if abs(number) >= 100 else f"{number:.3f}".rstrip("0").rstrip(".")


def _cpu(cores: float) -> str:
    return f"{format_cores(cores)} CPU"


def _size(size_bytes: float) -> str:
    return format_bytes(size_bytes) + (" bytes" if abs(size_bytes) < 1024 else "")


_UNITS: dict[str, Callable[[float], str]] = {  # the first that fits
    "_bytes_per_s": lambda rate: f"{_size(rate)} a second",
    "_tasks_per_s": lambda rate: f"{_number(rate)} tasks a second",
    "_per_s": lambda rate: f"{_number(rate)} a second",
    "_per_hour": lambda rate: f"{_number(rate)} an hour",
    "_bytes": _size,
    "_millicores": lambda millicores: _cpu(millicores / 1000),
    "_cores": _cpu,
    "_cpus": lambda cpus: f"{cpus:g} CPU",
    "_share": format_share,
    "_ratio": format_share,
    "_tasks": lambda count: f"{count:,.0f} tasks",
    "_us": lambda time_us: format_duration(time_us / 1e6),
    "_ms": lambda time_ms: format_duration(time_ms / 1e3),
    "_s": format_duration,
}
_LABELS = {
    "window_s": "Measured over",
    "age_s": "Age",
    "stall_share": "Time stalled",
    "throttled_share": "Time throttled",
    "waiting_share": "Time waiting for a CPU",
    "throttled_periods_ratio": "Active periods throttled",
    "parallelism_cpus": "Use while running",
    "node_steal_share": "Taken by the hypervisor",
    "anon_bytes": "Process memory",
    "shmem_bytes": "Shared memory and tmpfs",
    "dirty_bytes": "Cache not yet written",
    "units": "Node services",
}
_WORDS = {
    "cpu": "CPU",
    "cpus": "CPUs",
    "id": "ID",
    "io": "I/O",
    "oom": "OOM",
    "pid": "PID",
    "pids": "PIDs",
    "vpa": "VPA",
}
_UNITS_OF_FILES = (("memory.", "_bytes"), ("cpu.max", "_us"), ("cpu.cfs_", "_us"))
_TIME = re.compile(r"(\d{4}-\d\d-\d\d)T(\d\d:\d\d:\d\d)Z")


def labelled(evidence: Mapping[str, object]) -> list[tuple[str, str]]:
    """Return a label and a value for each piece of evidence that is known and not empty."""
    units = _implied_units(evidence)
    return [
        (_label(name), _value(name + units.get(name, ""), value))
        for name, value in evidence.items()
        if name != UNCONFIRMED and value not in (None, "", [], (), {})
    ]


def _implied_units(evidence: Mapping[str, object]) -> dict[str, str]:
    """Return the unit of each name that does not end in one, going by the other evidence."""
    file = str(evidence.get("file"))
    units = dict.fromkeys(
        ("expected", "actual"), next((u for start, u in _UNITS_OF_FILES if file.startswith(start)), "")
    )
    is_bytes = str(evidence.get("limit_key")).endswith("bps")
    return units | dict.fromkeys(("limit_per_s", "use_per_s", "advised_per_s"), "_bytes_per_s" * is_bytes)


def _label(name: str) -> str:
    if name in _LABELS:
        return _LABELS[name]
    stem = name.removesuffix(next((unit for unit in _UNITS if name.endswith(unit)), ""))
    words = " ".join(_WORDS.get(word, word) for word in stem.split("_"))
    return words[:1].upper() + words[1:]


def _value(name: str, value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        spell = next((spell for unit, spell in _UNITS.items() if name.endswith(unit)), None)
        return spell(value) if spell else _number(value) if isinstance(value, float) else str(value)
    if isinstance(value, Mapping):
        rest = labelled({key: each for key, each in value.items() if key != "name"})
        details = ", ".join(
            f"{label[:1].lower() if label[1:2].islower() else label[:1]}{label[1:]} {text}" for label, text in rest
        )
        return f"{value['name']} ({details})" if "name" in value and details else str(value.get("name", details))
    if isinstance(value, list | tuple):
        return "; ".join(_value(name, each) for each in value)
    return "unlimited" if value == "max" else _TIME.sub(r"\1 \2 UTC", str(value))

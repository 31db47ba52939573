"""Text for people: foreign strings made harmless, and values in the units that Kubernetes users read."""

import json
import math
import shlex
from datetime import UTC, datetime

from cgwatch.model.sample import UNLIMITED, Limit


def printable(text: str) -> str:
    """Spell out newlines, terminal escapes and undecodable bytes, so that the text stays one harmless line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else _escaped(char) for char in text)


def _escaped(char: str) -> str:
    if "\udc80" <= char <= "\udcff":  # how Python carries a byte that is not UTF-8
        return f"\\x{ord(char) - 0xDC00:02x}"
    return char.encode("unicode_escape").decode("ascii")


def shell(*words: str) -> str:
    """Join words into a shell command that is safe to paste, whatever they hold."""
    return shlex.join(printable(word) for word in words)


def compact_json(value: object) -> str:
    """Return JSON without spaces, for a patch on a command line."""
    return json.dumps(value, separators=(",", ":"))


def format_bytes(size: Limit | float, unknown: str = "unknown") -> str:
    """Spell a number of bytes: in whole units where that is exact (400Mi), or else with one decimal (95.4Mi)."""
    if size is None:
        return unknown
    if size == UNLIMITED or math.isinf(size):
        return "unlimited"
    size_bytes = round(size)
    for suffix, shift in (("Ti", 40), ("Gi", 30), ("Mi", 20), ("Ki", 10)):
        unit = 1 << shift
        if abs(size_bytes) < unit:
            continue
        if size_bytes % unit == 0:
            return f"{size_bytes // unit}{suffix}"
        if shift > 20 and size_bytes % (1 << 20) == 0 and abs(size_bytes) < 10 * unit:
            continue  # 1536Mi is how people wrote it
        return f"{size_bytes / unit:.1f}{suffix}"
    return str(size_bytes)


def format_size(size_bytes: float) -> str:
    """Spell a measured size, without false precision."""
    unit = 1 << (20 if size_bytes >= 10 << 20 else 10)
    return format_bytes(round(size_bytes / unit) * unit)


def format_cores(cores: float | None, unknown: str = "unknown") -> str:
    """Spell a CPU quantity: 250m, 2, 1500m."""
    if cores is None:
        return unknown
    if cores == float("inf"):
        return "unlimited"
    millicores = round(cores * 1000)
    return str(millicores // 1000) if millicores and millicores % 1000 == 0 else f"{millicores}m"


def format_share(share: float | None, unknown: str = "unknown") -> str:
    """Spell a share as a percentage: 80%, 1.7%, 0%."""
    if share is None:
        return unknown
    return f"{share:.1%}" if 0.0005 <= share < 0.0995 else f"{share:.0%}"


def format_duration(duration_s: float) -> str:
    """Spell a duration in its two largest units: 250ms, 45s, 5m10s, 2h."""
    if 0 < duration_s < 1:
        return f"{duration_s * 1000:.0f}ms"
    seconds = max(0, round(duration_s))
    for large_s, large, small_s, small in ((86400, "d", 3600, "h"), (3600, "h", 60, "m"), (60, "m", 1, "s")):
        if seconds >= large_s:
            rest = seconds % large_s // small_s
            return f"{seconds // large_s}{large}" + (f"{rest}{small}" if rest else "")
    return f"{seconds}s"


def format_time(wall_s: float) -> str:
    """Spell a time in RFC 3339 and UTC, as the Kubernetes API does."""
    return datetime.fromtimestamp(wall_s, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def counted(count: int, noun: str) -> str:
    """Put a number before a noun: 1 pod, 2 pods, 3 processes."""
    return f"{count} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")

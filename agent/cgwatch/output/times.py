"""Times in the reader's own zone, which is always named."""

from datetime import UTC, datetime

from cgwatch.model.text import format_duration


def format_local(wall_s: float, pattern: str = "%Y-%m-%d %H:%M %Z") -> str:
    return datetime.fromtimestamp(wall_s, UTC).astimezone().strftime(pattern)


def format_span(since_wall_s: float, until_wall_s: float) -> str:
    """Spell a span in local time: 2026-12-27 03:10 CET to 2026-12-27 04:00 CET (50m)."""
    since, until = format_local(since_wall_s), format_local(until_wall_s)
    return f"{since} to {until} ({format_duration(until_wall_s - since_wall_s)})"

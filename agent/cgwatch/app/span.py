"""`--since` and `--until`: durations, or times as people type them."""

import re
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, tzinfo
from typing import NamedTuple

from cgwatch.model.errors import UserError
from cgwatch.model.settings.base import Duration
from cgwatch.output.times import format_local, format_span

_FORMS = "give a duration such as 90m or 7d, or a time such as 03:10, '2026-12-27 03:10' or 2026-12-27T03:10:00Z"
_TIME = re.compile(
    r"(?P<day>\d{4}-\d\d-\d\d)?(?:(?:^|[T ])(?P<clock>\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?))?"
    r" ?(?P<zone>Z|UTC|[+-]\d\d(?::?\d\d)?)?",
    re.ASCII,
)


class Clock(NamedTuple):
    """A time as typed. Without a day it is the latest such time; without a zone it is local."""

    day: date | None
    time: time
    zone: tzinfo | None


Moment = Duration | Clock


class Span(NamedTuple):
    since_wall_s: float
    until_wall_s: float

    @property
    def duration_s(self) -> float:
        return self.until_wall_s - self.since_wall_s

    def __str__(self) -> str:
        return format_span(*self)


def moment(text: str) -> Moment:
    """Read the value of either flag. Raises ValueError."""
    typed = " ".join(text.split())
    try:
        return Duration.parse(re.sub(r"^(\d{1,4})w", lambda weeks: f"{int(weeks[1]) * 7}d", typed))
    except ValueError:
        pass
    if typed.lower() == "now":
        return Duration(0)
    match = _TIME.fullmatch(typed.upper())
    if not match or not (match["day"] or match["clock"]):
        raise ValueError(f"cannot read {text!r}: {_FORMS}")
    clock = re.sub(r"^\d:", r"0\g<0>", match["clock"] or "00:00")
    try:
        parsed = time.fromisoformat(clock + (match["zone"] or "").replace("UTC", "Z"))
        day = date.fromisoformat(match["day"]) if match["day"] else None
    except ValueError as error:
        raise ValueError(f"{text!r} is no time: {error}") from error
    if day and not 1971 <= day.year < 9999:
        raise ValueError(f"{text!r} is no time: the year is out of range")
    return Clock(day, parsed.replace(tzinfo=None), parsed.tzinfo)


@dataclass(frozen=True)
class When:
    """The time that a command looks at: the next `duration_s` or, with `since`, a span of the past."""

    duration_s: float | None = None
    since: Moment | None = None
    until: Moment | None = None

    def __post_init__(self) -> None:
        if self.since is None and self.until is not None:
            raise UserError("--until needs --since")

    @property
    def is_past(self) -> bool:
        return self.since is not None


def resolve_span(since: Moment, until: Moment | None, now_wall_s: float) -> Span:
    """The span that the two flags mean, cut off at now. Raises UserError if it is empty or ambiguous.

    Durations count back from now. Only where `--until` is a time does a duration in `--since` count back from that.
    """
    until_wall_s = now_wall_s if until is None else min(now_wall_s, _wall_s(until, now_wall_s))
    both_durations = isinstance(since, Duration) and isinstance(until, Duration)
    since_wall_s = max(0.0, _wall_s(since, now_wall_s if both_durations else until_wall_s))
    if since_wall_s >= until_wall_s:
        end = "now" if until_wall_s == now_wall_s else "--until"
        until_text = format_local(max(0.0, until_wall_s))
        raise UserError(f"--since ({format_local(since_wall_s)}) must be before {end} ({until_text})")
    return Span(since_wall_s, until_wall_s)


def _wall_s(when: Moment, before_wall_s: float) -> float:
    if isinstance(when, Duration):
        return before_wall_s - when
    day = when.day or datetime.fromtimestamp(max(0.0, before_wall_s), when.zone).date()
    typed = datetime.combine(day, when.time, when.zone)
    if when.day is None and typed.timestamp() > before_wall_s:
        typed -= timedelta(days=1)
    if typed.timestamp() != typed.replace(fold=1).timestamp():
        example = typed.astimezone().isoformat(timespec="minutes")
        raise UserError(f"the clocks changed around {typed:%Y-%m-%d %H:%M}: add the offset, as in {example}")
    return typed.timestamp()
